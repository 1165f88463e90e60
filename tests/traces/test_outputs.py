"""Output counts that cannot be true."""

import json

import pytest
from support.fitting import quick_fit
from support.traces import AZURE, FORMS, MOONCAKE, at, figures, jsonl, noted, saved, session_call

from loadgen.errors import BadInput

REPLY = json.dumps({"choices": [{"message": {"content": "word " * 400}}]})


RUN_CALL = {"session": 1, "agent": "main", "phase": "measure", "outcome": "ok", "start_s": 1, "due_s": 1}
RUN_CALL |= {"duration_s": 1, "prompt_tokens": 9, "output_tokens": 300, "planned_output_tokens": 300, "chunks": 300}


WEKA_CALL = {"t": 0, "in": 64, "out": 300, "hash_ids": [1]}


@pytest.mark.parametrize(
    ("sound", "change"),
    [
        (session_call(at(1), at(9)), {"completion_tokens": 0}),
        (session_call(at(1), at(9)), {"completion_tokens": 3, "response": REPLY}),
        (session_call(at(1), at(9)), {"completion_tokens": 1, "completionStartTime": at(2)}),
        (session_call(at(1), at(9)), {"completion_tokens": 78, "proxy_server_request": '{"max_tokens": 12}'}),
        (session_call(at(1), at(9)), {"completion_tokens": 900_000}),
        (RUN_CALL, {"output_tokens": 780}),
        (RUN_CALL, {"output_tokens": 1}),
        (FORMS[4] | {"output_tokens": 300}, {"output_tokens": 0}),
        (json.loads(MOONCAKE) | {"output_length": 300}, {"output_length": 9_999_999}),
        ({"requests": [WEKA_CALL]}, {"requests": [WEKA_CALL | {"out": 9_999_999}]}),
    ],
)
def test_case_51_impossible_counts_in_any_log(tmp_path, sound, change):
    shown = figures(saved(tmp_path, jsonl([sound, sound | change])))
    assert shown["calls"] == 2
    assert shown["output_tokens"]["mean"] == 300
    assert noted(shown["notes"], "1 of 2 calls are unknown")


def test_case_51_a_column_of_ones_is_noted_and_one_of_zeros_is_not_fitted(tmp_path):
    assert noted(figures(saved(tmp_path, MOONCAKE * 3))["notes"], "If those counts are placeholders")
    with pytest.raises(BadInput, match="no output lengths to fit"):
        quick_fit(saved(tmp_path, AZURE.replace(",10,", ",0,")))
