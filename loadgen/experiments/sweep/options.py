"""What `sweep` takes beyond the settings of a run."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveFloat

from loadgen.config.declaration import setting
from loadgen.config.validation import Seconds, Strict


def listed_loads(value: Any) -> list[Any]:
    """A flag separates them with commas, and a config file may give a list."""
    return value if isinstance(value, list) else str(value).split(",")


def _write_levels(levels: list[float]) -> list[str]:
    return [",".join(f"{load:g}" for load in levels)]


def _write_with_decimals(value: float) -> list[str]:
    return [str(value)]


class SweepOptions(Strict):
    levels: Annotated[list[PositiveFloat], BeforeValidator(listed_loads)] = setting(
        [], "N,N,...", "Run these loads, in place of a search from --users or --rate.", write=_write_levels
    )
    by: Literal["users", "rate"] | None = setting(
        None, "users|rate", "What the levels count. Default: users, unless --rate is given."
    )
    max_levels: int = setting(10, "N", "Of the search, its repeat included. Default: 10.", ge=1, le=100, help_rank=20)
    max_load: PositiveFloat | None = setting(None, "N", "Never go above this load.", write=_write_with_decimals)
    max_duration: Seconds | None = setting(
        None, "TIME", "How far a level may be lengthened. Default: 4 times --duration.", write=_write_with_decimals
    )
    vary: Literal["affinity"] | None = setting(
        None, "affinity", "Find the capacity with affinity and without.", help_rank=10
    )
    gpus: int | None = setting(None, "N", "In the fleet, for people per GPU. Default: those that --gpu samples.", ge=1)
