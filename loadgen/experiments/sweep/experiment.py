"""A sweep: runs at one load after another, until the highest that meets the SLOs is known."""

import math
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from loadgen.analysis.capacity import answer, level
from loadgen.analysis.capacity.search import next_load
from loadgen.config.settings import MAX_USERS, Settings, resolve
from loadgen.config.slo import parse_slos
from loadgen.config.validation import Seconds, Strict, validate
from loadgen.errors import INTERRUPTED, BadInput
from loadgen.experiments import run as single
from loadgen.experiments.journal import Journal
from loadgen.experiments.prepare import plan_load
from loadgen.preflight.affinity import prove_affinity
from loadgen.preflight.engine_observer import engines
from loadgen.preflight.target import discover
from loadgen.report import words
from loadgen.report.run import files
from loadgen.report.run.progress import Progress
from loadgen.store.run import Run
from loadgen.store.run import load as load_run
from loadgen.workload.scaling import PromptScaling
from loadgen.workload.session import MAIN
from loadgen.workload.steady import SteadyState

STATE = "levels.json"
LONGEST = 4  # times --duration, by default
DRAIN_S = 120.0


class Options(Strict):
    """What `sweep` takes beyond the settings of a run."""

    levels: Annotated[
        list[PositiveFloat], BeforeValidator(lambda v: v if isinstance(v, list) else str(v).split(","))
    ] = Field(default_factory=list)
    by: Literal["users", "rate"] | None = None
    max_levels: int = Field(default=10, ge=1, le=100)
    max_load: PositiveFloat | None = None
    max_duration: Seconds | None = None
    vary: Literal["affinity"] | None = None
    gpus: int | None = Field(default=None, ge=1)


class Stopped(Exception):
    """The sweep must not go on. Its levels so far stand."""


def _check(settings: Settings, options: Options, by_rate: bool) -> None:
    if not settings.slo:
        raise BadInput("A sweep needs an SLO to meet. Give one or more, such as --slo 'ttft.p95<2s'.")
    if settings.sessions or settings.remote_workers:
        raise BadInput(
            "Each level of a sweep is timed, and starts its own workers. Leave out --sessions and --remote-workers."
        )
    if by_rate and (settings.users or not (settings.rate or options.levels)):
        raise BadInput("--by rate needs --levels, or a --rate to start from, and no --users.")
    if not by_rate and (settings.rate or any(load % 1 or load > MAX_USERS for load in options.levels)):
        raise BadInput(f"Levels are whole numbers of users up to {MAX_USERS:,}. For sessions a second, give --by rate.")


