"""Reading every format, clean and as people save it."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import loadgen, public_trace, run
from support.traces import FORMS, SPEND, as_table, figures, jsonl, saved, spend

from loadgen.errors import BadInput
from loadgen.protocols.chat import Dialect
from loadgen.protocols.prompt import Conversation, Voice
from loadgen.traces import packing, records, table
from loadgen.traces.source import read_trace
from loadgen.workload.scaling import Template
from loadgen.workload.shape import inspected


@pytest.mark.parametrize(
    ("name", "counts", "rates"),
    [
        ("mooncake", (12_031, None, 144_793_823, 4_122_048), {"ideal_hit_rate": 0.373380}),
        ("bailian", (37, 37, 47_406, 12_765), {"ideal_hit_rate": 0.165380}),
        ("azure", (8_819, None, 18_059_974, 245_896), {"ideal_hit_rate": None}),
        ("burstgpt", (30, None, 17_722, 10_280), {"ideal_hit_rate": None, "calls_without_output": 1}),
        ("claude_code", (10, 1, 418_193, 9_423), {"observed_hit_rate": 0.942311}),
        ("litellm", (1, 1, 10, 20), {"ideal_hit_rate": None}),
    ],
)
def test_public_traces_give_their_reference_figures(name, counts, rates):
    found = json.loads(loadgen("inspect", public_trace(name), "--json").stdout)
    assert (
        found["calls"],
        found["sessions"],
        found["prompt_tokens"]["total"],
        found["output_tokens"]["total"],
    ) == counts
    assert {rate: found[rate] for rate in rates} == pytest.approx(rates, abs=1e-6)
    assert all(rate in found["missing"] for rate, value in rates.items() if value is None)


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


@pytest.mark.parametrize(
    "content",
    [
        as_table(SPEND),
        as_table(SPEND[::-1], delimiter=";"),
        jsonl(SPEND).replace("\\", "\\\\"),
        json.dumps([row | {"metadata": json.loads(row["metadata"])} for row in SPEND], indent=1),
        json.dumps(SPEND).replace("01 09", "01T09"),
        jsonl([{"data": SPEND[:4], "page": 1}, {"data": SPEND[4:], "page": 2}]),
    ],
    ids=["csv", "newest first", "copy as text", "array", "one line", "pages"],
)
def test_spend_logs_in_every_export(tmp_path, content, monkeypatch):
    monkeypatch.setattr(records, "_READ_CHARS", 400)
    workload = read_trace(path := saved(tmp_path, content))
    prompts = [[step.prompt_tokens for step in agent.steps] for agent in workload.recorded[0].agents]
    assert prompts[0] == [5000, 5600, 1200] and sorted(prompts[1:]) == [[700, 800], [900]]
    assert (len(workload.recorded), workload.trace.sharing, sum(workload.skipped.values())) == (2, "inferred", 3)
    found = figures(path, without_tag="loadgen")
    assert (found["calls"], found["ideal_hit_rate"], found["observed_hit_rate"]) == (6, 5700 / 14200, 5700 / 14200)


def test_a_fresh_uuid_on_every_row_is_no_session(tmp_path):
    rows = [spend(n, f"0000000{n}-aaaa-4aaa-8aaa-aaaaaaaaaaaa", n, 0.5, 100 * n) for n in (1, 2, 3)]
    found = figures(saved(tmp_path, jsonl(rows)))
    assert (found["sessions"], found["ideal_hit_rate"], len(found["notes"])) == (None, None, 1)


def test_claude_code_subagents_and_repeated_records(tmp_path):
    def said(second, kind, identity=None, prompt=0, **more):
        message = {
            "id": identity,
            "usage": {"input_tokens": 2, "cache_read_input_tokens": prompt - 2, "output_tokens": second},
        }
        return {
            "type": kind,
            "sessionId": "s",
            "timestamp": f"2026-06-01T05:40:{second:02}Z",
            "message": message,
        } | more

    main = [
        said(0, "user"),
        said(1, "assistant", "m1", 100),
        said(2, "assistant", "m1", 100),
        said(9, "user"),
        said(10, "assistant", "m2", 150),
    ]
    side = [
        said(3, "user", isSidechain=True, uuid="u"),
        said(4, "assistant", "m3", 30, isSidechain=True, uuid="v", parentUuid="u"),
    ]
    saved(tmp_path, jsonl([{"type": "summary", "leafUuid": "x"}, *main[:3], *side, *main[3:]]), "logs/s.jsonl")
    saved(tmp_path, jsonl(main[:3]), "logs/t-resumed.jsonl")
    saved(tmp_path, jsonl([said(5, "user"), said(6, "assistant", "m4", 40)]), "logs/s/subagents/agent-1.jsonl")
    saved(tmp_path, '{"agentType": "x"}', "logs/s/subagents/agent-1.meta.json")
    (session,) = read_trace(tmp_path / "logs").recorded
    calls = [[(step.prompt_tokens, step.output_tokens) for step in agent.steps] for agent in session.agents]
    assert calls == [[(100, 2), (150, 10)], [(30, 4)], [(40, 6)]] and session.agents[0].steps[1].joins == (
        "sub1",
        "sub2",
    )


def test_a_bailian_session_is_a_chain_of_parents_in_any_order(tmp_path):
    def row(chat, parent):
        return {
            "chat_id": chat,
            "parent_chat_id": parent,
            "timestamp": chat,
            "input_length": 16,
            "output_length": 1,
            "hash_ids": [chat],
        }

    workload = read_trace(saved(tmp_path, jsonl([row(4, 2), row(1, -1), row(2, 1), row(5, 0), row(6, 5), row(7, -1)])))
    assert [len(session.steps) for session in workload.recorded] == [3, 2, 1]


@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.lists(st.sampled_from([1, 7, 4294967303]), min_size=1, max_size=4)),
        min_size=1,
        max_size=8,
    )
)
def test_text_and_hit_rate_follow_block_ids_across_the_trace(tmp_path_factory, calls):
    table._BLOCKS_AT_ONCE, usual = 3, table._BLOCKS_AT_ONCE
    rows = [{"timestamp": at, "input_length": 512 * len(ids), "output_length": 1, "hash_ids": ids} for at, ids in calls]
    workload, table._BLOCKS_AT_ONCE = read_trace(saved(tmp_path_factory.mktemp("t"), jsonl(rows))), usual
    ordered, voice = [ids for _, ids in sorted(calls, key=lambda call: call[0])], Voice("s", Dialect(["m"]), Template())
    sessions = packing.Packed([packing.pack(session) for session in workload.recorded])
    bodies = [json.loads(b"".join(Conversation(voice, n, s.agents[0], 9).body(0))) for n, s in enumerate(sessions)]
    texts = [" ".join(message["content"] for message in body["messages"]).split() for body in bodies]

    def common(a, b):
        return next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))

    for n, ids in enumerate(ordered):
        assert [common(texts[n], text) // 512 for text in texts[:n]] == [common(ids, other) for other in ordered[:n]]
    hits = sum(max((common(ids, other) for other in ordered[:n]), default=0) for n, ids in enumerate(ordered))
    assert inspected(workload, 0, len(calls))["ideal_hit_rate"] == pytest.approx(hits / sum(map(len, ordered)))


SAMPLES = [AZURE, as_table(SPEND), jsonl(SPEND), json.dumps(SPEND, indent=1)]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["usage", "t", "in", "id"]), inner),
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


def test_a_run_folder_reads_back_as_the_sessions_that_it_sent(tmp_path):
    result = run(
        "smoke",
        "--sessions",
        6,
        "--sim",
        "replicas=1",
        "--sim",
        "block_tokens=1",
        "--users",
        1,
        "--sim",
        "cost_scale=0.1",
        "--max-idle",
        0,
    )
    found, replies = figures(result.folder), sum(call["shared_reply_tokens"] for call in result.calls)
    total = sum(call["prompt_tokens"] for call in result.calls)
    assert (found["sessions"], found["calls"], found["prompt_tokens"]["total"]) == (6, len(result.calls), total)
    assert found["ideal_hit_rate"] == pytest.approx(
        result.summary["cache"]["ideal_hit_rate"] - replies / total, abs=0.01
    )


def test_ids_hold_within_a_file_and_a_line_may_be_cut_inside_a_character(tmp_path):
    row = {"timestamp": 1, "input_length": 512, "output_length": 1, "hash_ids": [0]}
    saved(tmp_path, jsonl([row]), "two/a.jsonl")
    saved(tmp_path, (jsonl([row]) + '{"text": "→').encode()[:-1], "two/b.jsonl")
    found = figures(tmp_path / "two")
    assert (found["calls"], found["ideal_hit_rate"], found["skipped"]) == (2, 0, {"a cut last line": 1})
