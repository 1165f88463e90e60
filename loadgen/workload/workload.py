"""A workload is a numbered supply of sessions, synthesised or recorded."""

from dataclasses import dataclass, field

from loadgen.workload.profile import Mix, Profile, RunDefaults
from loadgen.workload.session import Session
from loadgen.workload.synthesis import synthesise

_PEAK_SAMPLE = 300


@dataclass(frozen=True)
class Workload:
    name: str
    profile: Profile | None = None
    recorded: tuple[Session, ...] = ()
    skipped: dict[str, int] = field(default_factory=dict)  # rows of a trace, by reason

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

    def sample(self) -> list[Session]:
        """Sessions that show the workload's range: the same whatever the seed, and of every class however rare."""
        return list(self.recorded) or [synthesise(p, 0, i) for p in self.classes for i in range(_PEAK_SAMPLE)]
