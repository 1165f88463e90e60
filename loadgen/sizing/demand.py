"""What a team asks of a fleet."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Concurrency:
    """How many calls a team has in flight."""

    people: int
    duty_cycle: float  # the share of the time that a person is waiting on calls
    duty_cycle_given: bool  # by a flag, and not measured from the workload's calls
    in_flight: float  # the calls that a waiting person has open

    @property
    def mean_sequences(self) -> float:
        return self.people * self.duty_cycle * self.in_flight


@dataclass(frozen=True)
class Demand:
    """The sequences, memory and speed that a fleet is sized for."""

    people: int
    sequences: int  # running at once, with a margin
    context_tokens: float  # to hold for each running sequence
    session_tokens: float  # of a typical session
    shared_tokens: float  # of those, the prefix that all sessions have in common
    calls_per_s: float  # with the margin
    new_tokens: float  # of a call's prompt, those that its session has not sent before
    interactivity: float  # tokens a second, for each call
