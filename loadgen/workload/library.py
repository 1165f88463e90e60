"""Finding a profile by name or path, and resolving what it extends, mixes and points to."""

from pathlib import Path
from typing import Any

from pydantic import Field

from loadgen.config.dotted import with_values
from loadgen.config.files import read_yaml
from loadgen.config.profile_changes import overlay
from loadgen.config.validation import Strict, validate
from loadgen.config.yaml_input import parse_yaml
from loadgen.errors import BadInput, suggest
from loadgen.workload.profile import Agents, Calls, Mix, Profile, ProfileYaml

_INSTALLED_FOLDER = Path(__file__).parent / "builtin"
FOLDER = _INSTALLED_FOLDER if _INSTALLED_FOLDER.is_dir() else Path(__file__).parents[2] / "workloads"


class _MixEntry(Strict):
    """One class of a mix, as it is written."""

    weight: float = Field(default=1.0, gt=0)
    profile: str | dict[str, Any] | None = None  # by default, the one that the class is named after
    set: dict[str, Any] = Field(default_factory=dict)


def builtin_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def _locate(name: str, folder: Path) -> Path:
    if name in builtin_names():
        return FOLDER / f"{name}.yaml"
    path = folder / Path(name).expanduser()
    if not path.exists():
        raise BadInput(f"Unknown workload '{name}': no such file or built-in. {suggest(name, builtin_names())}")
    return path.resolve()


def _make_paths_absolute(data: Any, folder: Path) -> None:
    """In place, so that they hold wherever the profile is used."""
    if not isinstance(data, dict):
        return
    for name, value in data.items():
        if name in ("file", "corpus") and isinstance(value, str):
            data[name] = str((folder / Path(value).expanduser()).resolve())
        elif name == "profile" and isinstance(value, str) and value not in builtin_names():
            data[name] = str(_locate(value, folder))
        else:
            _make_paths_absolute(value, folder)


def _read_file(path: Path) -> ProfileYaml:
    if path.parent != FOLDER or path.stem not in builtin_names():
        return read_yaml(path)
    builtin: ProfileYaml = parse_yaml(path.read_text("utf-8"), str(path))  # ours, so we know its encoding
    return builtin


def _read_with_bases(path: Path, extended_by: tuple[Path, ...] = ()) -> ProfileYaml:
    if path in extended_by:
        raise BadInput(f"{path} extends itself.")
    data = {"name": path.stem} | _read_file(path)
    _make_paths_absolute(data, path.parent)
    base = data.pop("extends", None)
    if base is None:
        return data
    return overlay(_read_with_bases(_locate(str(base), path.parent), (*extended_by, path)), data)


def _read_named(name: str) -> ProfileYaml:
    return _read_with_bases(_locate(name, Path.cwd()))


def _with_changes(data: ProfileYaml, changes: dict[str, Any]) -> ProfileYaml:
    data = with_values(data, changes)
    _make_paths_absolute(data, Path.cwd())
    return data


def _parse_class(data: ProfileYaml, origin: str) -> Calls | Agents:
    if "mix" in data:
        raise BadInput(f"{origin}: a mix cannot hold another mix. List its classes in the outer one.")
    if "prompt_tokens" in data:
        return validate(Calls, data, origin)
    return validate(Agents, data, origin)


def _mix_member(name: str, written: Any, origin: str) -> dict[str, Any]:
    entry = validate(_MixEntry, written if isinstance(written, dict) else {"weight": written}, origin)
    data = entry.profile if isinstance(entry.profile, dict) else _read_named(entry.profile or name)
    return {"weight": entry.weight, "profile": _parse_class(_with_changes(data, entry.set) | {"name": name}, origin)}


def parse_profile(data: ProfileYaml, origin: str) -> Profile:
    """`origin` names it in messages."""
    if "mix" not in data:
        return _parse_class(data, origin)
    if not isinstance(data["mix"], dict):
        raise BadInput(f"{origin}: mix should map each class to its weight, like {{copilot: 1, chat: 4}}.")
    members = {str(name): _mix_member(str(name), entry, f"{origin}: mix.{name}") for name, entry in data["mix"].items()}
    return validate(Mix, data | {"mix": members}, origin)


def load_profile(name: str, changes: dict[str, Any] | None = None) -> Profile:
    """A built-in or a YAML file, with `changes` (dotted keys) applied."""
    return parse_profile(_with_changes(_read_named(name), changes or {}), name)
