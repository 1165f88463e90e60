"""Tool catalogues: MCP-style JSON schemas of a chosen size, or the user's own."""

import re
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import orjson

from loadgen.config.files import read_text
from loadgen.errors import BadInput
from loadgen.workload.session import Catalogue, key

MAX_FILE_CHARS = 32 << 20
PINNED = 2  # the first tool carries the salt and the second is the one that histories call: neither ever moves

_SERVICES = {
    "files": ["file", "folder", "patch", "symbol", "archive"],
    "git": ["commit", "branch", "tag", "review", "release"],
    "tracker": ["issue", "comment", "label", "sprint", "project"],
    "chat": ["message", "channel", "thread", "member", "reaction"],
    "monitor": ["alert", "dashboard", "trace", "metric", "incident"],
    "database": ["table", "query", "index", "migration", "backup"],
}
_VERBS = ["get", "list", "search", "create", "update", "delete", "export", "watch"]
_FIELDS: list[tuple[str, dict[str, Any], str]] = [
    ("query", {"type": "string"}, "Text that the {} must contain. Quotes match a whole phrase."),
    ("limit", {"type": "integer", "minimum": 1, "maximum": 100}, "The most {} entries to return in one page."),
    ("cursor", {"type": "string"}, "Where to go on from, as given by the last {} response."),
    ("state", {"type": "string", "enum": ["open", "closed", "all"]}, "Only a {} in this state is considered."),
    ("labels", {"type": "array", "items": {"type": "string"}}, "Labels that the {} carries. All must match."),
    ("owner", {"type": "string"}, "The account or team that owns the {}."),
    ("since", {"type": "string", "format": "date-time"}, "Ignore any {} last changed before this time."),
    ("dry_run", {"type": "boolean", "default": False}, "Report what would happen to the {} and change nothing."),
    ("sort", {"type": "string", "enum": ["created", "updated", "name"]}, "The order of the {} entries."),
    (
        "range",
        {"type": "object", "properties": {"start": {"type": "integer"}, "end": {"type": "integer"}}},
        "The part of the {} to work on, counted from one.",
    ),
    ("fields", {"type": "array", "items": {"type": "string"}}, "Which fields of the {} to include in the result."),
    ("timeout", {"type": "number", "minimum": 0}, "Seconds to wait for the {} before giving up."),
]
_ADVICE = [
    "Use this only when the user has named the {} or an earlier result has.",
    "Large results are cut short, so narrow the request before you ask for the {} again.",
    "The call fails if the account cannot see the {}, and the error says which right is missing.",
    "Prefer one call with several filters to many calls for a single {}.",
    "Times are in UTC, and each {} comes back with its id, its owner and a link.",
]
_TOKEN = re.compile(rb"[A-Za-z]{1,10}|\d|[^\sA-Za-z\d]{1,2}")


def estimate_tokens(tool: bytes) -> int:
    """A tokenizer-free count. The probe measures how the server's count relates to it."""
    return len(_TOKEN.findall(tool))


def _definition(name: str, description: str, schema: dict[str, Any]) -> bytes:
    function = {"name": name, "description": description, "parameters": schema}
    return orjson.dumps({"type": "function", "function": function})


