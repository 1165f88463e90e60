"""Sessions from a profile. Session i is a function of the seed and i alone."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random
from typing import Literal

from loadgen.errors import BadInput
from loadgen.workload.catalogue import estimate_tokens, read_tools
from loadgen.workload.profile import Agents, Calls, Mix, Profile, Subagents, Tools
from loadgen.workload.session import MAIN, Agent, Catalogue, Head, Session, Step, key

USUAL_TOOL_TOKENS = 950  # five MCP servers are reported at 58 tools and 55,000 tokens
MAX_AGENT_CALLS = 20_000
_ACKNOWLEDGEMENT_TOKENS = 30  # the tool result that says a background subagent has started


@cache
def _catalogue(tools: Tools, owner: str) -> Catalogue | None:
    keep = tools.keep if tools.order == "filtered" else 1.0
    if tools.file:
        own = read_tools(Path(tools.file))
        return Catalogue(key(owner), len(own), sum(map(estimate_tokens, own)), tools.order, keep, own)
    if not tools.count:
        return None
    return Catalogue(key(owner), tools.count, tools.tokens or tools.count * USUAL_TOOL_TOKENS, tools.order, keep)


@dataclass
class _Context:
    """One agent's growing history, from which its calls are planned."""

    profile: Agents
    rng: Random
    tools: Tools
    head: Head
    steps: list[Step] = field(default_factory=list)
    history_tokens: int = 0

    def _vary_catalogue(self) -> Head:
        if self.tools.order == "stable" or not self.head.catalogue:
            return self.head
        variants = self.tools.orders if self.tools.order == "reordered" else 1 << 48
        return self.head._replace(variant=int(self.rng.random() * variants))

    def _retrieve(self, turn: int, room: int) -> tuple[int, int]:
        if not (retrieval := self.profile.retrieval) or not retrieval.tokens.high:
            return 0, 0
        if retrieval.every == "turn" and self.steps and (last := self.steps[-1]).turn == turn:
            return last.retrieved_key, last.retrieved_tokens
        return len(self.steps) + 1, min(retrieval.tokens.whole(self.rng), room // 2)

    def call(
        self, turn: int, wait_s: float, role: Literal["user", "tool"], inputs: list[int], joins: tuple[str, ...] = ()
    ) -> None:
        profile, head = self.profile, self._vary_catalogue()
        room = int(profile.compaction.at * profile.context_window) - head.tokens
        retrieved_key, retrieved = self._retrieve(turn, room)
        room -= retrieved
        inputs = [max(1, min(tokens, room // len(inputs))) for tokens in inputs]
        reply = max(1, round(self.steps[-1].output_tokens * (1 - profile.reasoning_share))) if self.steps else 0
        compacts = bool(self.steps) and self.history_tokens + reply + sum(inputs) > room
        if compacts:
            summary = max(1, min(int(profile.compaction.keep * profile.context_window), room // 2))
            role, inputs, reply, self.history_tokens = "user", [summary], 0, 0
        elif edits := bool(profile.edit_share and self.steps and self.rng.random() < profile.edit_share):
            role, inputs, reply, self.history_tokens = "user", [self.history_tokens + reply + sum(inputs)], 0, 0
        if role == "user" or not head.catalogue:
            role, inputs = "user", [sum(inputs)]
        self.history_tokens += reply + sum(inputs)
        prompt = head.tokens + retrieved + self.history_tokens
        output = max(1, min(profile.output_tokens.whole(self.rng), profile.context_window - prompt))
        reset: Literal["compaction", "edit"] | None = "compaction" if compacts else "edit" if edits else None
        self.steps.append(
            Step(turn, head, prompt, output, wait_s, role, tuple(inputs), reply, retrieved_key, retrieved, reset, joins)
        )

    def tool_results(self, failing: bool = False) -> list[int]:
        profile, rng = self.profile, self.rng
        batch = 2 + int(rng.random() * 3) if rng.random() < profile.parallel_tool_share else 1
        sizes = profile.tool_failures.error_tokens if failing else profile.tool_result_tokens
        return [sizes.whole(rng) for _ in range(batch)]


def _context(profile: Agents, rng: Random, role: str, system_tokens: int, tools: Tools) -> _Context:
    owner = f"{profile.name}/{role}"
    head = Head(key(owner), system_tokens, _catalogue(tools, owner))
    if head.tokens > 0.9 * profile.compaction.at * profile.context_window:
        raise BadInput(
            f"{profile.name}: the system prompt and tools take {head.tokens:,} tokens, which leaves no room before "
            f"compaction in a window of {profile.context_window:,}. Raise the profile's context_window."
        )
    return _Context(profile, rng, tools, head)


def _subagent(parent: _Context, plan: Subagents, name: str) -> Agent:
    profile, rng, turn = parent.profile, parent.rng, parent.steps[-1].turn
    tools = plan.tools if plan.tools and parent.head.catalogue else profile.tools
    context = _context(profile, rng, "subagent", plan.system_tokens, tools)
    context.head = context.head._replace(model=parent.head.model)
    context.call(turn, 0.0, "user", [plan.task_tokens.whole(rng)])
    for _ in range(plan.calls.whole(rng) - 1):
        context.call(turn, profile.tool_time.draw(rng), "tool", context.tool_results())
    live = not profile.reasoning_share
    return Agent(name, tuple(context.steps), MAIN, len(parent.steps) - 1, live, plan.own_session_id)


def _turn_sizes(profile: Agents, rng: Random) -> list[tuple[int, int]]:
    """Per turn: its calls, and how many of them answer a failed tool."""
    sizes, left, intensity = [], MAX_AGENT_CALLS, profile.intensity.draw(rng)
    left = profile.calls.whole(rng) if profile.calls else left
    for _ in range(left if profile.calls else profile.turns.whole(rng)):
        calls = planned = max(1, round(profile.calls_per_turn.draw(rng) * intensity))
        if rng.random() < profile.tool_failures.turn_share:
            calls = round(planned * profile.tool_failures.calls_factor)
        sizes.append((min(calls, left), calls - planned))
        if (left := left - calls) <= 0:
            break
    return sizes


def _place_bursts(plan: Subagents | None, sizes: list[tuple[int, int]], rng: Random) -> dict[tuple[int, int], int]:
    """How many subagents start before each (turn, call). A session of one-call turns gets a call to collect them."""
    if not plan or not plan.count.high or rng.random() >= plan.session_share:
        return {}
    if all(calls == 1 for calls, _ in sizes):
        sizes[0] = (2, 0)
    places = [(turn, call) for turn, (calls, _) in enumerate(sizes) for call in range(1, calls)]
    bursts: dict[tuple[int, int], int] = {}
    left = plan.count.whole(rng)
    while left:
        place, size = places[int(rng.random() * len(places))], min(left, plan.burst.whole(rng))
        bursts[place] = bursts.get(place, 0) + size
        left -= size
    return bursts


def _tool_loop(main: _Context, calls: int, failed: int, bursts: dict[tuple[int, int], int], subs: list[Agent]) -> None:
    """The calls of a turn after its first. Background subagents report to the last of them."""
    profile, rng, turn, plan = main.profile, main.rng, main.steps[-1].turn, main.profile.subagents
    running: list[str] = []
    for call in range(1, calls):
        joins: list[str] = []
        if plan and (size := bursts.get((turn, call))):
            names = [f"sub{len(subs) + n + 1}" for n in range(size)]
            subs += [_subagent(main, plan, name) for name in names]
            beside = rng.random() < plan.background_share and call < calls - 1
            (running if beside else joins).extend(names)
            wait_s, results = 0.0, [_ACKNOWLEDGEMENT_TOKENS] * size if beside else []
        else:
            wait_s, results = profile.tool_time.draw(rng), main.tool_results(failing=call <= failed)
        if call == calls - 1:
            joins += running
        if plan:
            results += [plan.result_tokens.whole(rng) for _ in joins]
        main.call(turn, wait_s, "tool", results, tuple(joins))


def _agent_session(profile: Agents, rng: Random) -> Session:
    main = _context(profile, rng, MAIN, profile.system_tokens, profile.tools)
    sizes = _turn_sizes(profile, rng)
    bursts = _place_bursts(profile.subagents, sizes, rng)
    subagents: list[Agent] = []
    for turn, (calls, failed) in enumerate(sizes):
        if turn and rng.random() < profile.model_switch_share:
            main.head = main.head._replace(model=main.head.model + 1)
        message = profile.user_tokens.whole(rng) + (0 if turn else round(profile.opening_tokens.draw(rng)))
        main.call(turn, profile.think_time.draw(rng) if turn else 0.0, "user", [message])
        _tool_loop(main, calls, failed, bursts, subagents)
    root = Agent(MAIN, tuple(main.steps), live_replies=not profile.reasoning_share)
    return Session(profile.name, (root, *subagents), (profile.session_gap or profile.think_time).draw(rng))


def _single_call(profile: Calls, rng: Random) -> Session:
    shared = profile.shared_prefix_tokens
    own = max(1, profile.prompt_tokens.whole(rng) - shared)
    step = Step(0, Head(key(profile.name), shared), shared + own, profile.output_tokens.whole(rng), inputs=(own,))
    return Session(profile.name, (Agent(MAIN, (step,)),), profile.think_time.draw(rng))


def synthesise(profile: Profile, seed: int, index: int) -> Session:
    rng = Random(key(seed, index))
    if isinstance(profile, Mix):
        members = list(profile.mix.values())
        profile = rng.choices(members, [member.weight for member in members])[0].profile
    return _single_call(profile, rng) if isinstance(profile, Calls) else _agent_session(profile, rng)
