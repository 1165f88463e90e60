"""What an experiment of several runs has done so far, so that it can go on after an interruption."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from loadgen.config import units
from loadgen.errors import BadInput
from loadgen.experiments.run import output_folder
from loadgen.process import faults
from loadgen.process.lock import FolderBusy, FolderLock
from loadgen.store import folder


def _same(stored: Any, given: Any) -> bool:
    """The number of workers may differ, and so may a setting that an earlier release did not have."""
    if isinstance(stored, float) and isinstance(given, str) and units.is_ambiguous_count(given):
        return given.rstrip("0") == f"{stored:.3f}".rstrip("0")  # release 0.1 stored `1.250` as a number
    if not (isinstance(stored, dict) and isinstance(given, dict)):
        return bool(stored == given)
    if "workload" in stored:
        return all(_same(value, given.get(name)) for name, value in stored.items() if name != "workers")
    return stored.keys() == given.keys() and all(_same(stored[name], given[name]) for name in stored)


class Journal:
    """`state` has the `design`, which must be the same to resume, and whatever else its owner keeps."""

    def __init__(self, name: str, kind: str, state: dict[str, Any]) -> None:
        self._name, self._kind = name, kind
        self.state: dict[str, Any] = {"format_version": folder.FORMAT_VERSION} | state
        self._lock: FolderLock | None = None

    def open(self, out: str | None, label: str, resume: bool) -> Path:
        if resume and not out:
            raise BadInput(f"--resume needs the --out of the {self._kind} to go on with.")
        self._file = Path(out or "").expanduser() / self._name
        if resume:
            faults.note_records(self._file.parent)
            self.state = self._stored()
        elif out and self._file.exists():
            raise BadInput(
                f"--out {out} holds another {self._kind}. Add --resume to go on with it, or choose a new folder."
            )
        else:
            self._file = output_folder(out, label) / self._name
        return self._file.parent

    def _take_lock(self) -> None:
        try:
            self._lock = self._lock or FolderLock(self._file.parent)
        except FolderBusy:
            raise BadInput(
                f"The {self._kind} in {self._file.parent} is still running. Wait for it, or stop it and then --resume."
            ) from None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the folder while anything is sent, so that no second process sends load into the same figures."""
        path = self._file.parent
        made = [each for each in (path, *path.parents) if not each.exists()]
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._take_lock()
        except OSError as error:
            raise BadInput(f"Cannot start the {self._kind} in {path}: {error.strerror}.") from error
        is_new = not self._file.exists()
        try:
            self.save()  # so that one that is killed in its first run can be resumed
            yield
        except BadInput:
            if is_new:
                self._remove_if_unused(made)
            raise
        finally:
            if self._lock:
                self._lock.release()
                self._lock = None

    def _remove_if_unused(self, made: list[Path]) -> None:
        """Bad input that stopped it before any record was written leaves no folder behind."""
        with suppress(OSError):
            if list(self._file.parent.iterdir()) == [self._file]:
                self._file.unlink()
            for each in made:
                each.rmdir()

    def _stored(self) -> dict[str, Any]:
        """Read under the lock, so that it cannot be out of date."""
        try:
            self._take_lock()
            state = orjson.loads(self._file.read_bytes())
            same = _same(state["design"], self.state["design"]) and state.keys() >= self.state.keys()
        except (OSError, ValueError, TypeError, KeyError):
            raise BadInput(f"--resume: {self._file.parent} holds no {self._kind} to go on with.") from None
        if not same:
            raise BadInput(f"--resume: the settings are not those in {self._file}. Repeat the same command.")
        return dict(state)

    def save(self, **changes: Any) -> None:
        self.state |= changes
        folder.write_files(self._file.parent, {self._name: folder.pretty(self.state)}, self._kind)