def _tool(number: int, tokens: float, rng: Random) -> bytes:
    service = list(_SERVICES)[number // 40 % len(_SERVICES)]
    verb, noun = _VERBS[number % 8], _SERVICES[service][number // 8 % 5]
    name = f"{service}{number // 240 or ''}_{verb}_{noun}"
    description = f"{verb.capitalize()} a {noun}."
    properties = {"id": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    left, first = tokens - estimate_tokens(_definition(name, description, schema)), int(rng.random() * len(_FIELDS))
    while left > 0.25 * tokens:
        lap, place = divmod(len(properties) - 1, len(_FIELDS))
        field, shape, about = _FIELDS[(first + place) % len(_FIELDS)]
        field += f"_{lap + 1}" if lap else ""
        entry = shape | {"description": about.format(noun)}
        if (cost := estimate_tokens(orjson.dumps({field: entry})) - 1) > left:
            break
        properties[field], left = entry, left - cost
    while left >= 1:
        words = _ADVICE[int(rng.random() * len(_ADVICE))].format(noun).split()[: int(left)]
        description += " " + " ".join(words)
        left -= estimate_tokens(" ".join(words).encode())
    return _definition(name, description, schema)


@cache
def build(catalogue: Catalogue, tokens: int) -> tuple[bytes, ...]:
    """The definitions, about `tokens` in all by our estimate. A user's own are never edited: the last are left out."""
    tools: list[bytes] = []
    rng = Random(catalogue.key)
    for number in range(catalogue.size):
        if catalogue.own:
            tool = catalogue.own[number]
            if tools and estimate_tokens(tool) > 2 * tokens:
                break
        else:
            left = catalogue.size - number
            tool = _tool(number, tokens / left * (0.7 + 0.6 * rng.random() if left > 2 else 1), rng)
        tools.append(tool)
        tokens -= estimate_tokens(tool)
    return tuple(tools)


def arrange(tools: tuple[bytes, ...], catalogue: Catalogue, variant: int) -> list[bytes]:
    """The tools as a gateway would pass them on for one call: in another order, or only some of them."""
    if catalogue.order == "stable":
        return list(tools)
    rng = Random(key(catalogue.key, variant))
    places = sorted(range(PINNED, len(tools)), key=lambda _: rng.random())
    if catalogue.order == "filtered":
        room, kept = catalogue.keep * sum(map(len, tools)) - sum(map(len, tools[:PINNED])), []
        for place in places:
            if len(tools[place]) <= 2 * room:
                kept.append(place)
                room -= len(tools[place])
        places = sorted(kept)
    return [*tools[:PINNED], *(tools[place] for place in places)]


def salted(tool: bytes, salt: str) -> bytes:
    """The tool with the salt opening its name, for chat templates that put tools before the system prompt."""
    function = orjson.loads(tool)["function"]
    return _definition(f"{salt}_{function['name']}"[:64], function["description"], function["parameters"])


def _example(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return "main"
    if schema.get("enum"):
        return schema["enum"][0]
    kind = schema.get("type")
    kind = kind[0] if isinstance(kind, list) and kind else kind
    if kind == "object":
        return {name: _example(schema.get("properties", {}).get(name)) for name in schema.get("required", [])}
    examples = {"integer": schema.get("minimum", 1), "number": schema.get("minimum", 1), "boolean": True, "array": []}
    return examples.get(str(kind), "main")


def scripted_call(tool: bytes) -> dict[str, str]:
    """A call of the tool that gives each required argument."""
    function = orjson.loads(tool)["function"]
    arguments = _example(function["parameters"] | {"type": "object"})
    return {"name": function["name"], "arguments": orjson.dumps(arguments).decode()}


def _own_tool(entry: Any, where: str) -> tuple[str, bytes]:
    function = entry.get("function", entry) if isinstance(entry, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadInput(f"{where} has no name. Give MCP, OpenAI or Anthropic tool definitions.")
    schema = next((function[k] for k in ("parameters", "inputSchema", "input_schema") if function.get(k)), None)
    schema = schema or {"type": "object", "properties": {}}
    try:
        tool = _definition(function["name"], function.get("description") or "", schema)
        scripted_call(tool)
    except (TypeError, AttributeError, KeyError) as error:
        raise BadInput(f"{where} ({function['name']}): its parameters are not a JSON schema of an object.") from error
    return function["name"], tool


def read_tools(path: Path) -> tuple[bytes, ...]:
    """A JSON list of tools, or an object that holds one under `tools`, as MCP's tools/list returns it."""
    try:
        data = orjson.loads(read_text(path, MAX_FILE_CHARS))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from error
    for wrapper in ("result", "tools"):
        data = data.get(wrapper, data) if isinstance(data, dict) else data
    if not isinstance(data, list) or not data:
        raise BadInput(f"{path} holds no tools. Give a JSON list of them, or the answer to MCP's tools/list.")
    tools: dict[str, bytes] = {}
    for number, entry in enumerate(data, 1):
        name, tool = _own_tool(entry, f"{path}: tool {number}")
        if name in tools:
            raise BadInput(f"{path}: two tools are named '{name}'. Rename or remove one.")
        tools[name] = tool
    return tuple(tools.values())
