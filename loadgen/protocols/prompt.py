"""Turning planned calls into request bodies."""

import marshal
import zlib
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from loadgen.protocols import chat
from loadgen.protocols.apis import APIS
from loadgen.workload import catalogue, text
from loadgen.workload.scaling import Template
from loadgen.workload.session import Agent, Blocks, Head, Step, key
from loadgen.workload.text import Segment, mix


@dataclass(frozen=True, eq=False)
class Voice:
    """How one run writes prompts for one class of sessions."""

    salt: str
    dialect: chat.Dialect
    template: Template
    corpus: str | None = None

    def words(self, tokens: float) -> int:
        return max(0, round(tokens / self.template.tokens_per_word.get(self.corpus or "", 1.0)))

    def passage(self, text_key: int, tokens: float) -> list[Segment]:
        return text.pool(self.corpus).passage(text_key, self.words(tokens))


@dataclass(frozen=True)
class _Opening:
    name: str
    messages: list[Segment]
    tools: bytes = b""
    function: dict[str, str] | None = None


@lru_cache(maxsize=64)
def _opening(voice: Voice, head: Head, scope: int | None) -> _Opening:
    """A head in bytes. With one model, a model switch changes the salt, which costs the same cache miss."""
    template, models, api = voice.template, len(voice.dialect.models), APIS[voice.dialect.api]
    identity = key(voice.salt, head.key, scope, head.model % models if models > 1 else head.model)
    salt = text.tag(identity)
    system = [" ".join(salt).encode(), *voice.passage(key(head.key), head.system_tokens - template.opening_tokens)]
    name = f"{key(identity, head.variant):016x}"
    messages = api.opening(system, voice.dialect.system_message)
    if not head.catalogue:
        return _Opening(name, messages)
    size = round((head.catalogue.tokens - template.catalogue_tokens) / template.catalogue_ratio)
    tools = catalogue.arrange(catalogue.build(head.catalogue, size), head.catalogue, head.variant)
    tools[0] = catalogue.salted(tools[0], "_".join(salt))
    function = catalogue.scripted_call(tools[: catalogue.PINNED][-1])
    return _Opening(name, messages, api.tools_field(tools), function)


class Conversation:
    """One agent's history. `scope` makes its text its session's own, but for blocks that hold over a `trace`."""

    def __init__(self, voice: Voice, scope: int, agent: Agent, trace: int | None = None) -> None:
        shares = trace is not None and (blocks := agent.steps[0].blocks) and blocks.ends
        self._voice, self._scope, self._agent = voice, trace if shares and trace else scope, agent
        self._key, self._api = key(scope, agent.name), APIS[voice.dialect.api]
        self._replies: dict[int, tuple[bytes, int]] = {}
        self._resting = b""  # the replies, compressed
        self._history: list[Segment] = []
        self._written = -1  # the call that the history was last written for

    def _opening(self, head: Head) -> _Opening:
        return _opening(self._voice, head, None if head.tokens else self._scope)

    def prefix(self, call: int) -> str:
        """A name for the call's system prompt and tools, equal wherever those are."""
        return self._opening(self._agent.steps[call].head).name

    def heard(self, call: int, reply: str, tokens: int) -> None:
        """Keep the model's reply, to send back with the next call."""
        self._replies[call] = (chat.escape(reply), tokens)

    def rest(self) -> None:
        """Free the segments and compress the replies, for a long pause. The next call writes the same bytes again."""
        self._history, self._written = [], -1
        if self._replies:
            self._resting, self._replies = zlib.compress(marshal.dumps(self._replies), 1), {}

    def _passage(self, call: int, part: int, tokens: float) -> list[Segment]:
        return self._voice.passage(mix(self._key ^ (call << 20 | part)), tokens)

    def _exchange(self, call: int) -> list[Segment]:
        step, template = self._agent.steps[call], self._voice.template
        inputs = [
            self._passage(call, 2 + n, tokens - template.overhead(step, n)) or [b" ok"]
            for n, tokens in enumerate(step.inputs)
        ]
        if not step.reply_tokens:
            return inputs[0]
        said, tokens = self._replies.get(call - 1, (b"", 0))
        # Filler makes up for a short or failed reply, so that the context stays on plan.
        reply = [said, *self._passage(call, 0, step.reply_tokens - tokens)]
        if step.role == "user" or not (function := self._opening(step.head).function):
            return self._api.user_turn(reply, inputs[0])
        # Nine letters and digits is the strictest form of id that a server asks for (Mistral's).
        return self._api.tool_turn(reply, function, {f"c{call:05d}{n:03x}": result for n, result in enumerate(inputs)})

    def _grow(self, call: int) -> list[Segment]:
        if self._resting:
            self._resting, self._replies = b"", marshal.loads(zlib.decompress(self._resting)) | self._replies
        first = call
        while first > self._written + 1 and self._agent.steps[first].reply_tokens:
            first -= 1
        if call > self._written and not self._agent.steps[first].reply_tokens:
            self._history = []
            self._replies = {number: reply for number, reply in self._replies.items() if number >= first}
        for number in range(max(first, self._written + 1), call + 1):
            self._history += self._exchange(number)
        self._written = call
        return self._history

    def _traced(self, call: int, step: Step, blocks: Blocks) -> list[Segment]:
        """A block's text depends on its id and its place alone. The template is paid for from the first blocks."""
        voice, segments, written = self._voice, [], 0
        pool, skip = text.pool(voice.corpus), voice.template.opening_tokens
        for place, block in zip(blocks.ends or count(1), blocks.ids, strict=False):
            end = voice.words(min(place * blocks.tokens_each, step.prompt_tokens) - skip)
            segments += pool.passage(mix(self._scope ^ mix(block)), end - written)
            written = end
        segments += pool.passage(mix(self._key ^ call), max(1, voice.words(step.prompt_tokens - skip)) - written)
        return [b"".join(segments)]

    def body(self, call: int, output_tokens: int | None = None) -> list[Segment]:
        step = self._agent.steps[call]
        opening = self._opening(step.head)
        history = self._traced(call, step, step.blocks) if step.blocks else self._grow(call)
        messages = [*opening.messages, *self._passage(step.retrieved_key, 1, step.retrieved_tokens), *history]
        output = output_tokens or step.output_tokens
        return self._api.body(self._voice.dialect, step.head.model, output, opening.tools, messages)
