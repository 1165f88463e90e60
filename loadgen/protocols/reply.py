"""What came back from one call, whichever API carried it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Reply:
    """Times count from the send."""

    first_chunk_s: float | None = None  # any chunk, even an empty one: on vLLM it marks the end of prefill
    output_s: list[float] = field(default_factory=list)  # each chunk of content, reasoning or tool call
    opening_s: float | None = None  # the first event of the message, in any API
    opened_empty: bool = False  # that event had no output
    finish_s: float | None = None  # the finish reason
    revealed_tokens: int = 0  # in chunks that had only token ids or logprobs, which count as output
    echoed_prompt: bool = False  # the first chunk had the prompt's token ids
    parts: list[str] = field(default_factory=list)
    tool_calls: dict[int, tuple[str, str]] = field(default_factory=dict)  # by index: the name and the arguments
    reasoned: bool = False  # some reasoning was streamed
    finish_reason: str | None = None
    usage: dict[str, Any] = field(default_factory=dict)
    opening_usage: dict[str, Any] = field(default_factory=dict)  # Messages gives its usage in two parts
    engine: dict[str, float] = field(default_factory=dict)  # the server's own queue_s, prefill_s and decode_s
    error: Any = None
    malformed: str | None = None
    last_chunk: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def tokens(self, *path: str) -> int | None:
        """A count from the usage, or None where the server gave none."""
        value: Any = self.usage
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return int(value) if type(value) in (int, float) and 0 <= value < 1 << 40 else None

    @property
    def unstreamed_reasoning_tokens(self) -> int:
        return 0 if self.reasoned else self.tokens("completion_tokens_details", "reasoning_tokens") or 0

    @property
    def tpot_s(self) -> float | None:
        """From the chunks alone. `timing.time_tokens` allows for hidden tokens."""
        tokens, times = self.tokens("completion_tokens"), self.output_s
        hidden = self.unstreamed_reasoning_tokens
        if tokens and len(times) <= tokens - hidden:  # reasoning that was not streamed came before the first output
            tokens -= hidden
        if not tokens or tokens < 2 or not times or times[-1] <= times[0]:
            return None
        return (times[-1] - times[0]) / (tokens - 1)
