"""A user's own tool definitions, in the form of MCP, OpenAI or Anthropic."""

from pathlib import Path
from typing import Any, NamedTuple

import orjson

from loadgen.config.files import read_text
from loadgen.errors import BadInput
from loadgen.workload.catalogue import definition, scripted_call

MAX_FILE_CHARS = 32 << 20
_SCHEMA_KEYS = ("parameters", "inputSchema", "input_schema")
_NO_PARAMETERS = {"type": "object", "properties": {}}


class _Tool(NamedTuple):
    name: str
    definition: bytes


def _tool(entry: Any, where: str) -> _Tool:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadInput(f"{where} has no name. Give MCP, OpenAI or Anthropic tool definitions.")
    name = function["name"]
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key)), _NO_PARAMETERS)
    try:
        tool = _Tool(name, definition(name, function.get("description") or "", schema))
        scripted_call(tool.definition)
    except (TypeError, AttributeError, KeyError) as error:
        raise BadInput(f"{where} ({name}): its parameters are not a JSON schema of an object.") from error
    return tool


def read_tools(path: Path) -> tuple[bytes, ...]:
    """A JSON list of tools, or an object that holds one under `tools`, as MCP's tools/list returns it."""
    try:
        entries = orjson.loads(read_text(path, MAX_FILE_CHARS))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from error
    for wrapper in ("result", "tools"):
        if isinstance(entries, dict):
            entries = entries.get(wrapper, entries)
    if not isinstance(entries, list) or not entries:
        raise BadInput(f"{path} holds no tools. Give a JSON list of them, or the answer to MCP's tools/list.")
    definitions: dict[str, bytes] = {}
    for number, entry in enumerate(entries, 1):
        tool = _tool(entry, f"{path}: tool {number}")
        if tool.name in definitions:
            raise BadInput(f"{path}: two tools are named '{tool.name}'. Rename or remove one.")
        definitions[tool.name] = tool.definition
    return tuple(definitions.values())
