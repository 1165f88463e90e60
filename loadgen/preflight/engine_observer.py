"""Watching which engines answer, for an experiment's proofs that its arms differ."""

import secrets
import time
import uuid
from pathlib import Path
from typing import Self

from loadgen.preflight.options import ProbeOptions, TargetOptions, TelemetryOptions
from loadgen.preflight.prober import Prober
from loadgen.preflight.survey import answering_engines
from loadgen.preflight.target import discover_target
from loadgen.protocols.dialect import Dialect
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.telemetry.reading import Reading


class Unproven(Exception):
    """The arms cannot be shown to differ, so there is no verdict. The message names the setting to change."""


class EngineObserver:
    """Sends one-token calls. On leaving its `with` block, it records them in the calls.jsonl of `folder`."""

    def __init__(
        self, target: TargetOptions, probe: ProbeOptions, telemetry: TelemetryOptions, url: str, folder: Path
    ) -> None:
        self.target = discover_target(target, url)
        self.prober = Prober(probe, self.target, Clock(time.time()), salt=secrets.token_hex(8))
        self._telemetry = telemetry
        self._folder = folder

    def engines(self) -> dict[str, Reading]:
        """Each engine that answers now."""
        return answering_engines(self._telemetry, self.target.endpoint)

    def call(self, dialect: Dialect, topic: int = 0, session_id: str | None = None) -> Call:
        """Calls on one topic share a long prefix, as a session's do. With no id, the call gets a fresh one."""
        prober = self.prober
        prober.session_id = session_id or str(uuid.uuid4())
        request = self.target.api.request
        system = f"{topic}{prober.salt} " * 4 + "Be brief. " * 20
        question = f"Say {len(prober.probes)}."
        history = [*request.opening([system.encode()], dialect.system_message), question.encode()]
        return prober.send(request.body(dialect, 0, 1, b"", history)).call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.prober.save(self._folder)
