"""Twin files as people edit and save them."""

import gzip
from pathlib import Path

import pytest
from support.command import FIXTURES

from loadgen.errors import BadInput
from loadgen.twin.file import load_twin, preset_names
from loadgen.twin.writer import twin_text

H100 = load_twin("h100")
TEXT = twin_text(H100)


def load_text(text):
    Path("fleet.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_twin("fleet.yaml")


@pytest.mark.parametrize("name", preset_names())
def test_a_written_twin_reads_back_the_same(name):
    twin = load_twin(name)
    assert load_text(twin_text(twin)).model_dump() == twin.model_dump()


def test_every_line_of_a_section_can_be_deleted():
    text = twin_text(H100.model_copy(update={"assumed": {"kv_tokens": "guessed"}, "uncertainty": {"step_s": 0.125}}))
    twin = load_text(text.replace('  kv_tokens: "guessed"\n', "").replace("  step_s: 0.125\n", ""))
    assert (twin.assumed, twin.uncertainty) == ({}, {})


def test_names_stay_text():
    name = 'no\n# "a": [1] \U0001f600 \u2028'
    twin = H100.changed({"model": name}).model_copy(update={"name": "1.10", "assumed": {"kv_tokens": name}})
    assert load_text(twin_text(twin)).model_dump() == twin.model_dump()


@pytest.mark.parametrize(
    "saved",
    [TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.encode("utf-16"), gzip.compress(TEXT.encode())],
    ids=["from Notepad", "from PowerShell", "compressed"],
)
def test_it_opens_however_it_was_saved(saved):
    assert load_text(saved).model_dump() == H100.model_dump()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TEXT.replace("format_version: 1", "format_version: 2\nwheels: 4"), "format version 2, which is newer"),
        (TEXT.replace("format_version: 1", "format_version: one"), "format_version should be 1"),
        ("users: 8\n", "not a twin file"),
        ("", "it is empty"),
        (TEXT[: TEXT.index("  cost_form")], "cut short"),
        (TEXT[: TEXT.index("  batch:")], "measured.batch"),
        (TEXT.replace("  kv_tokens: 4", "  kv_token: 4"), "Did you mean 'kv_tokens'"),
        (TEXT.replace("  step_s: 0.00", "  step_s: -0.00", 1), "fleet.step_s: should be greater than 0"),
        (TEXT.replace("  step_s: 0.00", "  # step_s: 0.00", 1), "fleet.step_s"),
        (TEXT.replace("routing: session", "routing: sticky"), "fleet.routing: should be 'random'"),
        (TEXT.replace("  idle_w: 1", "  # idle_w: 1"), "give all of idle_w"),
        (TEXT.replace("uncertainty:\n", "uncertainty:\n  kv_tokens: 0.1\n"), "'kv_tokens' is not a cost"),
        (TEXT.replace("  replicas: 1", "\treplicas: 1"), "Indent with spaces"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_damaged_file_gets_its_cause(text, cause):
    with pytest.raises(BadInput, match=r"fleet\.yaml") as refusal:
        load_text(text)
    assert cause in str(refusal.value)


def test_a_setting_that_the_user_gives_is_no_longer_assumed_or_uncertain():
    changed = H100.changed({"kv_tokens": "200k", "step_s": 0.01})
    assert changed.fleet.kv_tokens == 200_000
    assert H100.assumed.keys() - changed.assumed.keys() == {"kv_tokens"}
    assert H100.uncertainty.keys() - changed.uncertainty.keys() == {"step_s"}


def test_a_file_of_format_1_opens_whole():
    twin = load_twin(str(FIXTURES / "twin-format-1.yaml"))
    assert (twin.fleet.model, twin.fleet.block_tokens, twin.fleet.max_running) == ("smol", 32, 8)
    assert twin.uncertainty
    assert twin.held_out.samples
