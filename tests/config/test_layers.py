"""A config file under the flags."""

from pathlib import Path

import pytest
from support.flags import settings_of

from loadgen.config.layers import read_config
from loadgen.errors import BadInput
from loadgen.workload.library import load_profile


def test_case_56_flags_keep_a_config_files_keys_and_replace_a_distribution_whole():
    config = "extra_body: {k: {x: 0, y: 2}}\nset: {tools.count: 7, turns: {median: 2, mean: 3, max: 4}}"
    flags = ("--extra-body", "k.x=1", "--set", "tools={order: filtered}", "--set", "turns={p50: 5, p90: 9}")
    settings = settings_of(*flags, config=config)
    assert settings.extra_body == {"k": {"x": 1, "y": 2}}
    profile = load_profile("copilot", settings.set)
    assert profile.tools.count == 7
    assert profile.tools.order == "filtered"
    assert profile.model_dump(mode="json")["turns"] == {"p50": 5, "p90": 9}


def test_a_rate_replaces_a_config_files_users():
    settings = settings_of("--rate", 2, config="users: 5")
    assert settings.rate == 2
    assert settings.users is None


def test_an_empty_target_is_not_taken_for_the_simulator():
    with pytest.raises(BadInput, match="target has no value"):
        settings_of(config="target:\nusers: 2")


def test_paths_count_from_the_config_files_folder():
    Path("setup").mkdir()
    Path("setup/ca.pem").touch()
    Path("setup/c.yaml").write_text("workload: smoke\n--ca-file: ca.pem\nseed:")
    assert read_config(Path("setup/c.yaml")) == {"workload": "smoke", "ca_file": "setup/ca.pem"}
