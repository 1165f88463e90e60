"""The cheapest fleet: with the twin's own settings, with each lever alone, and with the best of them together.

More replicas are taken never to hurt, so a setting that cannot beat the best fleet so far costs one trial.
"""

import math
from dataclasses import dataclass
from typing import Any

from loadgen.experiments.size.fleet import Fleet, Tuning
from loadgen.experiments.size.hardware import Hardware
from loadgen.experiments.size.levers import Lever, Try, levers_in
from loadgen.experiments.size.trials import FIRST_SEEDS, Trials

_IMPROVEMENT = 0.95  # of the usage, for a change to be kept
_HOPELESS_USAGE = 4.0  # of the likeliest levers together: no single change will then meet the SLOs
_NEAR_USAGE = 1.5  # in the first seeds: beyond it, the others are not tried
_MOST_PASSES = 2


@dataclass(frozen=True)
class SingleLever:
    """The best value of one lever."""

    value: Any
    fleet: Fleet | None  # the cheapest with it, if that beats the baseline
    is_promising: bool  # it brings the next cheaper fleet closer to the SLOs


class Search:
    def __init__(self, trials: Trials, levers: list[Lever]) -> None:
        self._trials = trials
        self._question = trials.question
        self._levers = levers

    def _gpus(self, fleet: Fleet | None) -> float:
        return self._question.gpus(fleet) if fleet else math.inf

    def _fewest_between(self, missed: int, met: Fleet) -> Fleet:
        """The answer is usually just below `met`, so the steps start small."""
        stride = 1
        while met.replicas - missed > 1:
            fewer = met.of_size(max(met.replicas - stride, (missed + met.replicas) // 2))
            if self._trials.meets(fewer):
                met = fewer
            else:
                missed = fewer.replicas
            stride *= 2
        return met

    def fewest(self, guess: Fleet) -> Fleet | None:
        """With its settings. None if no number of replicas meets the SLOs."""
        ample = self._question.ample_replicas
        fleet = guess.of_size(min(ample, guess.replicas))
        missed = 0
        stride = 1 + guess.replicas // 4
        while not self._trials.meets(fleet):
            if fleet.replicas == ample:
                return None
            missed = fleet.replicas
            fleet = fleet.of_size(min(ample, missed + stride))
            stride *= 3
        return self._fewest_between(missed, fleet)

    def _first_guess(self, hardware: Hardware, tuning: Tuning) -> Fleet:
        """As if a quarter of the sessions had to stay cached."""
        question = self._question
        replicas = question.people * question.prompt_tokens / 4 / hardware.twin.fleet.kv_tokens
        return Fleet(hardware, tuning, max(1, round(replicas)))

    def _next_cheaper(self, hardware: Hardware, tuning: Tuning, best: Fleet | None) -> Fleet:
        return Fleet(hardware, tuning, self._question.most_replicas_below(self._gpus(best), hardware))

    def cheaper(self, hardware: Hardware, tuning: Tuning, best: Fleet | None) -> Fleet | None:
        """The cheapest with these settings, if it beats `best`."""
        if not best:
            return self.fewest(self._first_guess(hardware, tuning))
        largest = self._next_cheaper(hardware, tuning, best)
        return self._fewest_between(0, largest) if self._trials.meets(largest) else None

    def cheapest_with(self, tuning: Tuning, best: Fleet | None = None) -> Fleet | None:
        """On any of the hardware. It is `best` if none beats that."""
        for hardware in self._question.hardware:
            best = self.cheaper(hardware, tuning, best) or best
        return best

    def _usage(self, fleet: Fleet) -> float:
        return self._trials.sampled(fleet, FIRST_SEEDS).mean_usage()

    def alone(self, lever: Lever, values: tuple[Any, ...], hardware: Hardware, baseline: Fleet | None) -> SingleLever:
        plain = self._next_cheaper(hardware, Tuning(), baseline)
        plain = plain.of_size(max(1, plain.replicas))
        found = {value: self.cheaper(hardware, Tuning().changed(lever.key, value), baseline) for value in values}
        usage = {value: self._usage(found[value] or plain.changed(lever.key, value)) for value in values}
        best = min(values, key=lambda value: (self._gpus(found[value]), usage[value]))
        return SingleLever(
            best, found[best], is_promising=bool(found[best]) or usage[best] < _IMPROVEMENT * self._usage(plain)
        )

    def _moves(self, fleet: Fleet) -> list[tuple[str, Any]]:
        """Each lever that is on taken off, and each value of each lever where one more change could be enough."""
        moves: list[tuple[str, Any]] = [(key, None) for key in fleet.tuning.keys]
        if math.inf > self._usage(fleet) > _HOPELESS_USAGE:
            return moves
        for lever in self._levers:
            options = lever.options(fleet.hardware, self._question)
            if isinstance(options, Try):
                moves += [(lever.key, value) for value in options.values]
        return moves

    def _improved(self, fleet: Fleet) -> Fleet | None:
        """The same replicas, with one setting changed at a time until they meet the SLOs."""
        if fleet.replicas < 1:
            return None
        if self._trials.meets(fleet):
            return fleet
        for _ in range(_MOST_PASSES):
            start = fleet
            for key, value in self._moves(fleet):
                moved = fleet.changed(key, value)
                if self._usage(moved) < _NEAR_USAGE and self._trials.meets(moved):
                    return moved
                if self._usage(moved) < _IMPROVEMENT * self._usage(fleet):
                    fleet = moved
            if fleet == start:
                break
        return None

    def _pruned(self, fleet: Fleet) -> Fleet:
        """Without the levers that it does not need, the hardest to adopt first."""
        for lever in reversed(levers_in(fleet.tuning)):
            if self._trials.meets(without := fleet.changed(lever.key, None)):
                fleet = without
        return fleet

    def _without_insignificant_levers(self, fleet: Fleet) -> Fleet:
        """It grows in place of a lever whose gain may be noise, unless no size would do without that lever."""
        while True:
            fleet = self._pruned(fleet)
            insignificant = [
                lever
                for lever in levers_in(fleet.tuning)
                if not self._trials.is_surely_better(fleet, fleet.changed(lever.key, None))
            ]
            if not insignificant:
                return fleet
            grown = self.fewest(fleet.changed(insignificant[-1].key, None))
            if not grown:
                return fleet
            fleet = grown

    def _likeliest(self, hardware: Hardware, alone: dict[Lever, SingleLever]) -> Tuning:
        """Each promising lever. Of the two for routing, the later one replaces the earlier."""
        tuning = Tuning()
        for lever, found in alone.items():
            options = lever.options(hardware, self._question)
            if found.is_promising and isinstance(options, Try):
                tuning = tuning.changed(lever.key, found.value if found.value in options.values else options.values[0])
        return tuning

    def best(self, baseline: Fleet | None, alone: dict[Lever, SingleLever]) -> Fleet | None:
        """Of fleets that cost the same, the one that was found first, which has the fewest levers."""
        found = [each.fleet for each in alone.values() if each.fleet]
        cheapest = min([baseline, *found], key=self._gpus)
        for hardware in self._question.hardware:
            tuning = self._likeliest(hardware, alone)
            if not cheapest and (cheapest := self.cheaper(hardware, tuning, None)):
                found.append(cheapest)
            while met := self._improved(self._next_cheaper(hardware, tuning, cheapest)):
                cheapest = self._fewest_between(0, met)
                tuning = cheapest.tuning
                found.append(cheapest)

        best = baseline
        for fleet in sorted(found, key=self._gpus):
            if self._gpus(fleet) < self._gpus(best):
                best = min(best, self._without_insignificant_levers(fleet), key=self._gpus)
        return best
