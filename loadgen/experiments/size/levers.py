"""The settings that a search may change: what it tries for each, and what its effect rests on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loadgen.errors import BadInput, suggest
from loadgen.experiments.size.fleet import Tuning
from loadgen.experiments.size.hardware import FP8_READ_SHARE, Hardware
from loadgen.experiments.size.question import Question
from loadgen.experiments.size.team import RETRYING_CLIENT, has_catalogue, has_people_and_agents
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.recommendation import Basis, LeverName
from loadgen.twin.settings import Routing

_STEP_TOKENS = (2048, 8192, 32_768)
_LEAST_GAIN = 1.05  # of the cache's tokens, for FP8 to be tried
_BY_THE_SCHEDULER = "The costs are the twin's, and our scheduler was checked step by step against vLLM's."


@dataclass(frozen=True)
class Try:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class InUse:
    off: Any  # the value that takes it away


@dataclass(frozen=True)
class NotApplicable:
    why: str


Options = Try | InUse | NotApplicable


@dataclass(frozen=True, kw_only=True)
class Lever:
    name: LeverName
    title: str
    key: str  # of `Tuning`
    options: Callable[[Hardware, Question], Options]
    describe: Callable[[Any], str]  # one of its values
    basis: Basis  # on a measured twin
    rests_on: str


def _affinity(hardware: Hardware, _: Question) -> Options:
    fleet = hardware.twin.fleet
    if fleet.routing is Routing.CACHE_AWARE:
        return NotApplicable("routing is cache-aware already")
    return InUse(Routing.RANDOM) if fleet.routing is Routing.SESSION and fleet.affinity else Try((Routing.SESSION,))


def _cache_aware(hardware: Hardware, _: Question) -> Options:
    is_used = hardware.twin.fleet.routing is Routing.CACHE_AWARE
    return InUse(Routing.SESSION) if is_used else Try((Routing.CACHE_AWARE,))


def _gateway_workers(hardware: Hardware, _: Question) -> Options:
    slots = hardware.twin.fleet.gateway_slots
    return Try((2 * slots, 8 * slots)) if slots else NotApplicable("the twin's gateway has no limit")


def _step_tokens(hardware: Hardware, _: Question) -> Options:
    return Try(tuple(tokens for tokens in _STEP_TOKENS if tokens != hardware.twin.fleet.step_tokens))


def _long_prefill(hardware: Hardware, _: Question) -> Options:
    return InUse(0) if hardware.twin.fleet.long_prefill_tokens else Try((0.25,))


def _offload(hardware: Hardware, question: Question) -> Options:
    fleet = hardware.twin.fleet
    if fleet.offload_tokens:
        return InUse(0)
    host_bytes = question.settings.host_memory
    if fleet.kv_token_bytes and hardware.gpus * host_bytes <= fleet.kv_token_bytes * fleet.kv_tokens:
        return NotApplicable("--host-memory is no larger than the GPU's cache")
    return Try((host_bytes,))


def _fp8_kv(hardware: Hardware, _: Question) -> Options:
    if hardware.twin.fleet.fp8_kv_gain < _LEAST_GAIN:
        return NotApplicable("this model's cache would be no smaller")
    return InUse(KvDtype.BF16) if hardware.twin.fleet.kv_dtype == "fp8" else Try((KvDtype.FP8,))


def _queue_limit(hardware: Hardware, question: Question) -> Options:
    """As many calls as the cache holds, or half of that."""
    fleet = hardware.twin.fleet
    if not question.workload.profile:
        return NotApplicable("a trace's clients cannot be made to retry")
    held = min(fleet.max_running, fleet.kv_tokens / question.prompt_tokens)
    return Try(tuple(dict.fromkeys(max(2, round(calls)) for calls in (held, held / 2))))


def _pools(_: Hardware, question: Question) -> Options:
    if not has_people_and_agents(question.workload):
        return NotApplicable("the workload is not a mix of chat and agents")
    return Try((0.1, 0.3))


def _disaggregation(hardware: Hardware, _: Question) -> Options:
    return InUse(0) if hardware.twin.fleet.prefill_replicas else Try((0.25, 0.5))


def _catalogue(_: Hardware, question: Question) -> Options:
    if not any(map(has_catalogue, question.workload.classes)):
        return NotApplicable("the workload has no catalogue that we can shorten")
    return Try((0.5,))


LEVERS = [
    Lever(
        name=LeverName.AFFINITY,
        title="Session affinity",
        key="routing",
        options=_affinity,
        describe=lambda _: "on",
        basis=Basis.MEASUREMENT,
        rests_on="The cache model was checked on real vLLM behind a gateway, with affinity on and off.",
    ),
    Lever(
        name=LeverName.GATEWAY_WORKERS,
        title="More gateway workers",
        key="gateway_slots",
        options=_gateway_workers,
        describe=lambda slots: f"{slots} prompts at once",
        basis=Basis.ASSUMPTION,
        rests_on="Each further worker counts tokens as fast as the first.",
    ),
    Lever(
        name=LeverName.STEP_TOKENS,
        title="--max-num-batched-tokens",
        key="step_tokens",
        options=_step_tokens,
        describe="{:,}".format,
        basis=Basis.MEASUREMENT,
        rests_on=f"{_BY_THE_SCHEDULER} The memory that a larger step takes from the cache is left out.",
    ),
    Lever(
        name=LeverName.LONG_PREFILL,
        title="--long-prefill-token-threshold",
        key="long_prefill_share",
        options=_long_prefill,
        describe="{:.0%} of a step".format,
        basis=Basis.MEASUREMENT,
        rests_on=_BY_THE_SCHEDULER,
    ),
    Lever(
        name=LeverName.OFFLOAD,
        title="KV offload to host memory",
        key="offload_bytes",
        options=_offload,
        describe=lambda _: "on",
        basis=Basis.ASSUMPTION,
        rests_on="KV is loaded at the twin's offload_tokens_per_s, and storing it is free. The memory is not priced.",
    ),
    Lever(
        name=LeverName.CACHE_AWARE,
        title="Cache-aware routing",
        key="routing",
        options=_cache_aware,
        describe=lambda _: "on",
        basis=Basis.ASSUMPTION,
        rests_on="The router knows each replica's cache exactly. Its gain over random routing matched published runs.",
    ),
    Lever(
        name=LeverName.FP8_KV,
        title="FP8 KV cache",
        key="kv_dtype",
        options=_fp8_kv,
        describe=lambda _: "on",
        basis=Basis.ASSUMPTION,
        rests_on=f"Values that are half the size are read in {FP8_READ_SHARE:.0%} of the time. Its effect on the "
        "quality of answers needs an evaluation.",
    ),
    Lever(
        name=LeverName.QUEUE_LIMIT,
        title="A limit on queued calls",
        key="calls_per_replica",
        options=_queue_limit,
        describe="{} calls a replica".format,
        basis=Basis.ASSUMPTION,
        rests_on=f"The gateway refuses calls beyond the fleet's total, and clients try up to {RETRYING_CLIENT.retries} "
        "times more. That wait counts in TTFT.",
    ),
    Lever(
        name=LeverName.POOLS,
        title="Pools for people and for agents",
        key="chat_pool_share",
        options=_pools,
        describe="{:.0%} for people, or one replica".format,
        basis=Basis.MEASUREMENT,
        rests_on="Each pool is simulated at the twin's costs, with its usual share of the team.",
    ),
    Lever(
        name=LeverName.DISAGGREGATION,
        title="Prefill and decode engines",
        key="prefill_share",
        options=_disaggregation,
        describe="{:.0%} for prefill".format,
        basis=Basis.ASSUMPTION,
        rests_on="The KV that a decode engine lacks moves to it at the twin's transfer_tokens_per_s.",
    ),
    Lever(
        name=LeverName.CATALOGUE,
        title="A shorter tool catalogue",
        key="catalogue_share",
        options=_catalogue,
        describe="{:.0%} of the tools".format,
        basis=Basis.ASSUMPTION,
        rests_on="Agents do the same work with fewer tools.",
    ),
]


def chosen_levers(without: list[str]) -> list[Lever]:
    left_out = [name.lower().replace("-", "_") for name in without]
    for name in left_out:
        if name not in list(LeverName):
            raise BadInput(f"--without: unknown lever '{name}'. {suggest(name, list(LeverName))}")
    return [lever for lever in LEVERS if lever.name not in left_out]


def levers_in(tuning: Tuning) -> list[Lever]:
    """Those that it turns on. Two levers set the routing."""
    by_routing = {Routing.SESSION: LeverName.AFFINITY, Routing.CACHE_AWARE: LeverName.CACHE_AWARE}

    def is_on(lever: Lever) -> bool:
        value = getattr(tuning, lever.key)
        return by_routing.get(value) is lever.name if lever.key == "routing" else value not in (None, 0, KvDtype.BF16)

    return list(filter(is_on, LEVERS))
