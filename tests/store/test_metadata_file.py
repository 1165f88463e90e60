from dataclasses import replace
from pathlib import Path

import pytest
from support.released import RELEASED, edit_json, read, released

from loadgen.errors import BadInput
from loadgen.store.metadata import ServerInfo, build_metadata
from loadgen.store.metadata_file import create_run_folder, read_metadata
from loadgen.store.records import to_json


@pytest.mark.parametrize("name", ["run", "mirror/shadow", "ab/a/01"])
def test_a_released_file_is_stored_again_with_every_value(name):
    create_run_folder(Path("again"), read_metadata(RELEASED / name))
    again = read(Path("again/run.json"))
    del again["job"]["dialect"]["system_message"]  # added since
    assert again == read(RELEASED / name / "run.json")


def test_the_stored_job_hides_the_secrets_of_the_extra_body():
    run = read_metadata(RELEASED / "run")
    job = replace(run.job, dialect=replace(run.job.dialect, fields={"api_key": "secret", "top_k": 1}))
    settings = run.settings.stored | {"extra_body": {"api_key": "[hidden]"}}
    server = ServerInfo("http://fleet.test")
    metadata = build_metadata(command="loadgen run", public_settings=settings, job=job, server=server, simulated=False)
    assert to_json(metadata)["job"]["dialect"]["fields"] == {"api_key": "[hidden]", "top_k": 1}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored.pop("command"), "it has no `command`"),
        (lambda stored: stored["server"].pop("litellm"), "it has no `server.litellm`"),
        (lambda stored: stored["job"].pop("seed"), "was not written by loadgen"),
        (lambda stored: stored.update(format_version=2), "newer than this loadgen"),
    ],
)
def test_damage_is_named(damage, message):
    path = released("run")
    edit_json(path / "run.json", damage)
    with pytest.raises(BadInput, match=message):
        read_metadata(path)


def test_damage_in_a_part_that_no_figure_needs_does_not_close_the_folder():
    path = released("run")
    edit_json(
        path / "run.json", lambda stored: stored.update(hardware=1, tool_checks="no", mirror={"side": "a"}, new=1)
    )
    assert read_metadata(path).mirror_is_damaged
