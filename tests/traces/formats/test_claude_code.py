"""Claude Code's session logs."""

import yaml
from support.fitting import quick_fit
from support.traces import at, figures, jsonl, noted, saved, steps

from loadgen.traces.source import read_trace
from loadgen.workload.inspection import Figure


def said(second, kind, message_id=None, prompt=0, **more):
    usage = {"input_tokens": 2, "cache_read_input_tokens": prompt - 2, "output_tokens": second}
    timestamp = f"2026-06-01T05:40:{second:02}Z"
    return {
        "type": kind,
        "sessionId": "s",
        "timestamp": timestamp,
        "message": {"id": message_id, "usage": usage},
    } | more


def test_claude_code_subagents_and_repeated_records(tmp_path):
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
    assert calls == [[(100, 2), (150, 10)], [(30, 4)], [(40, 6)]]
    assert session.agents[0].steps[1].joins == (
        "sub1",
        "sub2",
    )


def answer(number, count, stop_reason, content, **more):
    usage = {"input_tokens": 1000 + 700 * number, "output_tokens": count}
    message = {"id": f"m{number}", "stop_reason": stop_reason, "content": content, "usage": usage}
    return {"type": "assistant", "sessionId": "s", "timestamp": at(7.1 * number), "message": message} | more


WORDS = [{"type": "text", "text": "word " * 400}]


SUBAGENT = [answer(number, 1, None, WORDS, isSidechain=True, agentId="a") for number in range(2, 7)]


def test_case_51_placeholder_counts_set_no_length(tmp_path):
    path = saved(tmp_path, jsonl([answer(0, 450, "tool_use", WORDS), answer(1, 450, "end_turn", WORDS), *SUBAGENT]))
    fitted = quick_fit(path)
    assert yaml.safe_load(fitted.text)["output_tokens"] == 450
    assert noted(fitted.notes, "5 of 7 calls are unknown: they are placeholders")
    assert fitted.trace.shape.output_tokens.total == 900
    assert fitted.trace.shape.calls_with_unknown_output == 5
    assert [step.output_tokens for step in steps(path)] == [450, 450, 500, 500, 500, 500, 500]


def test_case_51_with_no_true_count_the_output_is_unknown(tmp_path):
    fitted = quick_fit(saved(tmp_path, jsonl(SUBAGENT)))
    assert fitted.trace.shape.output_tokens is None
    assert Figure.OUTPUT_TOKENS in fitted.trace.missing
    assert "# output_tokens is a guess" in fitted.text


def test_case_51_only_counts_that_the_reply_contradicts_are_doubted(tmp_path):
    tool_call = [{"type": "tool_use", "id": "t", "input": {"path": "a"}}]
    log = [
        answer(0, 1, "end_turn", [{"type": "text", "text": "OK"}]),
        answer(1, 480, None, WORDS),
        *(answer(2, count, stop, WORDS) for count, stop in ((1, None), (470, "end_turn"), (1, None))),
        *[answer(3, 460, "end_turn", WORDS)] * 5,
        answer(4, 3, None, tool_call),
        answer(5, 2, "end_turn", WORDS),
    ]
    shown = figures(saved(tmp_path, jsonl(log)))
    assert shown["output_tokens"]["total"] == 1 + 480 + 470 + 460
    assert shown["calls_with_unknown_output"] == 2
