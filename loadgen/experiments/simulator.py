"""The simulated fleet that a command starts when it has no target."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loadgen.config.settings import Settings
from loadgen.config.validation import validate
from loadgen.process.children import Child


@contextmanager
def simulated_fleet(changes: dict[str, Any]) -> Iterator[str]:
    """Gives its URL. `changes` are the values of --sim."""
    from loadgen.twin.settings import SimSettings  # a run on a real target need not wait for it

    sim_settings = validate(SimSettings, changes, "--sim")
    with Child("loadgen.sim.server") as fleet:
        fleet.tell(sim_settings.model_dump())
        yield f"http://127.0.0.1:{fleet.expect('port')}"


@contextmanager
def target_url(settings: Settings) -> Iterator[str]:
    """The target, or else a simulated fleet that runs until the block ends."""
    if settings.target:
        yield settings.target
    else:
        with simulated_fleet(settings.sim) as url:
            yield url
