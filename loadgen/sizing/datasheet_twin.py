"""A twin of a replica that nobody has measured, from its model's shape and its card's data sheet."""

from dataclasses import asdict, replace
from typing import Any

from loadgen.errors import BadInput
from loadgen.sizing.gpus import GPUS_A_HOST
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.replica import USABLE_MEMORY, ReplicaSpec
from loadgen.twin.file import FORMAT_VERSION, Twin, load_twin
from loadgen.twin.settings import CostForm, FleetSettings

_LEAST_KV_TOKENS = 1024
_LEAST_WINDOW = 131_072  # so that the built-in workloads are not scaled
_COPY_BANDWIDTH = 25e9  # for each GPU, to host memory or to another host, in bytes a second
_POWER_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_POWER_CONTEXT_TOKENS = 2000  # about as in the runs that power was fitted to
# As in a twin file. Decode's follow the errors on models that were left out of the fit, and the rest are assumed.
_UNCERTAINTY = {
    "frontend_s": 0.5,
    "frontend_token_s": 0.5,
    "step_s": 0.15,
    "token_s": 0.3,
    "attention_s": 0.5,
    "call_s": 0.3,
    "context_s": 0.2,
}
_EXPERTS_UNCERTAINTY = {"step_s": 0.3, "experts_s": 0.3, "token_s": 0.5}


def _rounded(value: float) -> float:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _token_bytes(replica: ReplicaSpec, session_tokens: float) -> float:
    return replica.kv_bytes(session_tokens) * replica.cache_copies(session_tokens) / session_tokens


def holds_a_cache(replica: ReplicaSpec, session_tokens: float) -> bool:
    return replica.free_bytes >= _LEAST_KV_TOKENS * _token_bytes(replica, session_tokens)


def _cache(replica: ReplicaSpec, session_tokens: float) -> dict[str, Any]:
    token_bytes = _token_bytes(replica, session_tokens)
    copied_tokens_per_s = max(1, round(replica.tensor_parallel * _COPY_BANDWIDTH / token_bytes))
    bf16_bytes, fp8_bytes = (replace(replica, kv_dtype=dtype).kv_bytes(session_tokens) for dtype in KvDtype)
    return {
        "fp8_kv_gain": _rounded(bf16_bytes / fp8_bytes),
        "kv_tokens": int(replica.free_bytes / token_bytes),
        "kv_dtype": str(replica.kv_dtype),
        "kv_token_bytes": round(token_bytes),
        "offload_tokens_per_s": copied_tokens_per_s,
        "transfer_tokens_per_s": copied_tokens_per_s,
    }


def _costs(replica: ReplicaSpec) -> dict[str, Any]:
    host = load_twin("h100").fleet
    costs: dict[str, Any] = {key: _rounded(cost) for key, cost in asdict(replica.costs).items()}
    costs |= {"frontend_s": host.frontend_s, "frontend_token_s": host.frontend_token_s}
    if not replica.costs.local_tokens:
        del costs["local_tokens"], costs["local_context_s"]
    if replica.costs.experts_s:
        costs |= {"cost_form": CostForm.EXPERTS, "experts_share": replica.model.weights.active_experts}
    return costs


def _power(replica: ReplicaSpec) -> dict[str, Any]:
    limit_w = replica.gpu.power_limit_w
    if limit_w is None:
        return {}
    by_batch = {batch: round(limit_w * replica.decode_power(batch, _POWER_CONTEXT_TOKENS)) for batch in _POWER_BATCHES}
    return {"idle_w": replica.gpu.idle_w, "prefill_w": limit_w, "decode_w_by_batch": by_batch}


def _assumed(replica: ReplicaSpec, session_tokens: float) -> dict[str, str]:
    shape = replica.model.shape
    assumed = {
        "kv_tokens": f"it is what {USABLE_MEMORY:.0%} of the memory leaves beside the weights",
        "step_s": "every cost is from the data sheet, at the efficiencies of other models on H100s",
        "token_s": "prefill is at the efficiency of Llama-3.1-8B, and no run of a larger model has checked that",
        "frontend_token_s": "the wait before the queue is the h100 preset's",
    }
    if replica.kv_bytes(session_tokens) > 1.01 * session_tokens * shape.growing_token_bytes(replica.kv_dtype):
        assumed["kv_tokens"] += f", if sessions have {session_tokens:,.0f} tokens and keep one window or state each"
    if replica.tensor_parallel > GPUS_A_HOST:
        assumed["step_s"] += ", and without the delay between the replica's hosts"
    if shape.context_window and shape.context_window < _LEAST_WINDOW:
        assumed["context_window"] = f"the model's own is {shape.context_window:,} tokens, so extend it, as by YaRN"
    if any(cache.attended_tokens < cache.window for cache in shape.caches):
        assumed["context_s"] = "no model with sparse attention was among those that the efficiencies were fitted to"
    return assumed


def datasheet_twin(replica: ReplicaSpec, session_tokens: float) -> Twin:
    """`session_tokens` is a typical prompt. Where layers keep a window or a state, it sets a token's bytes."""
    shape = replica.model.shape
    gpu = replica.gpu
    name = f"{shape.name} on {replica.tensor_parallel} x {gpu.name}"
    if not holds_a_cache(replica, session_tokens):
        raise BadInput(
            f"{name} leaves no room for a cache beside {replica.model.weights.total_bytes / 1e9:.0f} GB of weights. "
            "Try a larger --tensor-parallel, a larger GPU or a quantised checkpoint."
        )
    fleet = FleetSettings(
        gpus_per_replica=replica.tensor_parallel,
        memory_bytes=round(gpu.memory_bytes),
        context_window=max(_LEAST_WINDOW, shape.context_window or 0),
        step_tokens=gpu.step_tokens,
        max_running=gpu.max_running,
        **_cache(replica, session_tokens),
        **_costs(replica),
        **_power(replica),
    )
    return Twin(
        format_version=FORMAT_VERSION,
        name=name[-200:],
        source="Estimated from the model's shape and the card's data sheet. Nothing was measured on such a replica.",
        fleet=fleet,
        assumed=_assumed(replica, session_tokens),
        uncertainty=_UNCERTAINTY | _EXPERTS_UNCERTAINTY if replica.costs.experts_s else _UNCERTAINTY,
        measured=None,
    )
