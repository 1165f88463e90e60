"""What is about to be sent, and how the run is going. All of it goes to standard error."""

import time
from pathlib import Path
from typing import Any, Self

from rich.live import Live
from rich.text import Text

from loadgen.report import terminal, words
from loadgen.store.job import Job
from loadgen.workload.steady import NOMINAL_TPOT_S

LOG_EVERY_S = 5.0


def _schedule(job: Job) -> str:
    if job.speed:
        return f"{job.workload['replay']['calls']:,} calls, at {job.speed:g} times the speed of the trace's clock"
    limits = [f"{job.sessions:,} sessions"] if job.sessions else []
    limits += [f"{words.seconds(job.duration_s)} measured"] if job.duration_s else []
    warmup = f" after {words.seconds(job.warmup_s)} of warm-up" if job.warmup_s else ""
    return (
        f"{words.load(job.users, job.rate)}; {' or '.join(limits)}{warmup}; affinity {'on' if job.affinity else 'off'}"
    )


def _window(job: Job) -> str:
    if job.fit.window is None:
        return "unknown, so lengths are not scaled (--context-window)"
    scaled = f"; every length is scaled by {job.fit.scale:g} to fit" if job.fit.scale < 1 else ""
    return f"{job.fit.window:,} tokens{scaled}"


class Progress:
    """One line that is redrawn on a terminal, and a line every few seconds elsewhere."""

    def __init__(self, announce_once: bool = False) -> None:
        self._out = terminal.console(stderr=True)
        self._announce_once, self._announced = announce_once, False
        self._live: Live | None = None
        self._logged: tuple[float, str] = (0.0, "")
        self._label = ""

    def note(self, text: str) -> None:
        self._out.print(words.plain(text), soft_wrap=True)

    def announce(self, description: dict[str, Any], job: Job, calls: float, prompt_tokens: float, path: Path) -> None:
        self._label = "simulated, " if description["simulated"] else ""
        if self._announce_once and self._announced:
            return
        self._announced = True
        where = ("the simulated fleet at " if description["simulated"] else "") + description["server"]["url"]
        if proxy := description["settings"].get("proxy"):
            where += f" through the proxy {proxy}"
        tokens, budget, plan = prompt_tokens * job.fit.scale, job.token_budget, job.calibration
        amount = f"{float(f'{calls:.2g}'):,.0f} calls of {float(f'{tokens:.2g}'):,.0f} prompt tokens each"
        tagged = f", tagged {job.headers['x-litellm-tags']}" if "x-litellm-tags" in job.headers else ""
        facts = [
            ("Sending", f"{job.workload['name']}: {_schedule(job)}"),
            ("To", f"{where}, model {', '.join(job.dialect.models)}{tagged}"),
            ("Window", _window(job)),
            (
                "Estimate",
                f"about {amount}, if replies come at {1 / NOMINAL_TPOT_S:.0f} tokens/s"
                + (f"; stops at {budget:,} tokens" if budget else ""),
            ),
            *([("Calibration", f"decode-only calls for up to {words.seconds(plan.budget_s)} first")] if plan else []),
            ("Results", str(path)),
        ]
        terminal.show_facts(self._out, [(label, words.plain(text)) for label, text in facts])
        terminal.show_notes(self._out, "Warning", description["warnings"], "yellow")

    def update(self, state: dict[str, Any]) -> None:
        parts = [f"{state.get('ok', 0):,} ok", f"{state.get('failed', 0):,} failed", f"{state['in_flight']} in flight"]
        if state.get("prompt_tokens"):
            parts.append(f"{state['cached_tokens'] / state['prompt_tokens']:.0%} cached")
        if state["left_s"]:
            parts.append(f"{words.seconds(round(state['left_s']))} left")
        line = f"[{self._label}{state['phase']}] {', '.join(parts)}"
        if self._live:
            self._live.update(Text(line), refresh=True)
        elif time.monotonic() - self._logged[0] >= LOG_EVERY_S or state["phase"] != self._logged[1]:
            self._logged = (time.monotonic(), state["phase"])
            self._out.print(line)

    def __enter__(self) -> Self:
        if self._out.is_terminal:
            self._live = Live(console=self._out, auto_refresh=False, transient=True)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
            self._live = None
        self._out.print()
