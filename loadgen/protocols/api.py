"""The record that describes one API: all that the rest of the program knows about it.

A request body is a list of byte segments, each serialised once and sent as it is, so that a call costs its new tokens
and not its whole context. Every part of a history therefore ends inside the text of its last message, and whatever
comes next closes that text.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loadgen.protocols.client_request import ClientRequest
from loadgen.protocols.dialect import Dialect
from loadgen.protocols.reply import Reply

Segment = bytes | memoryview
Text = Sequence[Segment]  # already escaped for a JSON string
Json = dict[str, Any]  # an object from the wire, which may hold anything
PARAGRAPH = rb"\n\n"  # within a JSON string


@dataclass(frozen=True, kw_only=True)
class RequestFormat:
    """How our requests are written. chat.py documents each function."""

    opening: Callable[[Text, bool], list[Segment]]
    user_turn: Callable[[Text, Text], list[Segment]]
    tool_turn: Callable[[Text, dict[str, str], dict[str, Text]], list[Segment]]
    tools_field: Callable[[Sequence[bytes]], bytes]
    body: Callable[[Dialect, int, int, bytes, Sequence[Segment]], list[Segment]]
    history_fields: tuple[str, ...]  # the fields that hold the prompt, which --extra-body may not set
    length_field: str  # limits the reply's tokens
    optional_fields: Mapping[str, object] = field(default_factory=dict)  # sent unless the server refuses them
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ResponseFormat:
    """How responses are read.

    Each function adds what it finds to the reply, and returns False if what it was given belongs to another API.
    It may raise AttributeError, KeyError or TypeError where that is malformed.
    """

    decode_event: Callable[[Reply, float, Json], bool]  # one event of a stream, with its time
    decode_whole: Callable[[Reply, Json], bool]  # an answer that was not streamed
    event_names: tuple[bytes, ...] = ()  # prefixes of the `event:` names whose data must be valid
    last_event_mark: bytes = b""  # found in the last event, where the stream does not end with [DONE]
    # For the decoder's shortcut, which needs events that differ from one another in their text alone.
    text_keys: tuple[bytes, ...] = ()  # the keys that hold that text
    text_event_name: bytes | None = None  # the `event:` name of those events, if they have one


@dataclass(frozen=True, kw_only=True)
class Api:
    name: str  # the value of --api
    title: str  # for --help
    path: str  # after /v1
    request: RequestFormat
    response: ResponseFormat
    read_request: Callable[[Json], ClientRequest]  # a real client's, for the mirror

    omits_zero_cached_tokens: bool = False  # its usage may leave cached tokens out when there are none
    least_output_limit: int = 0  # tokens; a gateway may raise a smaller limit to this
    reveals_hidden_tokens: bool = False  # a request can ask for a chunk for every token (see timing.py)
