"""Scripted and recorded event streams."""

import http.client
import io
from types import SimpleNamespace

from loadgen.protocols import outcome
from loadgen.protocols.stream import Decoder
from support.mock import chunk


def decode(*pieces):
    decoder = Decoder()
    decoder.feed((ms / 1000, data) for ms, data in pieces)
    return decoder.finish(pieces[-1][0] / 1000)


def ending(tokens):
    return chunk({}, "stop") + chunk(usage={"prompt_tokens": 9, "completion_tokens": tokens}) + b"data: [DONE]\n\n"


def judged(reply, headers=None):
    return outcome.streamed(reply, headers or {})


def recorded(path):
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(path.read_bytes())))
    response.begin()
    return response.status, {name.lower(): value for name, value in response.getheaders()}, response.read()
