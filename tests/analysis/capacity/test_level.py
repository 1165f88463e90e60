"""Levels as levels.json stores them, which --resume reads back."""

import json

import pytest
from support.command import FIXTURES
from support.sweeps import level, read_levels

from loadgen.analysis.diagnosis.bottleneck import Resource
from loadgen.store.records import to_json


def test_the_levels_of_release_0_1_are_read_and_stored_again_unchanged():
    stored = json.loads((FIXTURES / "released" / "sweep" / "levels.json").read_text())["levels"]
    assert json.dumps(to_json(read_levels(stored))) == json.dumps(stored)


def test_a_level_reads_back_as_it_was_stored():
    levels = [level(8, "missed", limit=Resource.KV_CACHE, stalled_share=0.1), level(0.5, "met", duration_s=12)]
    stored = json.dumps(to_json(levels))
    assert read_levels(json.loads(stored)) == levels
    assert json.dumps(to_json(read_levels(json.loads(stored)))) == stored


def test_damaged_levels_are_refused():
    with pytest.raises(ValueError, match="verdict"):
        read_levels([{"load": 1}])