class Sweep:
    """levels.json lists the finished levels, so that an interrupted sweep can go on."""

    def __init__(self, given: dict[str, Any], resume: bool, progress: Progress) -> None:
        self._options = options = validate(Options, {n: v for n, v in given.items() if n in Options.model_fields}, "")
        settings, self._progress = resolve({n: v for n, v in given.items() if n not in Options.model_fields}), progress
        self._unit = options.by or ("rate" if settings.rate else "users")
        _check(settings, options, self._unit == "rate")
        first: dict[str, Any] = {self._unit: self._amount(min(options.levels))} if options.levels else {}
        self._settings, self._first = settings, plan_load(settings.model_copy(update=first))
        self._cap_s = options.max_duration or LONGEST * (self._first.settings.duration or 0.0)
        for slo in parse_slos(settings.slo):
            if slo.metric in ("turn", "session") and slo.limit >= max(self._cap_s, self._first.settings.duration or 0):
                raise BadInput(f"No level is long enough to miss '{slo.text}'. Raise --duration to twice its limit.")
        self._arms = ["on", "off"] if options.vary else ["on" if settings.affinity else "off"]
        design = {"settings": settings.public() | {"out": None}, "unit": self._unit, "arms": self._arms}
        self._journal = Journal(STATE, "sweep", {"design": design, "fit": None, "levels": []})
        self.path = self._journal.open(settings.out, f"sweep-{Path(settings.workload).stem}", resume)
        self._state = self._journal.state

    def _amount(self, load: float) -> float:
        return load if self._unit == "rate" else int(load)

    def _drained(self) -> None:
        """Wait until the engines have no more calls than they had before the first level."""
        if not (url := self._settings.target):
            return
        target, deadline = discover(self._settings, url), time.monotonic() + DRAIN_S
        while True:
            readings = engines(self._settings, target).values()
            busy = sum(each.values.get("running", 0) + each.values.get("waiting", 0) for each in readings)
            if busy <= 2 * self._state.setdefault("others_calls", busy):
                break
            if time.monotonic() > deadline:
                raise Stopped(f"the engines still had {busy:.0f} calls, {DRAIN_S:.0f} s after the last level")
            time.sleep(0.5)
        last = self._state["levels"][-1] if self._state["levels"] else None
        time.sleep(min(self._settings.drain, 10) if not readings and last and last["verdict"] != "met" else 0)

    def _level(self, arm: str, load: float, duration_s: float) -> tuple[dict[str, Any], float]:
        """A level's row, and how many times longer it should run."""
        self._drained()
        numbers = (n for n in range(len(self._state["levels"]) + 1, 10_000) if not any(self.path.glob(f"{n:02d}-*")))
        path = self.path / (f"{next(numbers):02d}-{load:g}" + f"-affinity-{arm}" * bool(self._options.vary))
        changes = {self._unit: self._amount(load), "duration": duration_s, "affinity": arm == "on", "out": str(path)}
        planned = plan_load(self._settings.model_copy(update=changes), self._first.workload)
        fit = self._state["fit"] and PromptScaling.from_dict(self._state["fit"])
        if (
            reason := single.run_load(replace(planned, fit=fit, stop_at_cooldown=True), path, self._progress)
        ) == INTERRUPTED:
            raise KeyboardInterrupt
        summary, run = files.rebuild(path, reason), load_run(path)
        self._state["fit"] = run.description["job"]["fit"]
        stop_cause = (run.event("stopped") or {}).get("cause")
        if reason and not level.overloaded(run.calls, summary, stop_cause):
            raise Stopped(reason)
        verdict, why, longer = level.verdict(summary, level.drift(run.calls, summary["window"]), bool(reason))
        gateway_s = run.calls["gateway_s"][run.calls["measured"]].mean()
        limit, evidence = (
            level.limit(summary, None if math.isnan(gateway_s) else gateway_s) if verdict == "missed" else (None, None)
        )
        found = {
            "arm": arm,
            "load": self._amount(load),
            "duration_s": duration_s,
            "verdict": verdict,
            "why": why,
            "limit": limit,
        }
        return found | level.row(summary) | {
            "people": self._people(load, run, summary),
            "evidence": evidence,
            "folder": path.name,
        }, longer

    def _settle(self, arm: str, load: float) -> None:
        duration_s, cap_s = self._first.settings.duration or 0.0, self._cap_s
        while True:
            what = words.load(
                *((int(load), None) if self._unit == "users" else (None, load))
            ) + f", affinity {arm}" * bool(self._options.vary)
            self._progress.note(f"Level {len(self._state['levels']) + 1}: {what}, for {words.seconds(duration_s)}")
            found, longer = self._level(arm, load, duration_s)
            again = longer > 1 and duration_s < cap_s
            self._state["levels"].append(found | {"lengthened": again})
            self._journal.save()
            self._progress.note(
                f"{what}: {found['verdict'].replace('_', ' ')}" + f" ({found['why']})" * bool(found["why"])
            )
            if not again:
                return
            duration_s = min(cap_s, math.ceil(duration_s * longer))

    def _next(self, arm: str) -> float | None:
        options, tried = self._options, answer.tried(answer.standing(self._state["levels"], arm))
        if options.levels:
            return next((load for load in sorted(set(options.levels)) if load not in dict(tried)), None)
        most = options.max_load or (MAX_USERS if self._unit == "users" else 10_000)
        with_affinity = self.result()["capacity"]["low"] if arm != self._arms[0] else None
        start = min(most, with_affinity or getattr(self._first.settings, self._unit))
        return next_load(tried, start, self._unit == "users", options.max_levels - len(tried), most)

    def run(self) -> str | None:
        """Why it stopped early, if it did."""
        with self._journal.running():
            return self._run_levels()

    def _run_levels(self) -> str | None:
        if self._options.vary and self._settings.target and not self._state["levels"]:
            self._progress.note(prove_affinity(self._settings, self._settings.target, self.path))
        try:
            for arm in self._arms:
                while (load := self._next(arm)) is not None:
                    self._settle(arm, load)
        except (Stopped, BadInput) as reason:
            if isinstance(reason, BadInput) and not self._state["levels"]:
                raise
            return str(reason)
        except KeyboardInterrupt:
            return INTERRUPTED
        finally:
            with suppress(BadInput):
                self._journal.save()
        return None

    def _people(self, load: float, run: Run, summary: dict[str, Any]) -> float:
        """What a load stands for in people who take their real pauses."""
        if self._unit == "rate":
            return load * SteadyState(self._first.workload, self._settings.seed, math.inf, True).session_s
        cut_s = run.calls["wait_cut_s"][run.calls["measured"] & (run.calls["agent"] == MAIN)].sum()
        return float(load + cut_s / max(summary["window"]["seconds"], 1e-9))

    def result(self, stopped: str | None = None) -> dict[str, Any]:
        own = self._options.model_dump(exclude_defaults=True) | (
            {"levels": ",".join(f"{x:g}" for x in self._options.levels)} if self._options.levels else {}
        )
        flags = shlex.join(word for name, value in own.items() for word in ("--" + name.replace("_", "-"), str(value)))
        plan = {
            "workload": self._first.workload.name,
            "unit": self._unit,
            "slos": self._settings.slo,
            "arms": self._arms,
        }
        plan |= {"command": f"{self._settings.command('sweep')} {flags}".strip(), "gpus": self._options.gpus}  # type: ignore[dict-item]
        plan |= {"capped": self._settings.max_idle is not None}  # type: ignore[dict-item]
        return answer.answer(self._state["levels"], plan, stopped)
