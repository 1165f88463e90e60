"""Tool catalogues: MCP-style JSON schemas of a chosen size, and how a call arranges them."""

import re
from functools import cache
from random import Random
from typing import Any, NamedTuple

import orjson

from loadgen.workload.session import Catalogue, key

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
_NOUNS_PER_SERVICE = 5
_PROSE_SHARE = 0.25  # of a tool's tokens: at least this much is left for its description


class _Parameter(NamedTuple):
    name: str
    schema: dict[str, Any]
    description: str  # with a place for the tool's noun


_PARAMETERS = [
    _Parameter("query", {"type": "string"}, "Text that the {} must contain. Quotes match a whole phrase."),
    _Parameter(
        "limit", {"type": "integer", "minimum": 1, "maximum": 100}, "The most {} entries to return in one page."
    ),
    _Parameter("cursor", {"type": "string"}, "Where to go on from, as given by the last {} response."),
    _Parameter(
        "state", {"type": "string", "enum": ["open", "closed", "all"]}, "Only a {} in this state is considered."
    ),
    _Parameter("labels", {"type": "array", "items": {"type": "string"}}, "Labels that the {} carries. All must match."),
    _Parameter("owner", {"type": "string"}, "The account or team that owns the {}."),
    _Parameter("since", {"type": "string", "format": "date-time"}, "Ignore any {} last changed before this time."),
    _Parameter(
        "dry_run", {"type": "boolean", "default": False}, "Report what would happen to the {} and change nothing."
    ),
    _Parameter("sort", {"type": "string", "enum": ["created", "updated", "name"]}, "The order of the {} entries."),
    _Parameter(
        "range",
        {"type": "object", "properties": {"start": {"type": "integer"}, "end": {"type": "integer"}}},
        "The part of the {} to work on, counted from one.",
    ),
    _Parameter(
        "fields", {"type": "array", "items": {"type": "string"}}, "Which fields of the {} to include in the result."
    ),
    _Parameter("timeout", {"type": "number", "minimum": 0}, "Seconds to wait for the {} before giving up."),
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


def definition(name: str, description: str, schema: dict[str, Any]) -> bytes:
    """One tool as JSON, in the form of OpenAI's chat API."""
    function = {"name": name, "description": description, "parameters": schema}
    return orjson.dumps({"type": "function", "function": function})


def _synthetic_tool(number: int, tokens: float, rng: Random) -> bytes:
    """Names run through every verb, noun and service, and then through them again with a number."""
    rest, verb_index = divmod(number, len(_VERBS))
    rest, noun_index = divmod(rest, _NOUNS_PER_SERVICE)
    repeat, service_index = divmod(rest, len(_SERVICES))
    service = list(_SERVICES)[service_index]
    verb = _VERBS[verb_index]
    noun = _SERVICES[service][noun_index]
    name = f"{service}{repeat or ''}_{verb}_{noun}"
    description = f"{verb.capitalize()} a {noun}."
    properties = {"id": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    tokens_left = tokens - estimate_tokens(definition(name, description, schema))

    first_parameter = int(rng.random() * len(_PARAMETERS))
    while tokens_left > _PROSE_SHARE * tokens:
        repeat, offset = divmod(len(properties) - 1, len(_PARAMETERS))
        parameter = _PARAMETERS[(first_parameter + offset) % len(_PARAMETERS)]
        parameter_name = f"{parameter.name}_{repeat + 1}" if repeat else parameter.name
        parameter_schema = parameter.schema | {"description": parameter.description.format(noun)}
        parameter_tokens = estimate_tokens(orjson.dumps({parameter_name: parameter_schema})) - 1
        if parameter_tokens > tokens_left:
            break
        properties[parameter_name] = parameter_schema
        tokens_left -= parameter_tokens

    while tokens_left >= 1:
        advice = _ADVICE[int(rng.random() * len(_ADVICE))].format(noun)
        sentence = " ".join(advice.split()[: int(tokens_left)])
        description += f" {sentence}"
        tokens_left -= estimate_tokens(sentence.encode())
    return definition(name, description, schema)


def _synthetic_tools(catalogue: Catalogue, tokens_left: int) -> list[bytes]:
    """They vary in size by 30%, but for the last two, which take up the difference."""
    rng = Random(catalogue.key)
    tools = []
    for number in range(catalogue.size):
        tools_left = catalogue.size - number
        size_factor = 0.7 + 0.6 * rng.random() if tools_left > 2 else 1
        tool = _synthetic_tool(number, tokens_left / tools_left * size_factor, rng)
        tools.append(tool)
        tokens_left -= estimate_tokens(tool)
    return tools


def _own_tools(catalogue: Catalogue, tokens_left: int) -> list[bytes]:
    """A user's own are never edited. The last are left out."""
    tools: list[bytes] = []
    for tool in catalogue.own[: catalogue.size]:
        if tools and estimate_tokens(tool) > 2 * tokens_left:
            break
        tools.append(tool)
        tokens_left -= estimate_tokens(tool)
    return tools


@cache
def build(catalogue: Catalogue, tokens: int) -> tuple[bytes, ...]:
    """The definitions, about `tokens` in all by our estimate."""
    return tuple(_own_tools(catalogue, tokens) if catalogue.own else _synthetic_tools(catalogue, tokens))


def _filtered(tools: tuple[bytes, ...], shuffled: list[int], keep: float) -> list[int]:
    """The indexes of tools that, with the pinned ones, make up about the share `keep` of the bytes."""
    bytes_left = keep * sum(map(len, tools)) - sum(map(len, tools[:PINNED]))
    kept = []
    for index in shuffled:
        if len(tools[index]) <= 2 * bytes_left:
            kept.append(index)
            bytes_left -= len(tools[index])
    return sorted(kept)


def arrange(tools: tuple[bytes, ...], catalogue: Catalogue, variant: int) -> list[bytes]:
    """The tools as a gateway would pass them on for one call: in another order, or only some of them."""
    if catalogue.order == "stable":
        return list(tools)
    rng = Random(key(catalogue.key, variant))
    indexes = sorted(range(PINNED, len(tools)), key=lambda _: rng.random())
    if catalogue.order == "filtered":
        indexes = _filtered(tools, indexes, catalogue.keep)
    return [*tools[:PINNED], *(tools[index] for index in indexes)]


def salted(tool: bytes, salt: str) -> bytes:
    """The tool with the salt opening its name, for chat templates that put tools before the system prompt."""
    function = orjson.loads(tool)["function"]
    return definition(f"{salt}_{function['name']}"[:64], function["description"], function["parameters"])


def _example(schema: Any) -> Any:
    """A value that a JSON schema allows."""
    if not isinstance(schema, dict):
        return "main"
    if schema.get("enum"):
        return schema["enum"][0]
    json_type = schema.get("type")
    if isinstance(json_type, list) and json_type:
        json_type = json_type[0]
    match json_type:
        case "object":
            return {name: _example(schema.get("properties", {}).get(name)) for name in schema.get("required", [])}
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
        case "array":
            return []
    return "main"


def scripted_call(tool: bytes) -> dict[str, str]:
    """A call of the tool that gives each required argument, as the `function` of a request's tool call."""
    function = orjson.loads(tool)["function"]
    arguments = _example(function["parameters"] | {"type": "object"})
    return {"name": function["name"], "arguments": orjson.dumps(arguments).decode()}
