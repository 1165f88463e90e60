"""Settings laid over one another: a config file, then the flags, then what one arm changes."""

from typing import Any

from loadgen.config.headers import read_headers
from loadgen.config.profile_changes import combine_changes
from loadgen.errors import BadInput

_LOADS = {"users", "rate"}


def _deep_merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Maps merge key by key, at any depth. An empty map, like any other value, replaces what was there."""
    result = dict(base)
    for name, value in changes.items():
        both_maps = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = _deep_merge(result[name], value) if both_maps and value else value
    return result


def nested(fields: dict[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`. The keys within a value are left as they are."""
    result: dict[str, Any] = {}
    for path, value in fields.items():
        first, *inner = str(path).split(".")
        for name in reversed(inner):
            value = {name: value}
        result = _deep_merge(result, {first: value})
    return result


def _merged_setting(name: str, base: Any, change: Any) -> Any:
    if name == "header":
        try:
            return read_headers(base) | read_headers(change)
        except ValueError as error:
            raise BadInput(f"header: {error}.") from None
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    if name == "set":
        return combine_changes(base, change)
    return _deep_merge(nested(base), nested(change))


def combine(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` win. Maps are merged, and one way of giving the load replaces the other."""
    replaced = _LOADS if changes.keys() & _LOADS else set()
    result = {name: value for name, value in base.items() if name not in replaced}
    for name, value in changes.items():
        result[name] = _merged_setting(name, result[name], value) if name in result else value
    return result


def arm_settings(changes: dict[str, Any]) -> dict[str, Any]:
    """An arm's `sim.replicas=4` or `extra-body.a.b=1`, as a config file would give it."""
    result: dict[str, Any] = {}
    for path, value in changes.items():
        name, dot, key = path.lstrip("-").partition(".")
        result = combine(result, {name.replace("-", "_"): {key: value} if dot else value})
    return result
