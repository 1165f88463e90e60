import json
import math
from collections import Counter

import pytest
from support.command import lines

from loadgen.store.events import Event, EventWriter, Finished, Stopped, WindowPlanned, read_events
from loadgen.store.stop import INTERRUPTION, Stop, StopCause


def write_lines(folder, *events):
    (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


def test_events_are_read_as_they_were_written(tmp_path):
    writer = EventWriter(tmp_path)
    for event in (WindowPlanned(0, 1, 2, math.inf), Stopped(3, INTERRUPTION), Finished(4)):
        writer.write(event)
    writer.close()
    assert lines(tmp_path / "events.jsonl") == [
        {"event": "window", "at_s": 0, "load_s": 1, "start_s": 2, "end_s": None},
        {"event": "stopped", "at_s": 3, "reason": "it was interrupted", "cause": "harness", "ours": True},
        {"event": "finished", "at_s": 4},
    ]
    log = read_events(tmp_path, Counter())
    assert log.events == [WindowPlanned(0, 1, 2, None), Stopped(3, INTERRUPTION), Finished(4)]


@pytest.mark.parametrize(("ours", "cause"), [(True, StopCause.HARNESS), (False, StopCause.UNRECORDED)])
def test_release_0_1_said_only_whose_stop_it_was(tmp_path, ours, cause):
    write_lines(tmp_path, {"event": "stopped", "at_s": 1, "reason": "why", "ours": ours})
    assert read_events(tmp_path, Counter()).stopped.stop == Stop(cause, "why")


def test_a_short_line_is_damage_and_an_unknown_one_is_not(tmp_path):
    write_lines(tmp_path, {"event": "window", "at_s": 0}, {"event": "of a later release", "at_s": 1})
    damaged = Counter()
    assert read_events(tmp_path, damaged).events == [Event(1)]
    assert damaged == {"events.jsonl": 1}
