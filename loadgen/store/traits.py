"""What the probe learnt of how the fleet is configured. It is stored with the job, in run.json."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from loadgen.protocols.timing import StreamTraits


@dataclass(frozen=True)
class ProbedTraits:
    """The defaults are for a run that made no probe, and for the folders of earlier releases."""

    stream: StreamTraits = field(default_factory=StreamTraits)
    cold_prompt_cached: bool = False  # the usage reported a cache hit for a prompt never sent before
    refused: list[str] = field(default_factory=list)  # our request fields and headers that the gateway rejected
    gpu_utilisation: dict[str, float] = field(default_factory=dict)  # 0 to 1 before any call, by "SOURCE NAME"

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        stream = StreamTraits(**stored.get("stream", {}))
        return replace(cls(**stored), stream=stream)
