"""Choosing the folder for a command's results."""

import time
from pathlib import Path

from loadgen.process import faults
from loadgen.store import folder

_MAX_LABEL_CHARS = 60


def _unused_folder(label: str) -> Path:
    safe_label = "".join(char if char.isalnum() else "-" for char in Path(label).stem)
    name = time.strftime("%Y%m%d-%H%M%S-") + safe_label[:_MAX_LABEL_CHARS]
    path = Path("results", name)
    number = 1
    while path.exists():
        number += 1
        path = Path("results", f"{name}-{number}")
    return path


def output_folder(out: str | None, label: str) -> Path:
    """`--out`, or else a name under results/. It is checked, but not made."""
    path = Path(out).expanduser() if out else _unused_folder(label)
    folder.check_free(path)
    faults.note_records(path)
    return path
