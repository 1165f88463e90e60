"""Simulating a fleet with several seeds, and judging it on all of them. Every fleet meets the same sessions."""

import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from loadgen.analysis.latency.slo_rules import RuleResult
from loadgen.config.slo import Slo
from loadgen.experiments.size.fleet import Fleet, Pool, Tuning
from loadgen.experiments.size.question import Question
from loadgen.experiments.size.team import workload_of
from loadgen.protocols.outcome import Outcome
from loadgen.store.job import Job
from loadgen.store.prediction import MainFigures
from loadgen.twin.virtual.carried import level_job, rules_of
from loadgen.twin.virtual.figures import SimulatedCalls, figures_of, simulate

FIRST_SEEDS = 2  # which settle a fleet that is far from its limit
SEEDS = 4
MOST_SEEDS = 8
_FAR = 2.5  # in usage, either way
_CLEAR_ERRORS = 2.0  # a mean usage so many standard errors from 1 needs no more seeds
_WARMUP_SHARE = 0.3  # a cache that is too small takes some minutes to thrash
_MISSED_USAGE = 5.0  # of a rule that counts no samples
_CONFIDENCE = 0.975  # one-sided, in each of two looks, that a gain is not noise
LEAST_USAGE = 0.1  # so that two fleets that both miss almost nothing are alike


@dataclass(frozen=True)
class SeedResult:
    """Of one seed."""

    rules: list[RuleResult]
    usage: list[float]  # of each SLO's error budget: its misses over those that it allows
    figures: MainFigures[float | None]
    calls_per_s: float


@dataclass(frozen=True)
class Trial:
    samples: list[SeedResult]  # none for a fleet that cannot be built, or cannot hold the longest call

    def usage_by_rule(self, standard_errors: float = 1.0) -> np.ndarray:
        """The mean over the seeds, and so many standard errors more. Up to 1, a rule is met."""
        usage = np.array([sample.usage for sample in self.samples])
        return np.asarray(usage.mean(axis=0) + standard_errors * usage.std(axis=0, ddof=1) / math.sqrt(len(usage)))

    @property
    def is_clear(self) -> bool:
        """More seeds would hardly change whether it meets the SLOs."""
        worst = [max(sample.usage) for sample in self.samples]
        if len(worst) <= FIRST_SEEDS:
            return not worst or self.mean_usage() > _FAR or max(worst) < 1 / _FAR
        is_met = self.usage_by_rule(_CLEAR_ERRORS).max() < 1
        return bool(is_met or self.usage_by_rule(-_CLEAR_ERRORS / 2).max() > 1)

    @property
    def meets(self) -> bool:
        return bool(self.samples and self.usage_by_rule().max() <= 1)

    def mean_usage(self) -> float:
        """Of the worst rule."""
        if not self.samples:
            return math.inf
        return float(np.mean([sample.usage for sample in self.samples], axis=0).max())

    def slo_value(self, number: int) -> float | None:
        """The median over the seeds."""
        values = [value for sample in self.samples if (value := sample.rules[number].value) is not None]
        return median(values) if values else None

    @property
    def figures(self) -> MainFigures[float | None]:
        """The median over the seeds."""
        table = pd.DataFrame([vars(sample.figures) for sample in self.samples], dtype=float)
        return MainFigures(
            **{str(name): None if math.isnan(value) else value for name, value in table.median().items()}
        )


class _Task(NamedTuple):
    """It names its hardware by number, since a workload must stay the same object in each process."""

    hardware: int
    tuning: Tuning
    replicas: int
    people: int
    seed: int


def _usage(rule: RuleResult, slo: Slo) -> float:
    if rule.samples and slo.allowed_share and (rule.beyond or slo.percentile):
        return rule.beyond / rule.samples / slo.allowed_share
    return _MISSED_USAGE if rule.missed else 0.0


def _together(pools: list[SimulatedCalls]) -> SimulatedCalls:
    first, *others = pools
    parts = [first.calls]
    for other in others:
        shift_s = first.window.start_s - other.window.start_s
        sessions = "chat/" + other.calls["session"].astype(str)
        parts.append(other.calls.assign(start_s=other.calls["start_s"] + shift_s, session=sessions))
    return replace(first, calls=pd.concat(parts, ignore_index=True)) if others else first


def job_of(question: Question, people: int, seed: int) -> Job:
    """`seed` counts from 0."""
    job = replace(question.job, seed=MOST_SEEDS * question.settings.seed + seed)
    job = level_job(job, question.workload, people, question.calls)
    return replace(job, warmup_s=_WARMUP_SHARE * (job.duration_s or 0))


