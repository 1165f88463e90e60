"""Which earlier call of its session a prompt shares a prefix with, and why any part was rewritten."""

from typing import NamedTuple

from loadgen.workload.session import Agent, Blocks, Head, Step

_EDITED = 0.9  # of the previous prompt: sharing less, a call rewrote some of it
CallId = tuple[str, int]  # agent and call number


class Shared(NamedTuple):
    call: CallId | None = None
    tokens: int = 0  # of that call's prompt
    reply_tokens: int = 0  # of its reply, where that was sent back
    rewrite: str | None = None


class Ledger:
    """What one session has sent so far."""

    def __init__(self, models: int = 1, alone: bool = False) -> None:
        """A session that is `alone` has text of its own, even where its trace shared some between sessions."""
        self._models, self._alone = models, alone
        self._runs: dict[int, tuple[float, CallId]] = {}  # by block of any length: how far it was sent, and by whom
        self._latest: dict[str, dict[tuple[Head, int], Shared]] = {}  # by agent, then by what precedes the history
        self._nodes: dict[tuple[int, int], int] = {}  # a trie of block ids: (parent node, id) to node
        self._senders: list[CallId | None] = [None]  # by node: the last call to send it

    def _opening(self, step: Step) -> tuple[Head, int]:
        head = step.head if self._models == 1 else step.head._replace(model=step.head.model % self._models)
        return head, step.retrieved_key

    def send(self, agent: Agent, call: int) -> Shared:
        """Note that a call goes out, and say what it has in common with those before it."""
        step, previous = agent.steps[call], agent.steps[call - 1] if call else None
        if step.blocks and step.blocks.ends:
            return self._send_runs((agent.name, call), step.blocks, previous)
        if step.blocks:
            return self._send_blocks((agent.name, call), step, previous)
        if not step.reply_tokens:
            self._latest.pop(agent.name, None)
        shared = self._latest.get(agent.name, {}).get(self._opening(step), Shared())
        return shared._replace(rewrite=_rewrite(step, previous))

    def answered(self, agent: Agent, call: int, prompt_tokens: int, reply_tokens: int) -> None:
        """Note a call's true lengths. `reply_tokens` is 0 unless the model's own reply will be sent back."""
        step = agent.steps[call]
        if not step.blocks:
            latest = self._latest.setdefault(agent.name, {})
            latest[self._opening(step)] = Shared((agent.name, call), prompt_tokens, reply_tokens)

    def _send_runs(self, call: CallId, blocks: Blocks, previous: Step | None) -> Shared:
        shared, sender = 0.0, None
        for run, end in zip(blocks.ids, blocks.ends, strict=True):
            sent, by = self._runs.get(run, (0.0, call))
            shared, sender = (min(end, sent), by) if sent else (shared, sender)
            self._runs[run] = (end, call) if end >= sent else (sent, by)
        if not self._alone:
            shared, sender = blocks.shared_tokens, sender if shared >= blocks.shared_tokens else None
        tokens = round(shared * blocks.tokens_each)
        return Shared(sender, tokens, 0, "edit" if previous and tokens < _EDITED * previous.prompt_tokens else None)

    def _send_blocks(self, call: CallId, step: Step, previous: Step | None) -> Shared:
        assert step.blocks
        whole = min(len(step.blocks.ids), int(step.prompt_tokens / step.blocks.tokens_each + 1e-9))
        node, known, sender = 0, 0, None
        for block in step.blocks.ids[:whole]:
            node = self._nodes.setdefault((node, block), len(self._senders))
            if node == len(self._senders):
                self._senders.append(call)
            else:
                known, sender, self._senders[node] = known + 1, self._senders[node], call
        edited = previous and previous.blocks and known < min(whole, len(previous.blocks.ids)) - 1
        return Shared(sender, round(known * step.blocks.tokens_each), 0, "edit" if edited else None)


def _rewrite(step: Step, previous: Step | None) -> str | None:
    if previous is None:
        return None
    if step.head.model != previous.head.model:
        return "model_switch"
    if step.reset:
        return step.reset
    if step.head.variant != previous.head.variant:
        return "catalogue"
    return "retrieval" if step.retrieved_key != previous.retrieved_key else None


def new_tokens(agent: Agent, call: int) -> int:
    """The tokens that no arrangement of the earlier prompts would have held."""
    step = agent.steps[call]
    if call == 0:
        return step.prompt_tokens
    if step.blocks:
        return max(0, step.prompt_tokens - agent.steps[call - 1].prompt_tokens)
    return 0 if step.reset else sum(step.inputs) + (0 if agent.live_replies else step.reply_tokens)
