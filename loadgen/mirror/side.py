"""One side of a mirror as a run folder, with its telemetry."""

import platform
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from loadgen import __version__
from loadgen.mirror.settings import MirrorSettings
from loadgen.preflight.sources import named_telemetry, survey
from loadgen.preflight.target import Target, chat_endpoint
from loadgen.process.children import Child
from loadgen.protocols.chat import Dialect
from loadgen.protocols.outcome import OK, SIMULATED_HEADER
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.workload.scaling import PromptScaling

_MAX_MODELS = 8


class Side:
    """Any method may raise OSError, on a full disk."""

    def __init__(self, mirror: MirrorSettings, name: str, path: Path) -> None:
        self._mirror, self._settings, self.path = mirror, mirror.side(name), path / name
        self._name = name
        self.endpoint = chat_endpoint(self._settings, getattr(mirror, name))
        target = Target(self.endpoint, [], None, None, None)
        self._telemetry = survey(named_telemetry(self._settings), target, embedded=False)
        self._sampler = Child("loadgen.telemetry.sampler") if self._telemetry.sources else None
        self._models: set[str] = set()
        self._litellm: str | None = None
        self._simulated = False

    def _description(self) -> dict[str, Any]:
        settings, mirror = self._settings, self._mirror
        job = dict.fromkeys(("users", "rate", "sessions", "max_idle_s", "token_budget")) | {
            "workload": {"name": "mirrored traffic", "mirror": True},
            "seed": 0,
            "salt": "",
            "epoch": self._epoch,
            "workers": 1,
            "affinity": False,
            "max_failure_rate": 1.0,
            "fit": PromptScaling(),
            "dialect": Dialect(sorted(self._models) or ["unknown"]),
            "headers": {},
            "warmup_s": mirror.warmup_s,
            "duration_s": mirror.duration,
            "drain_s": mirror.drain,
            "timeout_s": mirror.timeout,
            "session_header": settings.session_header,
            "replica_header": settings.replica_header,
        }
        return {
            "started": datetime.fromtimestamp(self._epoch, UTC).isoformat(timespec="seconds"),
            "command": mirror.command(),
            "simulated": self._simulated,
            "settings": settings.public(),
            "server": {"url": self.endpoint.origin, "version": None, "fingerprint": None, "litellm": self._litellm},
            "versions": {"loadgen": __version__, "python": platform.python_version()},
            "sources": [source.public() for source in self._telemetry.sources],
            "replicas": [],
            "calibration": None,
            "warnings": [],
            "job": job,
            "mirror": {"side": self._name, "rules": mirror.rules.model_dump()},
        }

    def open(self, epoch: float) -> None:
        self._epoch = epoch
        folder.create(self.path, self._description())
        self._writer, self._events = folder.CallWriter(self.path), folder.Appender(self.path / folder.EVENTS)
        if self._sampler:
            sampling = {"epoch": epoch, "interval_s": self._settings.sample_interval, "folder": str(self.path)}
            self._sampler.tell(sampling | {"sources": self._telemetry.sources})
            self._sampler.expect("sampling")

    def note(self, event: str, at_s: float, **details: Any) -> None:
        self._events.lines([{"event": event, "at_s": at_s} | details])

    def record(self, call: Call, output_s: list[float], model: str | None, headers: dict[str, str]) -> None:
        self._writer.write([asdict(call)], folder.pack_chunks(output_s))
        self._simulated |= SIMULATED_HEADER in headers
        if call.outcome == OK and model and model not in self._models and len(self._models) < _MAX_MODELS:
            self._models.add(model)
            self._litellm = headers.get("x-litellm-version", "").encode(errors="replace").decode()[:40] or None
            self._describe()

    def _describe(self) -> None:
        folder.replace_file(
            self.path / folder.RUN, folder.pretty({"format_version": folder.FORMAT_VERSION} | self._description())
        )

    def close(self) -> None:
        if self._sampler:
            self._sampler.close()
        with suppress(OSError):
            self._describe()
