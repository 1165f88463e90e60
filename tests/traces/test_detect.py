"""Whole files, as people save them and as they get damaged."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.traces import (
    FORMS,
    SPEND,
    as_table,
    figures,
    jsonl,
    saved,
)

from loadgen.errors import BadInput
from loadgen.traces.source import read_trace

AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03.5000000,4808,10\n2023-11-16 18:17:05.0000000,110,27\n"
)


@pytest.mark.parametrize(
    "content",
    [
        AZURE.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(AZURE.encode("utf-8-sig")),
        AZURE.replace(",", ";").replace(".", ",").replace("4808", "4.808"),
        AZURE.replace(",", "\t").lower(),
        "My export\n,,\n" + AZURE.replace("\n", "\n\n,,\n").replace("ContextTokens", '"Context Tokens "'),
        AZURE.replace("2023-11-16", "16/11/2023").replace("4808", '"4,808"'),
        AZURE.replace("2023-11-16 18:17:03.5000000", "Nov 16 2023 7:17:03.5 PM +01:00"),
        AZURE.replace("2023-11-16 18:17:05.0000000", "1700158625000"),
        AZURE + "2023-11-16 18:17:0",
        AZURE + AZURE.splitlines()[0],
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert list(read_trace(saved(tmp_path, content)).recorded) == list(read_trace(saved(tmp_path, AZURE)).recorded)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AZURE.replace("2023-11-16", "01/02/2024"), "line 2: the date 01/02/2024 may give the day or the month"),
        (AZURE.replace("2023-11-16 18:17:05.0000000", "17:05.0"), "line 3: 'TIMESTAMP' has a time and no date"),
        (AZURE.replace("4808", "4,808"), "line 2: more values than the header"),
        (AZURE.partition("\n")[2], "needs its header row"),
        ('[{"startTime": "2026-01-01", "spend": 1.5, "users": {}}]', "summarize=false"),
        ("[" * 100_000 + '{"a": ' * 100_000, "too deep"),
    ],
    ids=range(6),
)
def test_what_is_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(BadInput, match=message):
        read_trace(saved(tmp_path, content))


SAMPLES = [AZURE, as_table(SPEND), jsonl(SPEND), json.dumps(SPEND, indent=1)]


KEYS = st.sampled_from(["usage", "t", "in", "id"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


def survives(path):
    try:
        return figures(path)["calls"] > 0
    except BadInput as error:
        return path.name in str(error) or "newer format" in str(error)


@given(st.sampled_from(SAMPLES), st.integers(0, 900), st.integers(0, 40), st.binary(max_size=6))
def test_damage_gives_figures_or_a_message(tmp_path_factory, sample, place, cut, noise):
    assert survives(
        saved(tmp_path_factory.mktemp("t"), sample.encode()[:place] + noise + sample.encode()[place + cut :])
    )


@pytest.mark.parametrize("form", FORMS)
@given(st.data())
def test_any_value_in_any_field_gives_figures_or_a_message(tmp_path_factory, form, data):
    changed = form | {data.draw(st.sampled_from(sorted(form))): data.draw(VALUES)}
    assert survives(saved(tmp_path_factory.mktemp("t"), jsonl([form, changed])))
