"""Scripted and recorded event streams. A scripted piece is its time in milliseconds, and its bytes."""

import http.client
import io
import json
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from loadgen.protocols.apis import DEFAULT_API
from loadgen.protocols.classify import classify_reply
from loadgen.protocols.stream import Decoder
from support.command import FIXTURES
from support.mock import chunk

ROLE = chunk({"role": "assistant", "content": ""})


def decode(*pieces, api=DEFAULT_API):
    decoder = Decoder(api)
    decoder.feed((ms / 1000, data) for ms, data in pieces)
    return decoder.finish(pieces[-1][0] / 1000)


def text(*times_ms, words=1):
    """A chat chunk at each time."""
    return [(ms, chunk({"content": " said" * words})) for ms in times_ms]


def ending(tokens, **usage):
    """The last events of a chat stream."""
    usage = {"prompt_tokens": 9, "completion_tokens": tokens} | usage
    return chunk({}, "stop") + chunk(usage=usage) + b"data: [DONE]\n\n"


def typed_event(kind, named=True, **fields):
    """An event of Messages or Responses."""
    name = f"event: {kind}\n" if named else ""
    return f"{name}data: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n".encode()


def outcome_of(reply, headers=None):
    return classify_reply(reply, headers or {}).outcome


class Recording(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def recorded(path):
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(path.read_bytes())))
    response.begin()
    headers = {name.lower(): value for name, value in response.getheaders()}
    return Recording(response.status, headers, response.read())


def for_each_recording(*patterns):
    """Gives a test the `path` of each response, recorded from a real server, whose name matches."""
    paths = sorted(path for pattern in patterns for path in (FIXTURES / "captures").glob(f"*/{pattern}.response.http"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")
