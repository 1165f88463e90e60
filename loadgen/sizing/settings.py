"""The flags of `loadgen size`."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from loadgen.config import units
from loadgen.config.declaration import REQUIRED, setting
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
    workload: str = setting("copilot", is_path=True, needs_value=True)
    people: Positive = setting(REQUIRED, "N", "At work at the same time.")

    gpu: str = setting("h100", "h100|h200|rtx4090", "Default: h100.")
    gpu_memory: Bytes | None = setting(None, "SIZE", "For another GPU, such as 48GB.")
    gpu_bandwidth: Bytes | None = setting(None, "SIZE/s", "Likewise, such as 864GB/s.")

    model: str | None = setting(None, "PRESET|FILE", "Such as qwen3-coder-30b or llama-3.3-70b, or a config.json.")
    layers: Positive | None = setting(None, "N", "In place of --model, with the next three.")
    kv_heads: Positive | None = setting(None, "N", "Key and value heads.")
    head_size: Positive | None = setting(None, "N", "Such as 128.")
    weights: Bytes | None = setting(None, "SIZE", "As they are loaded, such as 30GB.")
    kv_dtype: Literal["bf16", "fp16", "fp8"] = setting("bf16", "bf16|fp8", "Default: bf16.")

    duty_cycle: Share | None = setting(
        None, "SHARE", "How much of the time a person's agent is waiting on calls. Default: the workload's.", gt=0
    )
    in_flight: float | None = setting(
        None, "N", "With --duty-cycle: calls that a busy person has open. Default: 1.", gt=0, le=1000
    )
    context: Positive | None = setting(
        None, "N", "Tokens to hold for each running sequence. Default: the workload's p95."
    )
    session_tokens: Positive | None = setting(
        None, "N", "Tokens of an idle session. Default: the workload's mean prompt."
    )
    shared_prefix: Count | None = setting(None, "N", "Of those, what all sessions have in common.")
    interactivity: float = setting(20.0, "TOKENS_PER_S", "Wanted for each call. Default: 20.", gt=0, le=100_000)
    tensor_parallel: int | None = setting(
        None, "N", "GPUs in a replica. Default: whichever of 1, 2, 4 and 8 needs the fewest.", ge=1, le=64
    )

    @property
    def kv_value_bytes(self) -> int:
        """The size of one value in the KV cache."""
        return 1 if self.kv_dtype == "fp8" else 2
