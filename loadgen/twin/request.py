"""One call inside an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from loadgen.twin.cache import BlockRun
from loadgen.twin.content import Content

if TYPE_CHECKING:
    from loadgen.twin.decode_batch import DecodeBatch


@dataclass(eq=False, slots=True)
class Request:
    # What its sender gives
    prompt_tokens: int
    output_tokens: int
    content: Content  # of the prompt followed by the reply
    arrived_s: float  # at the engine's front end
    transferred: bool = False  # a prefill engine has computed its prompt
    cached_elsewhere: int | None = None  # that engine's hit, which usage then reports
    known_hit_tokens: int | None = None  # of a recorded call: its hit, in place of what this cache holds

    # What became of it
    queued_s: float = 0.0
    scheduled_s: float | None = None  # when it first left the queue
    first_token_s: float | None = None
    finished_s: float | None = None
    cached_tokens: int = 0  # as its usage reports them
    tokens_after: Sequence[int] = ()  # its output so far, by how many steps have given it some
    past_steps: list[range] = field(default_factory=list)  # those steps, by the engine's count; a preemption parts them

    # While it runs
    held: BlockRun | None = None  # its blocks in the prefix cache
    blocks: int = 0  # all that it holds. A decode batch keeps this and the next up to date only when it leaves
    computed: int = 0  # tokens whose KV is in place
    loaded_s: float | None = None  # when the KV that it is waiting for will have arrived
    batch: "DecodeBatch | None" = None  # while it decodes
    joined_step: int = 0  # the step that completed its prefill

    @property
    def steps(self) -> list[range]:
        """All the steps that have given it output."""
        return [*self.past_steps, range(self.joined_step, self.batch.steps)] if self.batch else self.past_steps

    @property
    def steps_done(self) -> int:
        return sum(map(len, self.steps))

    @property
    def steps_left(self) -> int:
        return len(self.tokens_after) - 1 - self.steps_done

    @property
    def generated(self) -> int:
        """Its output tokens so far."""
        return self.tokens_after[self.steps_done] if self.past_steps or self.batch else 0


def ends_chunk(generated: int, sent: int, output_tokens: int, stream_interval: int) -> bool:
    """Whether the step that brings a reply to `generated` tokens sends a chunk, as in vLLM's output processor."""
    return generated > sent and (not sent or generated == output_tokens or generated - sent >= stream_interval)
