import pytest
from support.released import RELEASED, released

from loadgen.errors import BadInput
from loadgen.store.run import load


def test_a_whole_folder_shows_no_damage():
    run = load(RELEASED / "run/calls.jsonl")
    assert len(run.calls) == 138
    assert run.calls["start_s"].is_monotonic_increasing
    assert not run.lost_chunks
    assert sum(len(arrivals.at_s) for arrivals in run.arrivals(run.calls, batch=50)) == run.calls["chunks"].sum()


@pytest.mark.parametrize("name", ["calls.jsonl", "chunks.bin", "events.jsonl", "samples.jsonl"])
def test_a_file_that_was_cut_loses_only_its_last_record(name):
    file = released("run") / name
    file.write_bytes(file.read_bytes()[:-4])
    assert +load(file.parent).damaged == {name: 1}


def test_a_file_that_was_cut_between_lines_is_noticed():
    file = released("run") / "calls.jsonl"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:100]))
    assert load(file.parent).inconsistency == "calls.jsonl lacks calls whose chunks are in chunks.bin"


def test_a_value_of_the_wrong_type_is_bad_input():
    file = released("run") / "calls.jsonl"
    file.write_text(file.read_text().replace('"turn":0', '"turn":"first"'))
    with pytest.raises(BadInput, match="holds a value of the wrong type"):
        load(file.parent)
