"""Copies of the folders that release 0.1 wrote."""

import json
import shutil
from pathlib import Path

from support.command import FIXTURES

RELEASED = FIXTURES / "released"


def released(name, to=None):
    return Path(shutil.copytree(RELEASED / name, to or name))


def read(path):
    return json.loads(Path(path).read_text())


def edit_json(path, change):
    """`change` alters the file's content in place."""
    content = read(path)
    change(content)
    Path(path).write_text(json.dumps(content))


def verdicts(comparison):
    """The whole verdict, and each metric's with the tolerance that it was judged by."""
    metrics = {name: (metric["verdict"], metric.get("tolerance")) for name, metric in comparison["metrics"].items()}
    return {"verdict": comparison["verdict"]} | metrics
