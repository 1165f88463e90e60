"""Mooncake's traces."""

from support.traces import figures, jsonl, saved


def test_ids_hold_within_a_file_and_a_line_may_be_cut_inside_a_character(tmp_path):
    row = {"timestamp": 1, "input_length": 512, "output_length": 1, "hash_ids": [0]}
    saved(tmp_path, jsonl([row]), "two/a.jsonl")
    saved(tmp_path, (jsonl([row]) + '{"text": "→').encode()[:-1], "two/b.jsonl")
    shown = figures(tmp_path / "two")
    assert shown["calls"] == 2
    assert shown["ideal_hit_rate"] == 0
    assert shown["skipped"] == {"a cut last line": 1}
