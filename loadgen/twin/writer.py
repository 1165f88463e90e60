"""Writing a twin file, with a comment on each line."""

import json
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from loadgen.errors import BadInput
from loadgen.store.folder import write_files
from loadgen.twin.file import COSTS, Twin
from loadgen.twin.settings import CostForm, FleetSettings

_COMMENT_COLUMN = 34
_WIDTH = 118
# Keys that a user may well want to change, so they are written even where they have their defaults.
_ALWAYS = {"replicas", "routing", "long_prefill_tokens", "offload_tokens", "cost_form", *COSTS} - {"experts_s"}
_OF_ONE_FORM = {
    "overlap": CostForm.OVERLAPPED,
    "pad_calls": CostForm.PADDED,
    "experts_s": CostForm.EXPERTS,
    "experts_share": CostForm.EXPERTS,
}


def _yaml(value: Any) -> str:
    """On one line. Text is always quoted, and as in JSON, so that no name can end its line or start a comment."""
    if isinstance(value, str):
        return json.dumps(value)
    return yaml.safe_dump([value], default_flow_style=True, width=1 << 20).strip()[1:-1]


def _section(name: str, comment: str) -> Iterator[str]:
    yield ""
    yield from textwrap.wrap(comment, _WIDTH, initial_indent="# ", subsequent_indent="# ")
    yield f"{name}:"


def _described(record: BaseModel, keys: list[str], notes: dict[str, str]) -> Iterator[str]:
    for key in keys:
        value = getattr(record, key)
        entry = f"  {key}: {value.value if hasattr(value, 'value') else _yaml(value)}"
        yield f"{entry:<{_COMMENT_COLUMN}}  # {type(record).model_fields[key].description}{notes.get(key, '')}"


def _fleet_keys(fleet: FleetSettings) -> list[str]:
    def is_shown(key: str) -> bool:
        if key in _OF_ONE_FORM:
            return _OF_ONE_FORM[key] is fleet.cost_form
        return key in _ALWAYS or key in fleet.model_fields_set

    return list(filter(is_shown, FleetSettings.model_fields))


def _lines(twin: Twin) -> Iterator[str]:
    yield "# A twin of a fleet. Predict any load on it with `loadgen run|replay|sweep|ab --twin THIS_FILE`."
    yield f"format_version: {twin.format_version}"
    yield f"name: {_yaml(twin.name)}"
    yield f"source: {_yaml(twin.source)}"
    yield f"simulated: {_yaml(twin.simulated)}"
    yield from _section("fleet", "Change a value here, or for one command with --sim KEY=VALUE. Times are in seconds.")
    yield from _described(twin.fleet, _fleet_keys(twin.fleet), dict.fromkeys(twin.assumed, " (see `assumed`)"))
    if twin.template:
        yield from _section("template", "The tokens that the chat template adds. No message can be shorter.")
        yield from _described(twin.template, list(twin.template.model_dump()), {})
    if twin.assumed:
        yield from _section("assumed", "What was not measured. If you correct a value above, delete its line here.")
        yield from (f"  {key}: {_yaml(why)}" for key, why in twin.assumed.items())
    if twin.uncertainty:
        yield from _section(
            "uncertainty", "Of each cost: 0.1 is about 10% either way. Predictions draw ranges from it."
        )
        yield from (f"  {cost}: {_yaml(spread)}" for cost, spread in twin.uncertainty.items())
    if twin.held_out:
        yield from _section("held_out", "How well it predicts what it was not fitted to.")
        yield from _described(twin.held_out, list(twin.held_out.model_dump(exclude_none=True)), {})
    yield from _section("measured", "The most that one replica was seen to do. A prediction beyond it says so.")
    if twin.measured:
        yield from _described(twin.measured, list(twin.measured.model_dump()), {})


def twin_text(twin: Twin) -> str:
    return "\n".join(_lines(twin)) + "\n"


def check_new_file(path: Path, flag: str = "--out") -> None:
    """Before any work, so that a measurement is not lost for want of a place."""
    if path.is_dir():
        raise BadInput(f"{flag} {path} is a folder. Name a file, such as fleet.yaml.")
    if path.exists():
        raise BadInput(f"{path} exists, and may hold your edits. Choose another {flag}.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{flag} {path}: cannot write in {nearest}. Choose another file.")


def write_twin(twin: Twin, path: Path) -> None:
    write_files(path.parent, {path.name: twin_text(twin).encode()}, "twin")
