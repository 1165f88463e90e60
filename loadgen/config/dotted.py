"""Nested maps, and the dotted keys that name a value within one: `tools.count`."""

import copy
from typing import Any


def deep_merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Maps merge key by key, at any depth. An empty map, like any other value, replaces what was there."""
    result = dict(base)
    for name, value in changes.items():
        both_are_maps = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = deep_merge(result[name], value) if both_are_maps and value else value
    return result


def nested(fields: dict[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`. The keys within a value are left as they are."""
    result: dict[str, Any] = {}
    for path, value in fields.items():
        outermost, *inner = str(path).split(".")
        for name in reversed(inner):
            value = {name: value}
        result = deep_merge(result, {outermost: value})
    return result


def with_values(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy of `base`, with each `a.b.c` path of `changes` set to its value."""
    result = copy.deepcopy(base)
    for path, value in changes.items():
        *parents, leaf = str(path).split(".")
        node = result
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    return result


def value_at(data: Any, path: str) -> Any:
    """None where there is no such path."""
    for name in path.split("."):
        if not isinstance(data, dict):
            return None
        data = data.get(name)
    return data
