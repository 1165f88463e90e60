"""The kinds of replica that a search chooses from."""

from dataclasses import dataclass, replace
from typing import Any

from loadgen.config.settings import Settings
from loadgen.experiments.simulator import chosen_twin
from loadgen.sizing.choice import chosen_replicas
from loadgen.sizing.datasheet_twin import datasheet_twin, holds_a_cache
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.replica import ReplicaSpec
from loadgen.sizing.settings import SizeSettings
from loadgen.twin.file import Twin, find_preset

DEFAULT_MODEL = "llama-3.1-8b"  # that of the presets
FP8_READ_SHARE = 0.6  # of the time to read a BF16 cache, on a measured twin: half the bytes, and their conversion
_READ_COSTS = ("context_s", "local_context_s")
_IN_TOKENS = ("kv_tokens", "offload_tokens", "offload_tokens_per_s", "transfer_tokens_per_s")


@dataclass(frozen=True, eq=False)
class Hardware:
    twin: Twin
    is_measured: bool
    fp8_gain: float = 2.0  # a token's bytes in BF16, over those in FP8

    @property
    def gpus(self) -> int:
        """Of one replica."""
        return self.twin.fleet.gpus_per_replica or 1

    def with_kv_dtype(self, dtype: KvDtype) -> dict[str, Any]:
        """The changes for the type that it does not have."""
        fleet = self.twin.fleet
        direction = 1 if dtype is KvDtype.FP8 else -1
        gain = self.fp8_gain**direction
        read_share = (1 - (1 - FP8_READ_SHARE) * 2 * (1 - 1 / self.fp8_gain)) ** direction
        changes: dict[str, Any] = {key: round(gain * getattr(fleet, key)) for key in _IN_TOKENS if getattr(fleet, key)}
        changes |= {key: float(f"{read_share * getattr(fleet, key):.4g}") for key in _READ_COSTS if getattr(fleet, key)}
        if fleet.kv_token_bytes:
            changes["kv_token_bytes"] = round(fleet.kv_token_bytes / gain)
        return changes | {"kv_dtype": str(dtype)}


def _from_data_sheet(replica: ReplicaSpec, session_tokens: float, changes: dict[str, Any]) -> Hardware:
    bf16, fp8 = (replace(replica, kv_dtype=dtype).kv_bytes(session_tokens) for dtype in (KvDtype.BF16, KvDtype.FP8))
    return Hardware(datasheet_twin(replica, session_tokens).changed(changes), is_measured=False, fp8_gain=bf16 / fp8)


def _preset_in_place_of_a_model(settings: SizeSettings) -> str | None:
    changes_the_card = {"gpu_memory", "gpu_bandwidth", "gpu_tflops", "weights", "kv_dtype", "tensor_parallel"}
    if settings.names_a_model or changes_the_card & settings.model_fields_set or not find_preset(settings.gpu):
        return None
    return settings.gpu


def hardware_choices(settings: SizeSettings, session_tokens: float) -> list[Hardware]:
    """From the smallest replica to the largest."""
    if twin := settings.twin or _preset_in_place_of_a_model(settings):
        measured = chosen_twin(Settings(twin=twin, sim=settings.sim))
        return [Hardware(measured, is_measured=measured.measured is not None)]
    replicas = chosen_replicas(
        settings if settings.names_a_model else settings.model_copy(update={"model": DEFAULT_MODEL})
    )
    roomy = [replica for replica in replicas if holds_a_cache(replica, session_tokens)]
    return [_from_data_sheet(replica, session_tokens, settings.sim) for replica in roomy or replicas[-1:]]
