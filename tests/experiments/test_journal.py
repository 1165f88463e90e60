"""An experiment's stored state."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.flags import design_of

from loadgen.errors import BadInput
from loadgen.experiments.ab.state import AbState, Arm, TrialId
from loadgen.experiments.journal import Journal
from loadgen.workload.scaling import PromptScaling, Template

FILE = Path("out/experiment.json")


def journal(*flags, resume=False):
    return Journal(AbState(design=design_of(*flags).stored()), "out", "label", resume)


@pytest.fixture
def stored():
    first = journal()
    scaling = PromptScaling(0.5, 4096, Template({"": 1.25}, base_tokens=7))
    with first.running():
        first.save(replace(first.state, fit=scaling, done=[TrialId(0, Arm.A)]))
    return first.state


def test_the_state_comes_back_as_it_was_saved(stored):
    state = journal(resume=True).state
    assert state == stored
    assert state.done[0].arm is Arm.A


def test_the_number_of_workers_may_change_but_no_other_setting(stored):
    with pytest.raises(BadInput, match="settings are not those"):
        journal("--seed", 1, resume=True)
    assert journal("--workers", 2, resume=True).state == stored


@pytest.mark.parametrize("damage", [{"done": [[0, "c"]]}, {"done": None}, {"fit": {"scale": "half"}}])
def test_a_damaged_state_is_refused(stored, damage):
    FILE.write_text(json.dumps(json.loads(FILE.read_text()) | damage))
    with pytest.raises(BadInput, match="holds no experiment"):
        journal(resume=True)


def test_bad_input_before_the_first_record_leaves_no_folder():
    with pytest.raises(BadInput), journal().running():
        raise BadInput("The target does not answer.")
    assert not Path("out").exists()
