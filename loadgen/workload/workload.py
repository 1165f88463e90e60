"""A workload is a numbered supply of sessions, synthesised or recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loadgen.workload.profile import Agents, Client, Mix, Profile, RunDefaults
from loadgen.workload.session import Session
from loadgen.workload.synthesis import synthesise

_PEAK_SAMPLE = 300
_PATIENT = Client.model_construct()


@dataclass(frozen=True)
class Trace:
    """What a recorded workload's format can and cannot tell."""

    format: str
    has_sessions: bool
    sharing: str | None  # recorded, or inferred from lengths
    origin_s: float | None = None  # Unix time of its first call
    estimated_calls: int = 0  # whose token counts are estimates
    notes: tuple[str, ...] = ()
    common_clock: bool = True  # else each session counts from its own start


@dataclass(frozen=True)
class Workload:
    name: str
    profile: Profile | None = None
    recorded: Sequence[Session] = ()
    skipped: dict[str, int] = field(default_factory=dict)  # rows of a trace, by reason
    trace: Trace | None = None

    def session(self, seed: int, index: int) -> Session:
        """Recorded sessions come round again in order. Each use gets text of its own when it is sent."""
        if self.profile:
            return synthesise(self.profile, seed, index)
        return self.recorded[index % len(self.recorded)]

    @property
    def defaults(self) -> RunDefaults:
        return self.profile.run if self.profile else RunDefaults()

    @property
    def classes(self) -> list[Profile]:
        if isinstance(self.profile, Mix):
            return [member.profile for member in self.profile.mix.values()]
        return [self.profile] if self.profile else []

    def corpus(self, kind: str) -> str | None:
        """The file that a class takes its text from, if any."""
        own = next((profile.corpus for profile in self.classes if profile.name == kind), None)
        return own or (self.profile.corpus if self.profile else None)

    def client(self, kind: str) -> Client:
        own = next((profile.client for profile in self.classes if profile.name == kind), None)
        return own or (self.profile and self.profile.client) or _PATIENT

    def files(self) -> set[str]:
        """Those that its profile reads."""
        agents = [profile for profile in self.classes if isinstance(profile, Agents)]
        tools = [p.tools for p in agents] + [p.subagents.tools for p in agents if p.subagents and p.subagents.tools]
        return set(filter(None, [*(each.file for each in tools), *(self.corpus(p.name) for p in self.classes)]))

    def sample(self) -> list[Session]:
        """Sessions that show the workload's range: the same whatever the seed, and of every class however rare."""
        if self.profile:
            return [synthesise(profile, 0, index) for profile in self.classes for index in range(_PEAK_SAMPLE)]
        longest = max(self.recorded, key=lambda each: max(s.prompt_tokens + s.output_tokens for s in each.steps))
        return [*self.recorded[:: len(self.recorded) // _PEAK_SAMPLE + 1], longest]
