"""Finding a profile by name or path, and resolving what it extends, mixes and points to."""

from pathlib import Path
from typing import Any

from pydantic import Field

from loadgen.config.files import read_yaml
from loadgen.config.profile_changes import overlay
from loadgen.config.validation import Strict, merged, validate
from loadgen.errors import BadInput, suggest
from loadgen.workload.profile import Agents, Calls, Mix, Profile

_SHIPPED = Path(__file__).parent / "builtin"
FOLDER = _SHIPPED if _SHIPPED.is_dir() else Path(__file__).parents[2] / "workloads"


class _Entry(Strict):
    weight: float = Field(default=1.0, gt=0)
    profile: str | dict[str, Any] | None = None
    set: dict[str, Any] = Field(default_factory=dict)


def builtin_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def _locate(name: str, beside: Path) -> Path:
    if name in builtin_names():
        return FOLDER / f"{name}.yaml"
    if not (path := beside / Path(name).expanduser()).exists():
        raise BadInput(f"Unknown workload '{name}': no such file or built-in. {suggest(name, builtin_names())}")
    return path.resolve()


def _anchor(data: Any, folder: Path) -> None:
    """Make the paths in a profile absolute, so that they hold wherever it is used."""
    for name, value in data.items() if isinstance(data, dict) else ():
        if name in ("file", "corpus") and isinstance(value, str):
            data[name] = str((folder / Path(value).expanduser()).resolve())
        elif name == "profile" and isinstance(value, str) and value not in builtin_names():
            data[name] = str(_locate(value, folder))
        else:
            _anchor(value, folder)


def _read(path: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path in chain:
        raise BadInput(f"{path} extends itself.")
    data = {"name": path.stem} | read_yaml(path)
    _anchor(data, path.parent)
    if (base := data.pop("extends", None)) is None:
        return data
    return overlay(_read(_locate(str(base), path.parent), (*chain, path)), data)


def _changed(data: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    data = merged(data, changes)
    _anchor(data, Path.cwd())
    return data


def _single(data: dict[str, Any], origin: str) -> Calls | Agents:
    if "mix" in data:
        raise BadInput(f"{origin}: a mix cannot hold another mix. List its classes in the outer one.")
    return validate(Calls, data, origin) if "prompt_tokens" in data else validate(Agents, data, origin)


def _member(name: str, given: Any, origin: str) -> dict[str, Any]:
    entry = validate(_Entry, given if isinstance(given, dict) else {"weight": given}, origin)
    data = entry.profile if isinstance(entry.profile, dict) else _read(_locate(entry.profile or name, Path.cwd()))
    return {"weight": entry.weight, "profile": _single(_changed(data, entry.set) | {"name": name}, origin)}


def parse_profile(data: dict[str, Any], origin: str) -> Profile:
    if "mix" not in data:
        return _single(data, origin)
    if not isinstance(data["mix"], dict):
        raise BadInput(f"{origin}: mix should map each class to its weight, like {{copilot: 1, chat: 4}}.")
    members = {str(name): _member(str(name), given, f"{origin}: mix.{name}") for name, given in data["mix"].items()}
    return validate(Mix, data | {"mix": members}, origin)


def load_profile(name: str, changes: dict[str, Any] | None = None) -> Profile:
    """A built-in or a YAML file, with `changes` (dotted keys) applied."""
    return parse_profile(_changed(_read(_locate(name, Path.cwd())), changes or {}), name)
