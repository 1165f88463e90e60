"""The settings that hold any keys and values: `extra_body`, `set` and `sim`. They are sent and stored as JSON."""

import datetime
import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loadgen.config import units
from loadgen.config.dotted import nested
from loadgen.config.yaml_input import INTEGERS, SWITCH_WORDS, Unquoted, as_text, parse_flag_value
from loadgen.errors import BadInput

# Under these keys a word such as `1.10` or `no` is text. Under any other it is a number or a switch.
_REQUEST_TEXT = {
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "cache_salt",
    "request_id",
    "stop",
    "stop_sequences",
    "reasoning_effort",
    "effort",
    "model",
    "name",
    "tag",
    "tags",
    "version",
}
_CHANGE_TEXT = {"name", "description", "corpus", "file", "profile", "model", "preset"}


def _json_scalar(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str):
        return value.encode().decode()  # a plain str, which is valid Unicode
    if isinstance(value, float) and math.isfinite(value):
        return value
    if value is None or (isinstance(value, int) and int(value) in INTEGERS):
        return value
    raise ValueError(f"holds a value of type {type(value).__name__} that JSON cannot carry")


def _list_item(item: Any) -> Any:
    """In `[yes, no]` the words are choices, and not switches."""
    if isinstance(item, str) and item.lower() in SWITCH_WORDS:
        return str(item)
    return item


def _as_json(value: Any, read_word: Callable[[Unquoted], Any], text_keys: set[str]) -> Any:
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            name = _json_scalar(as_text(key))
            takes_text = name.rpartition(".")[2] in text_keys
            fields[name] = _as_json(item, str if takes_text else read_word, text_keys)
        return fields
    if isinstance(value, list | tuple):
        return [_as_json(_list_item(item), read_word, text_keys) for item in value]
    if isinstance(value, Unquoted):
        return read_word(value)
    return _json_scalar(value)


def request_fields(fields: Any) -> Any:
    """`extra_body` as it is sent. A dotted key names a field within a field."""
    if not isinstance(fields, dict):
        return fields  # to be refused by the setting's type
    return _as_json(nested(fields), lambda word: word.value, _REQUEST_TEXT)


def _changed_value(word: Unquoted) -> Any:
    """`1.000` stays as typed, so that a key that takes a count can refuse it."""
    return str(word) if units.is_ambiguous_count(word) else word.value


def changes(values: Any) -> Any:
    """`set` or `sim` as it is stored. The profile or the simulator checks its keys."""
    return _as_json(values, _changed_value, _CHANGE_TEXT)


def _assignment(key: str, value: Any, read: Callable[[Any], Any]) -> str:
    """KEY=VALUE for a command line, which `read` takes back to the same value. Text is quoted only where it must be."""
    if isinstance(value, str) and value.isprintable():
        with suppress(BadInput, ValueError):
            if read({key: parse_flag_value(value, key)}) == {key: value}:
                return f"{key}={value}"
    return f"{key}={json.dumps(value, separators=(',', ':'))}"


def write_request_fields(fields: dict[str, Any]) -> list[str]:
    return [_assignment(key, value, request_fields) for key, value in fields.items()]


def write_changes(values: dict[str, Any]) -> list[str]:
    return [_assignment(key, value, changes) for key, value in values.items()]
