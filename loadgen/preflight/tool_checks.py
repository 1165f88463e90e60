"""A few unforced calls that need a tool, to see whether the model still calls tools and still stops."""

from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import orjson

from loadgen.preflight.prober import Prober
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.protocols.reply import Reply

MAX_TOKENS = 512
_PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = {"read_file": "Read one file of the project.", "list_folder": "List the files in a folder of the project."}
_REQUESTS = [
    "Read the file src/main.py.",
    "List the files in the folder docs.",
    "Show me what is in the file setup.cfg.",
    "Which files are in the folder tests?",
    "Open the file LICENSE.",
    "What does the folder scripts hold?",
]


def _valid(reply: Reply) -> bool:
    try:
        calls = [(c.name, orjson.loads(c.arguments)) for c in reply.tool_calls.values()]
    except orjson.JSONDecodeError:
        return False
    return bool(calls) and all(n in _TOOLS and isinstance(a, dict) and isinstance(a.get("path"), str) for n, a in calls)


def check_tools(prober: Prober, dialect: Dialect, count: int) -> list[dict[str, Any]]:
    """Each follows one worked example, as a call in a real session would."""
    api = APIS[dialect.api].request
    fields = {"temperature": 0} | {name: value for name, value in dialect.fields.items() if name != "ignore_eos"}
    free = replace(dialect, length_fields=dialect.length_fields[:1], fields=fields, tool_choice=None)
    functions = [{"name": name, "description": about, "parameters": _PATH} for name, about in _TOOLS.items()]
    tools = api.tools_field([orjson.dumps({"type": "function", "function": function}) for function in functions])
    example = [
        *api.opening(
            [b"You are a coding agent. You cannot see any file unless you call a tool."], dialect.system_message
        ),
        b"Read the file README.md.",
        *api.tool_turn([], {"name": "read_file", "arguments": '{"path": "README.md"}'}, {"example00": [b"# Demo"]}),
    ]
    results = []
    for request in islice(cycle(_REQUESTS), count):
        messages = [*example, *api.user_turn([b"It has one heading, Demo."], [request.encode()])]
        call = prober.send(api.body(free, 0, MAX_TOKENS, tools, messages), MAX_TOKENS, with_tools=True)
        ending = {name: getattr(call, name) for name in ("outcome", "finish_reason", "output_tokens")}
        results.append({"valid": call.outcome == "ok" and _valid(prober.sent[-1][1])} | ending)
    return results