def _sample(question: Question, task: _Task) -> SeedResult:
    def run(pool: Pool) -> SimulatedCalls:
        return simulate(replace(job, users=pool.people), workload_of(pool.variant), pool.settings)

    job = job_of(question, task.people, task.seed)
    fleet = Fleet(question.hardware[task.hardware], task.tuning, task.replicas)
    simulated = _together([run(pool) for pool in fleet.pools(question.workload, task.people)])
    rules = rules_of(simulated, question.slos)
    is_broken = simulated.stop or (simulated.calls["outcome"] == Outcome.CONTEXT_LENGTH).any()
    return SeedResult(
        rules=rules,
        usage=[_MISSED_USAGE if is_broken else _usage(*judged) for judged in zip(rules, question.slos, strict=True)],
        figures=figures_of(simulated.calls, simulated.window),
        calls_per_s=int(simulated.calls["measured"].sum()) / (simulated.window.seconds or math.inf),
    )


_question_of_worker: list[Question] = []


def _start_worker(question: Question) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent ends it
    _question_of_worker.append(question)


def _sample_in_worker(task: _Task) -> SeedResult:
    return _sample(_question_of_worker[0], task)


class Trials:
    def __init__(self, question: Question, pool: ProcessPoolExecutor, on_tried: Callable[[int], None]) -> None:
        self.question = question
        self.tried: dict[Fleet, Trial] = {}  # for the question's own people
        self._pool = pool
        self._on_tried = on_tried
        self._samples: dict[_Task, SeedResult] = {}

    def can_serve(self, fleet: Fleet) -> bool:
        question = self.question
        return fleet.decode_replicas >= 1 and all(
            pool.settings.window + pool.settings.block_tokens > question.longest_tokens
            for pool in fleet.pools(question.workload, question.people)
        )

    def sampled(self, fleet: Fleet, seeds: int, people: int | None = None) -> Trial:
        """With just so many seeds, and the question's own people unless others are given."""
        question = self.question
        if not self.can_serve(fleet):
            return Trial([])
        people = people or question.people
        hardware = question.hardware.index(fleet.hardware)
        tasks = [_Task(hardware, fleet.tuning, fleet.replicas, people, seed) for seed in range(seeds)]
        new = [task for task in tasks if task not in self._samples]
        self._samples.update(zip(new, self._pool.map(_sample_in_worker, new), strict=True))
        self._on_tried(len(self._samples))
        trial = Trial([self._samples[task] for task in tasks])
        if new and people == question.people:
            self.tried[fleet] = trial
        return trial

    def judged(self, fleet: Fleet, people: int | None = None) -> Trial:
        """With as many seeds as it takes to judge it."""
        for seeds in (FIRST_SEEDS, SEEDS):
            if (trial := self.sampled(fleet, seeds, people)).is_clear:
                return trial
        return self.sampled(fleet, MOST_SEEDS, people)

    def meets(self, fleet: Fleet) -> bool:
        """Where routing ignores the cache, a spare that takes traffic makes more calls miss it."""
        if not self.judged(fleet).meets:
            return False
        spares = math.ceil(self.question.settings.spares / self.question.groups)
        return fleet.keeps_sessions_together or self.judged(fleet.of_size(fleet.replicas + spares)).meets

    def _gain_is_sure(self, fleet: Fleet, other: Fleet, seeds: int) -> bool:
        usage, others = ([max(sample.usage) for sample in self.sampled(each, seeds).samples] for each in (fleet, other))
        gains = np.log(np.add(others, LEAST_USAGE) / np.add(usage, LEAST_USAGE))
        return bool(gains.mean() > special.stdtrit(seeds - 1, _CONFIDENCE) * gains.std(ddof=1) / math.sqrt(seeds))

    def is_surely_better(self, fleet: Fleet, other: Fleet) -> bool:
        """By more than the noise of the simulation."""
        if not self.can_serve(other):
            return True
        if self.judged(other).meets and not self.meets(other):  # the difference shows once the spares take traffic
            fleet, other = (each.of_size(each.replicas + self.question.settings.spares) for each in (fleet, other))
        return any(self._gain_is_sure(fleet, other, seeds) for seeds in (SEEDS, MOST_SEEDS))


@contextmanager
def running_trials(question: Question, on_tried: Callable[[int], None]) -> Iterator[Trials]:
    """`on_tried` is told how many simulations have run. Enter it before any thread is started, since it forks."""
    workers = min(FIRST_SEEDS, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (question,)) as pool:
        pool.submit(int).result()  # forks the workers now
        yield Trials(question, pool, on_tried)
