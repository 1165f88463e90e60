"""Changes to a profile, laid over one another, as `extends` and `--set` make them."""

from typing import Any

from loadgen.config.dotted import value_at, with_values

_SECTIONS = {"tools", "tool_failures", "compaction", "retrieval", "subagents", "run", "client", "mix"}


def _overlaid_value(name: str, earlier: Any, later: Any) -> Any:
    if name in _SECTIONS and isinstance(earlier, dict) and isinstance(later, dict):
        return overlay(earlier, later)
    return later


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. A distribution is replaced whole."""
    return base | {name: _overlaid_value(name, base.get(name), value) for name, value in changes.items()}


def combine_changes(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Two layers of dotted keys as one. The later wins, and a section in it keeps the earlier layer's other keys."""
    result = dict(base)
    for path, value in changes.items():
        earlier = value_at(with_values({}, result), path)
        result = {key: kept for key, kept in result.items() if key != path and not key.startswith(f"{path}.")}
        name = path.rpartition(".")[2]
        result[path] = _overlaid_value(name, earlier, value)
    return result
