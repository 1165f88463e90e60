"""Bailian's traces."""

from support.traces import jsonl, saved

from loadgen.traces.source import read_trace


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
