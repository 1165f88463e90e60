"""A user's text, however it was saved."""

import gzip

import pytest
from support.traces import (
    saved,
)

from loadgen.config.files import read_text
from loadgen.errors import BadInput

TEXT = "name: café \u2013 €5\nusers: 3\n"
LIMIT = 1 << 20


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_every_encoding_gives_the_same_text(tmp_path, encoding, compress):
    path = saved(tmp_path, compress(TEXT.replace("\n", "\r\n").encode(encoding)))
    assert read_text(path, LIMIT) == TEXT


@pytest.mark.parametrize(
    "text",
    ["", "a: →", "users: 3\n\x1a", "plain\n" * 20_000 + "日本語", "日本語" * 20_000, "# coding: cp1252\nname: café"],
    ids=["empty", "tiny", "ctrl-z", "ascii at first", "sample ends within a character", "wrong declaration"],
)
def test_utf8_is_never_taken_for_anything_else(tmp_path, text):
    assert read_text(saved(tmp_path, text), LIMIT) == text


def test_what_cannot_be_decoded_is_named(tmp_path):
    path = saved(tmp_path, b"plain\n" * 20_000 + b"\xff")
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        read_text(path, LIMIT)
