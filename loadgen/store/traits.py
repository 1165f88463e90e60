"""What the probe learnt of how the fleet is configured. It is stored with the job, in run.json."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from loadgen.protocols.timing import StreamTraits


@dataclass(frozen=True)
class ProbedTraits:
    """The defaults are for a run that made no probe, and for the folders of earlier releases."""

    stream: StreamTraits = field(default_factory=StreamTraits)
    cold_prompt_cached: bool = False  # usage called a prompt cached that had never been sent
    refused: list[str] = field(default_factory=list)  # our fields and headers that the key may not send
    gpu_utilisation: dict[str, float] = field(default_factory=dict)  # by GPU, before we sent anything

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), stream=StreamTraits(**data.get("stream", {})))
