"""A fleet that a search may try: some replicas of one kind, and a setting of each lever."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from loadgen.experiments.size.hardware import Hardware
from loadgen.experiments.size.team import Members, Variant, chat_share
from loadgen.sizing.models.model import KvDtype
from loadgen.twin.settings import FleetSettings, Routing
from loadgen.workload.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """None leaves a setting as the twin or the workload has it."""

    routing: Routing | None = None
    gateway_slots: int | None = None
    step_tokens: int | None = None
    long_prefill_share: float | None = None  # of a step
    offload_bytes: float | None = None  # for each GPU
    kv_dtype: KvDtype | None = None
    calls_per_replica: int | None = None  # beyond these, a call is refused, and its client tries again
    chat_pool_share: float | None = None  # of the replicas
    prefill_share: float | None = None  # of the other replicas
    catalogue_share: float | None = None

    def changed(self, key: str, value: Any) -> Self:
        return replace(self, **{key: value})

    @property
    def keys(self) -> list[str]:
        """Those that are set."""
        return [field.name for field in fields(self) if getattr(self, field.name) is not None]


@dataclass(frozen=True)
class Pool:
    changes: dict[str, Any]  # to the twin, as --sim takes them
    settings: FleetSettings
    variant: Variant
    people: int


_OWN_KEYS = ("routing", "gateway_slots", "step_tokens")
_UNKNOWN_OFFLOAD_GAIN = 2  # the tier's tokens over the GPU's, where a token's bytes are not known


def _part(share: float | None, replicas: int) -> int:
    return max(1, round(share * replicas)) if share else 0


@dataclass(frozen=True)
class Fleet:
    hardware: Hardware
    tuning: Tuning
    replicas: int  # in all pools and roles, but without spares

    def of_size(self, replicas: int) -> Self:
        return replace(self, replicas=replicas)

    def changed(self, key: str, value: Any) -> Self:
        return replace(self, tuning=self.tuning.changed(key, value))

    @property
    def chat_replicas(self) -> int:
        return _part(self.tuning.chat_pool_share, self.replicas)

    @property
    def prefill_replicas(self) -> int:
        """A twin's own prefill engines keep their share of the fleet."""
        own = self.hardware.twin.fleet
        share = self.tuning.prefill_share
        return _part(own.prefill_replicas / own.engines if share is None else share, self.replicas - self.chat_replicas)

    @property
    def decode_replicas(self) -> int:
        """Those that answer agents. With none, there is no such fleet."""
        return self.replicas - self.chat_replicas - self.prefill_replicas

    @property
    def keeps_sessions_together(self) -> bool:
        own = self.hardware.twin.fleet
        if self.tuning.routing:
            return self.tuning.routing in (Routing.SESSION, Routing.CACHE_AWARE)
        return own.routing is Routing.CACHE_AWARE or (own.routing is Routing.SESSION and own.affinity)

    def _engine_changes(self) -> dict[str, Any]:
        tuning = self.tuning
        own = self.hardware.twin.fleet
        changes = {key: getattr(tuning, key) for key in _OWN_KEYS if key in tuning.keys}
        if tuning.long_prefill_share is not None:
            changes["long_prefill_tokens"] = round(tuning.long_prefill_share * (tuning.step_tokens or own.step_tokens))
        if tuning.routing is Routing.SESSION:
            changes["affinity"] = True
        if tuning.kv_dtype:
            changes |= self.hardware.with_kv_dtype(tuning.kv_dtype)
        if tuning.offload_bytes == 0:
            changes["offload_tokens"] = 0
        elif tuning.offload_bytes and own.kv_token_bytes:
            token_bytes = changes.get("kv_token_bytes", own.kv_token_bytes)
            changes["offload_tokens"] = int(self.hardware.gpus * tuning.offload_bytes / token_bytes)
        elif tuning.offload_bytes:
            changes["offload_tokens"] = _UNKNOWN_OFFLOAD_GAIN * changes.get("kv_tokens", own.kv_tokens)
        return changes

    def _pool(self, replicas: int, prefill_replicas: int, variant: Variant, people: int, groups: int) -> Pool:
        own = self.hardware.twin.fleet
        replicas *= groups
        prefill_replicas *= groups
        changes = {"replicas": replicas} | self._engine_changes()
        if prefill_replicas != own.prefill_replicas:
            changes["prefill_replicas"] = prefill_replicas
        if groups > 1 and (slots := self.tuning.gateway_slots or own.gateway_slots):
            changes["gateway_slots"] = groups * slots
        if self.tuning.calls_per_replica:
            changes["max_in_flight"] = self.tuning.calls_per_replica * replicas
        return Pool(changes, own.model_copy(update=changes), variant, people)

    def pools(self, workload: Workload, people: int, groups: int = 1) -> list[Pool]:
        """That of the agents comes first. `people` are those of all the `groups`, each of which has such a fleet."""
        tuning = self.tuning
        variant = Variant(workload, Members.ALL, tuning.catalogue_share or 1.0, bool(tuning.calls_per_replica))
        if not self.chat_replicas:
            return [self._pool(self.decode_replicas, self.prefill_replicas, variant, people, groups)]
        chatting = max(1, round(people * chat_share(workload)))
        of_agents = replace(variant, members=Members.AGENTS)
        return [
            self._pool(self.decode_replicas, self.prefill_replicas, of_agents, max(1, people - chatting), groups),
            self._pool(self.chat_replicas, 0, replace(variant, members=Members.CHAT), chatting, groups),
        ]
