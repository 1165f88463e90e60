"""A few unforced calls that need a tool, to see whether the model still calls tools and still stops."""

import math
import time
from dataclasses import replace
from itertools import cycle, islice

import orjson

from loadgen.preflight.prober import Prober
from loadgen.protocols.api import RequestFormat, Segment
from loadgen.protocols.dialect import Dialect
from loadgen.protocols.reply import Reply, ToolCall
from loadgen.store.metadata import ToolCheck

MAX_TOKENS = 512
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = {"read_file": "Read one file of the project.", "list_folder": "List the files in a folder of the project."}
_QUESTIONS = [
    "Read the file src/main.py.",
    "List the files in the folder docs.",
    "Show me what is in the file setup.cfg.",
    "Which files are in the folder tests?",
    "Open the file LICENSE.",
    "What does the folder scripts hold?",
]


def _is_valid(tool_call: ToolCall) -> bool:
    try:
        arguments = orjson.loads(tool_call.arguments)
    except orjson.JSONDecodeError:
        return False
    return tool_call.name in _TOOLS and isinstance(arguments, dict) and isinstance(arguments.get("path"), str)


def _calls_tools_well(reply: Reply) -> bool:
    return bool(reply.tool_calls) and all(map(_is_valid, reply.tool_calls.values()))


def _unforced(dialect: Dialect) -> Dialect:
    """The model may call a tool, and stop when it likes."""
    fields = {name: value for name, value in dialect.fields.items() if name != "ignore_eos"}
    upper_limit_only = dialect.length_fields[:1]
    return replace(dialect, length_fields=upper_limit_only, fields={"temperature": 0} | fields, tool_choice=None)


def _tools_field(request: RequestFormat) -> bytes:
    functions = [{"name": name, "description": about, "parameters": _PARAMETERS} for name, about in _TOOLS.items()]
    return request.tools_field([orjson.dumps({"type": "function", "function": function}) for function in functions])


def _worked_example(request: RequestFormat, system_message: bool) -> list[Segment]:
    system = b"You are a coding agent. You cannot see any file unless you call a tool."
    function = {"name": "read_file", "arguments": '{"path": "README.md"}'}
    return [
        *request.opening([system], system_message),
        b"Read the file README.md.",
        *request.tool_turn([], function, {"example00": [b"# Demo"]}),
    ]


def check_tools(prober: Prober, dialect: Dialect, count: int, within_s: float = math.inf) -> list[ToolCheck]:
    """Each of the `count` calls follows one worked example, as a call in a real session would."""
    request = prober.target.api.request
    dialect = _unforced(dialect)
    tools = _tools_field(request)
    example = _worked_example(request, dialect.system_message)
    deadline = time.monotonic() + within_s
    checks: list[ToolCheck] = []
    for question in islice(cycle(_QUESTIONS), count):
        if checks and time.monotonic() > deadline:
            break
        history = [*example, *request.user_turn([b"It has one heading, Demo."], [question.encode()])]
        probe = prober.send(request.body(dialect, 0, MAX_TOKENS, tools, history), MAX_TOKENS, with_tools=True)
        checks.append(
            ToolCheck(
                valid=probe.ok and _calls_tools_well(probe.reply),
                outcome=probe.call.outcome,
                finish_reason=probe.call.finish_reason,
                output_tokens=probe.call.output_tokens,
            )
        )
    return checks
