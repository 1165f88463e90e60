"""Whether a model still calls its tools well."""

import pytest
from support.mock import chunk
from support.probing import scripted_prober, streamed
from support.streams import ending

from loadgen.preflight.tool_checks import check_tools
from loadgen.protocols.dialect import Dialect

FORCING = Dialect(["m"], ["max_tokens", "min_tokens"], {"ignore_eos": True}, tool_choice="none")


def tool_call(name, arguments):
    return {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("delta", "valid"),
    [
        (tool_call("read_file", '{"path": "a"}'), True),
        (tool_call("read_file", '{"path": '), False),
        (tool_call("read_file", '{"file": "a"}'), False),
        (tool_call("delete_file", '{"path": "a"}'), False),
        ({"content": "I cannot."}, False),
    ],
)
def test_an_unforced_reply_must_call_a_known_tool_with_its_arguments(delta, valid):
    def respond(body):
        assert not body.keys() & {"min_tokens", "ignore_eos", "tool_choice"}
        return streamed((10, chunk(delta)), (20, ending(5)))

    assert [check.valid for check in check_tools(scripted_prober(respond), FORCING, count=2)] == [valid, valid]
