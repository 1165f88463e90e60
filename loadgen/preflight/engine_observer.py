"""Watching which engines answer, for an experiment's proofs that its arms differ."""

import secrets
import time
import uuid
from pathlib import Path

from loadgen.config.settings import Settings
from loadgen.preflight.prober import Prober
from loadgen.preflight.sources import named_telemetry, survey
from loadgen.preflight.target import Target, discover
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.telemetry.reading import Reading


class Unproven(Exception):
    """The arms cannot be shown to differ, so there is no verdict. The message names the setting to change."""


def engines(settings: Settings, target: Target) -> dict[str, Reading]:
    """Each engine that answers now. A headless Service is resolved afresh."""
    return survey(named_telemetry(settings), target, embedded=False).engines


class EngineObserver:
    """Sends one-token calls, and records them in the experiment's own calls.jsonl."""

    def __init__(self, settings: Settings, url: str, folder: Path) -> None:
        self.target, self._folder = discover(settings, url), folder
        self.prober = Prober(settings, self.target, Clock(time.time()), secrets.token_hex(8))

    def call(self, dialect: Dialect, topic: int = 0, session_id: str | None = None) -> Call:
        """Calls on one topic share a long prefix, as a session's do. With no id, the call gets a fresh one."""
        self.prober.session_id = session_id or str(uuid.uuid4())
        api = APIS[dialect.api].request
        opening = api.opening([f"{topic}{self.prober.salt} ".encode() * 4 + b"Be brief. " * 20], dialect.system_message)
        return self.prober.send(api.body(dialect, 0, 1, b"", [*opening, f"Say {len(self.prober.sent)}.".encode()]))

    def __enter__(self) -> "EngineObserver":
        return self

    def __exit__(self, *_: object) -> None:
        self.prober.save(self._folder)
