"""What an experiment of several runs has done so far, so that it can go on after an interruption."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import orjson
from pydantic import TypeAdapter

from loadgen.config import units
from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.experiments.output import output_folder
from loadgen.process import faults
from loadgen.process.lock import FolderBusy, FolderLock
from loadgen.store import folder
from loadgen.store.records import to_json

StoredSettings = dict[str, Any]  # as a config file would give them. Another release may have had other keys


class JournalState(Protocol):
    """A frozen dataclass, whose fields are the keys of its file."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]  # what messages call this kind of experiment

    @property
    def design(self) -> object:
        """What a command must repeat, to go on with the experiment."""


State = TypeVar("State", bound=JournalState)


def stored_settings(settings: Settings) -> StoredSettings:
    """Without the folder, which may have been moved."""
    return settings.public() | {"out": None}


def _same_design(stored: Any, current: Any) -> bool:
    """Of two JSON values. The number of workers may differ, and so may a setting that an earlier release lacked."""
    if isinstance(stored, float) and isinstance(current, str) and units.is_ambiguous_count(current):
        return current.rstrip("0") == f"{stored:.3f}".rstrip("0")  # release 0.1 stored `1.250` as a number
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return bool(stored == current)
    is_settings = "workload" in stored
    if is_settings:
        return all(_same_design(stored[key], current.get(key)) for key in stored if key != "workers")
    return stored.keys() == current.keys() and all(_same_design(stored[key], current[key]) for key in stored)


class Journal(Generic[State]):
    """An experiment's folder, and the file in it that holds its state."""

    def __init__(self, new_state: State, out: str | None, label: str, resume: bool) -> None:
        """Nothing is written yet. With `resume`, the stored state takes the place of `new_state`."""
        self.state = new_state
        self._lock: FolderLock | None = None
        self.path = Path(out or "").expanduser()
        kind = new_state.KIND
        if resume:
            if not out:
                raise BadInput(f"--resume needs the --out of the {kind} to go on with.")
            faults.note_records(self.path)
            self._resume()
        elif out and self._file.exists():
            raise BadInput(f"--out {out} holds another {kind}. Add --resume to go on with it, or choose a new folder.")
        else:
            self.path = output_folder(out, label)

    @property
    def _file(self) -> Path:
        return self.path / self.state.FILE

    def _take_lock(self) -> None:
        if self._lock:
            return
        try:
            self._lock = FolderLock(self.path)
        except FolderBusy:
            raise BadInput(
                f"The {self.state.KIND} in {self.path} is still running. Wait for it, or stop it and then --resume."
            ) from None

    def _release_lock(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    def _read_state(self) -> State:
        expected = to_json(self.state)
        try:
            self._take_lock()  # first, so that what is read cannot be out of date
            stored = orjson.loads(self._file.read_bytes())
            if _same_design(stored["design"], expected["design"]) and stored.keys() >= expected.keys():
                return TypeAdapter(type(self.state)).validate_python(stored)
        except (OSError, ValueError, TypeError, KeyError):
            raise BadInput(f"--resume: {self.path} holds no {self.state.KIND} to go on with.") from None
        raise BadInput(f"--resume: the settings are not those in {self._file}. Repeat the same command.")

    def _resume(self) -> None:
        try:
            self.state = self._read_state()
        except BadInput:
            self._release_lock()
            raise

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the folder while anything is sent, so that no second process sends load into the same figures."""
        new_folders = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._take_lock()
        except OSError as error:
            raise BadInput(f"Cannot start the {self.state.KIND} in {self.path}: {error.strerror}.") from error
        is_new = not self._file.exists()
        try:
            self.save(self.state)  # so that one that is killed in its first run can be resumed
            yield
        except BadInput:
            if is_new:
                self._remove_if_unused(new_folders)
            raise
        finally:
            self._release_lock()

    def _remove_if_unused(self, new_folders: list[Path]) -> None:
        """Bad input that stopped it before any record was written leaves no folder behind."""
        with suppress(OSError):
            if list(self.path.iterdir()) == [self._file]:
                self._file.unlink()
            for path in new_folders:
                path.rmdir()

    def save(self, state: State) -> None:
        self.state = state
        folder.write_files(self.path, {state.FILE: folder.pretty(to_json(state))}, state.KIND)
