"""The GPUs that `size` knows by name."""

import re
from dataclasses import dataclass, replace

from loadgen.errors import BadInput, suggest

GPUS_A_HOST = 8


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    memory_bytes: float
    bandwidth: float  # of its memory, in bytes a second
    flops: float  # dense BF16 arithmetic, each second
    flops_reached: float  # the share of that which prefill's matrices reach in this card's preset
    link_bandwidth: float  # to another GPU of its host, one way
    network_bandwidth: float | None  # to one on another host, as such hosts are sold. None if they have no fabric
    power_limit_w: float | None
    idle_w: float | None
    step_tokens: int  # vLLM's default --max-num-batched-tokens on it
    max_running: int  # and --max-num-seqs


_H100 = Gpu(
    name="H100",
    memory_bytes=80e9,
    bandwidth=3.35e12,
    flops=989e12,
    flops_reached=0.66,
    link_bandwidth=450e9,
    network_bandwidth=50e9,
    power_limit_w=700,
    idle_w=122,
    step_tokens=8192,
    max_running=1024,
)
# The makers' figures, but for `flops_reached` and the power at rest. The H100 and the H200 are the SXM cards.
GPUS = {
    "h100": _H100,
    "h200": replace(_H100, name="H200", memory_bytes=141e9, bandwidth=4.8e12),
    "rtx4090": Gpu(
        name="RTX4090",
        memory_bytes=24e9,
        bandwidth=1.008e12,
        flops=165e12,
        flops_reached=0.99,
        link_bandwidth=32e9,
        network_bandwidth=None,
        power_limit_w=450,
        idle_w=25,
        step_tokens=2048,
        max_running=256,
    ),
}


def _given_gpu(memory_bytes: float, bandwidth: float, flops: float | None) -> Gpu:
    """Unless it is given, its arithmetic is in the same proportion to its bandwidth as the RTX 4090's."""
    modest = GPUS["rtx4090"]
    return replace(
        modest,
        name="given GPU",
        memory_bytes=memory_bytes,
        bandwidth=bandwidth,
        flops=flops or modest.flops * bandwidth / modest.bandwidth,
        flops_reached=_H100.flops_reached,
        power_limit_w=None,
        idle_w=None,
    )


def choose_gpu(name: str | None, memory_bytes: float | None, bandwidth: float | None, flops: float | None) -> Gpu:
    """A figure that is given replaces the named GPU's. With both memory and bandwidth, the name is not needed."""
    key = re.sub(r"[ -]", "", name.lower()) if name else "h100"
    if memory_bytes and bandwidth and not (name and key in GPUS):
        return _given_gpu(memory_bytes, bandwidth, flops)
    if key not in GPUS:
        raise BadInput(f"--gpu: unknown '{name}'. {suggest(key, GPUS)} Or give --gpu-memory and --gpu-bandwidth.")
    gpu = GPUS[key]
    return replace(
        gpu,
        memory_bytes=memory_bytes or gpu.memory_bytes,
        bandwidth=bandwidth or gpu.bandwidth,
        flops=flops or gpu.flops,
    )
