"""What each lever is worth, alone and in the recommendation."""

from dataclasses import replace

from loadgen.experiments.size.fleet import Fleet
from loadgen.experiments.size.hardware import Hardware
from loadgen.experiments.size.levers import InUse, Lever, NotApplicable, levers_in
from loadgen.experiments.size.search import Search, SingleLever
from loadgen.experiments.size.trials import SEEDS, Trials
from loadgen.sizing.recommendation import Basis, Effect, LeverWorth
from loadgen.store.prediction import MainFigures


class LeverSavings:
    """`hardware` is the baseline's, or the largest where there is no baseline."""

    def __init__(self, trials: Trials, search: Search, hardware: Hardware, baseline: Fleet | None) -> None:
        self._trials = trials
        self._question = trials.question
        self._search = search
        self._hardware = hardware
        self._baseline = baseline

    def _figures(self, lever: Lever, value: object) -> MainFigures[float | None] | None:
        """With the same seeds as the baseline's."""
        trial = self._trials.sampled(self._baseline.changed(lever.key, value), SEEDS) if self._baseline else None
        return trial.figures if trial and trial.samples else None

    def _saving(self, worth: LeverWorth, dearer: Fleet, cheaper: Fleet) -> LeverWorth:
        gpus = self._question.gpus(dearer) - self._question.gpus(cheaper)
        return replace(worth, gpus_saved=gpus, monthly_saving=self._question.monthly_cost(gpus))

    def _in_use(self, worth: LeverWorth, lever: Lever, off: object) -> LeverWorth:
        worth = replace(worth, effect=Effect.IN_USE, setting="on", figures=self._figures(lever, off))
        if not self._baseline:
            return worth
        without = self._search.cheapest_with(self._baseline.tuning.changed(lever.key, off))
        return self._saving(worth, without, self._baseline) if without else worth

    def _alone(self, worth: LeverWorth, lever: Lever, alone: SingleLever) -> LeverWorth:
        worth = replace(worth, setting=lever.describe(alone.value), figures=self._figures(lever, alone.value))
        worth = replace(worth, gpus=self._question.gpus(alone.fleet) if alone.fleet else None)
        if not self._baseline:
            return replace(worth, effect=Effect.MAKES_POSSIBLE if alone.fleet else Effect.SAVES_NOTHING)
        if not alone.fleet:
            return self._saving(replace(worth, effect=Effect.SAVES_NOTHING), self._baseline, self._baseline)
        is_sure = self._trials.is_surely_better(alone.fleet, alone.fleet.changed(lever.key, None))
        effect = Effect.SAVES if is_sure else Effect.WITHIN_NOISE
        return self._saving(replace(worth, effect=effect), self._baseline, alone.fleet)

    def _in_combination(self, worth: LeverWorth, lever: Lever, recommended: Fleet) -> LeverWorth:
        without = self._search.cheapest_with(recommended.tuning.changed(lever.key, None), self._baseline)
        gpus = self._question.gpus(without) - self._question.gpus(recommended) if without else None
        return replace(worth, recommended=True, gpus_saved_in_combination=gpus)

    def worth(self, lever: Lever, alone: SingleLever | None, recommended: Fleet | None) -> LeverWorth:
        worth = LeverWorth(
            lever=lever.name,
            title=lever.title,
            effect=Effect.NOT_APPLICABLE,
            setting="",
            basis=lever.basis if self._hardware.is_measured else Basis.ASSUMPTION,
            rests_on=lever.rests_on,
        )
        match lever.options(self._hardware, self._question):
            case NotApplicable(why):
                worth = replace(worth, setting=why)
            case InUse(off):
                worth = self._in_use(worth, lever, off)
        if alone:
            worth = self._alone(worth, lever, alone)
        if recommended and lever in levers_in(recommended.tuning):
            worth = self._in_combination(worth, lever, recommended)
        return worth
