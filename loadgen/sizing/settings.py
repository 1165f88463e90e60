"""The flags of `loadgen size`."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from loadgen.config import units
from loadgen.config.validation import Count, Share, Strict

_SIZE = re.compile(r"(?P<number>[\d.,]+) ?(?P<prefix>[mgt])(?P<binary>i?)b(/s)?")
_POWERS = {"m": 2, "g": 3, "t": 4}


def _bytes(value: object) -> float:
    size = _SIZE.fullmatch(str(value).strip().lower())
    if not size:
        raise ValueError("give a size with its unit, like 30GB, 28GiB or 3.35TB/s")
    base = 1024 if size["binary"] else 1000
    return float(units.count(size["number"]) * base ** _POWERS[size["prefix"]])


Bytes = Annotated[float, BeforeValidator(_bytes), Field(gt=0, le=1e16)]
Positive = Annotated[Count, Field(ge=1, le=10_000_000)]


class SizeSettings(Strict):
    workload: str = "copilot"
    people: Positive
    gpu: str = "h100"
    gpu_memory: Bytes | None = None
    gpu_bandwidth: Bytes | None = None
    model: str | None = None
    layers: Positive | None = None
    kv_heads: Positive | None = None
    head_size: Positive | None = None
    weights: Bytes | None = None
    kv_dtype: Literal["bf16", "fp16", "fp8"] = "bf16"
    duty_cycle: Share | None = Field(default=None, gt=0)
    in_flight: float | None = Field(default=None, gt=0, le=1000)
    context: Positive | None = None
    session_tokens: Positive | None = None
    shared_prefix: Count | None = None
    interactivity: float = Field(default=20.0, gt=0, le=100_000)
    tensor_parallel: int | None = Field(default=None, ge=1, le=64)

    @property
    def kv_value_bytes(self) -> int:
        """The size of one value in the KV cache."""
        return 1 if self.kv_dtype == "fp8" else 2
