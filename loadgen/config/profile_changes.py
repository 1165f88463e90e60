"""Changes to a profile, laid over one another, as `extends` and `--set` make them."""

from typing import Any

from loadgen.config.validation import merged

_SECTIONS = {"tools", "tool_failures", "compaction", "retrieval", "subagents", "run", "client", "mix"}


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. A distribution is replaced whole."""
    result = dict(base)
    for name, value in changes.items():
        section = name in _SECTIONS and isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = overlay(base[name], value) if section else value
    return result


def combine_changes(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Two layers of dotted keys as one. The later wins, and a section in it keeps the earlier layer's other keys."""
    result = dict(base)
    for path, value in changes.items():
        names = path.split(".")
        earlier: Any = merged({}, result)
        for name in names:
            earlier = earlier.get(name) if isinstance(earlier, dict) else None
        result = {key: kept for key, kept in result.items() if key != path and not key.startswith(f"{path}.")}
        section = names[-1]
        result[path] = overlay({section: earlier}, {section: value})[section]
    return result
