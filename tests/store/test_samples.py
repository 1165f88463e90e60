from collections import Counter

from support.command import lines
from support.released import RELEASED

from loadgen.store.samples import ComponentInfo, read_samples


def test_released_samples_are_stored_again_as_they_were():
    telemetry = read_samples(RELEASED / "run", Counter())
    assert [sample.stored_form() for sample in telemetry.lines] == lines(RELEASED / "run/samples.jsonl")


def test_a_null_and_an_unknown_key_are_kept_in_the_info():
    stored = {"name": None, "driver": "1", "index": "0", "of_a_later_release": 2}
    assert list(ComponentInfo.from_dict(stored).stored_form().items()) == list(stored.items())


def test_later_info_replaces_only_what_it_gives():
    updated = ComponentInfo(started=1, pod="a").updated(ComponentInfo(started=2))
    assert updated == ComponentInfo(started=2, pod="a")
