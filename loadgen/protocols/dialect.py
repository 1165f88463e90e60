"""The request fields that one server accepts."""

from dataclasses import dataclass, field
from typing import Any

import orjson


@dataclass(frozen=True)
class Dialect:
    """What one server accepts, as the probe found."""

    models: list[str]
    length_fields: list[str] = field(default_factory=lambda: ["max_tokens"])  # each is set to the reply's length
    fields: dict[str, Any] = field(default_factory=dict)  # sent with every call
    tool_choice: str | None = None
    api: str = "chat"  # a key of `apis.APIS`
    system_message: bool = True  # else the system text opens the first user message


def leading_fields(dialect: Dialect, model: int, output_tokens: int, tool_choice: object) -> bytes:
    """A body from its opening brace up to the tools and the history. `model` is an index, which wraps around."""
    fields: dict[str, object] = {"model": dialect.models[model % len(dialect.models)], "stream": True}
    for name in dialect.length_fields:
        fields[name] = output_tokens
    if tool_choice:
        fields["tool_choice"] = tool_choice
    fields.update(dialect.fields)
    return orjson.dumps(fields)[:-1] + b","
