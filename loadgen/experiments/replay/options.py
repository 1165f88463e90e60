"""What `replay` takes beyond the settings of a run."""

from typing import Literal

from loadgen.config.declaration import Repeat, setting
from loadgen.config.fields import Label
from loadgen.config.validation import Strict


class ReplayOptions(Strict):
    speed: float = setting(
        1.0,
        "X",
        "Divides every time and pause. Default: 1.",
        ge=0.001,
        le=1_000_000,
        repeat=Repeat.ALWAYS,
        write=lambda speed: [f"{speed:g}"],
    )
    start: Label | None = setting(None, "TIME", "Into the trace, or a date.", key="from")
    to: Label | None = setting(None, "TIME", "Likewise.")
    too_long: Literal["scale", "cut", "skip"] = setting(
        "scale", "scale|cut|skip", "For calls beyond the window. Default: scale them all.", repeat=Repeat.ALWAYS
    )
