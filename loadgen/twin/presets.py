"""Hardware presets: what a dense model of 8 billion parameters costs on one GPU, from the GPU's data sheet."""

from dataclasses import dataclass

# The model has 32 layers, and 32 heads of size 128, of which 8 keep KV.
_PARAMETERS = 8e9
_LAYERS = 32
_WIDTH = 4096
_KV_WIDTH = 1024

# The shares of a GPU's peak figures that an engine gets
_COMPUTE_EFFICIENCY = 0.5
_BANDWIDTH_EFFICIENCY = 0.55
_USABLE_MEMORY = 0.9


@dataclass(frozen=True)
class Preset:
    memory_bytes: float
    peak_bytes_per_s: float
    peak_flops: float
    value_bytes: int  # of a weight, and of one number in the KV cache
    context_window: int
    step_tokens: int
    idle_w: float
    decode_w: float
    prefill_w: float

    def settings(self) -> dict[str, float]:
        """The values that it gives to `SimSettings`, under the keys that a user would write."""
        weight_bytes = _PARAMETERS * self.value_bytes
        kv_bytes_per_token = 2 * _LAYERS * _KV_WIDTH * self.value_bytes
        bytes_per_s = self.peak_bytes_per_s * _BANDWIDTH_EFFICIENCY
        flops = self.peak_flops * _COMPUTE_EFFICIENCY
        return {
            "context_window": self.context_window,
            "step_tokens": self.step_tokens,
            "idle_w": self.idle_w,
            "decode_w": self.decode_w,
            "prefill_w": self.prefill_w,
            "memory_bytes": int(self.memory_bytes),
            "kv_tokens": int((self.memory_bytes * _USABLE_MEMORY - weight_bytes) / kv_bytes_per_token),
            "step_s": weight_bytes / bytes_per_s,
            "token_s": 2 * _PARAMETERS / flops,
            "context_s": kv_bytes_per_token / bytes_per_s,
            "attention_s": 4 * _LAYERS * _WIDTH / flops,
        }


# Peak figures are the makers'. The H100's idle power is a published reading; the other powers are assumed.
PRESETS = {
    "h100": Preset(
        memory_bytes=80e9,
        peak_bytes_per_s=3.35e12,
        peak_flops=989e12,
        value_bytes=2,
        context_window=262_144,
        step_tokens=8192,
        idle_w=122,
        decode_w=430,
        prefill_w=700,
    ),
    "rtx4090": Preset(
        memory_bytes=24e9,
        peak_bytes_per_s=1.008e12,
        peak_flops=165e12,
        value_bytes=1,  # FP8, so that an agent's context fits
        context_window=131_072,
        step_tokens=2048,
        idle_w=30,
        decode_w=290,
        prefill_w=450,
    ),
}
