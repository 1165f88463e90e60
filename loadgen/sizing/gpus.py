"""The GPUs that `size` knows by name."""

import re
from dataclasses import dataclass

from loadgen.errors import BadInput, suggest


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: float
    bandwidth: float  # of its memory, in bytes a second


# The makers' figures.
GPUS = {
    "h100": Gpu("H100", memory_bytes=80e9, bandwidth=3.35e12),
    "h200": Gpu("H200", memory_bytes=141e9, bandwidth=4.8e12),
    "rtx4090": Gpu("RTX4090", memory_bytes=24e9, bandwidth=1.008e12),
}


def choose_gpu(name: str, memory_bytes: float | None, bandwidth: float | None) -> Gpu:
    """A figure that is given replaces the named GPU's. With both, the name is not needed."""
    if memory_bytes and bandwidth:
        return Gpu("given GPU", memory_bytes, bandwidth)
    key = re.sub(r"[ -]", "", name.lower())
    if key not in GPUS:
        raise BadInput(f"--gpu: unknown '{name}'. {suggest(key, GPUS)} Or give --gpu-memory and --gpu-bandwidth.")
    gpu = GPUS[key]
    return Gpu(gpu.name, memory_bytes or gpu.memory_bytes, bandwidth or gpu.bandwidth)
