"""What a command runs on when it has no target: a twin, or a simulated fleet that it starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from loadgen.config.settings import Settings
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.process.children import Child

if TYPE_CHECKING:
    from loadgen.twin.file import Twin


def chosen_twin(settings: Settings) -> Twin:
    """That of --twin, with the changes of --sim."""
    from loadgen.sim.settings import ServedSettings
    from loadgen.twin.file import load_twin
    from loadgen.twin.settings import FleetSettings

    assert settings.twin
    if "preset" in settings.sim:
        raise BadInput("--sim preset does not go with --twin. Give the preset as the twin, as in --twin rtx4090.")
    for key in settings.sim:
        if key in ServedSettings.model_fields and key not in FleetSettings.model_fields:
            raise BadInput(
                f"--sim {key} changes how a fleet looks over HTTP, and a prediction sends nothing. "
                f"Serve the twin with `loadgen sim --twin {settings.twin} --set {key}=...`, and give that as --target."
            )
    return load_twin(settings.twin).changed(settings.sim)


def check_twin_routes_by_session(twin: Twin) -> None:
    """For --vary affinity, whose arms would otherwise be the same."""
    from loadgen.twin.settings import Routing

    fleet = twin.fleet
    if fleet.replicas == 1:
        raise BadInput("Affinity changes nothing on a twin of one replica. Give it more, as in --sim replicas=4.")
    if fleet.routing is not Routing.SESSION or not fleet.affinity:
        raise BadInput("This twin's gateway ignores the session header. Add --sim routing=session --sim affinity=on.")


@contextmanager
def simulated_fleet(changes: dict[str, Any]) -> Iterator[str]:
    """Gives its URL. `changes` are the values of --sim."""
    from loadgen.sim.settings import SimSettings  # a run on a real target need not wait for it

    sim_settings = validate(SimSettings, changes, "--sim")
    with Child("loadgen.sim.server") as fleet:
        fleet.tell(sim_settings.model_dump(mode="json"))
        yield f"http://127.0.0.1:{fleet.expect('port')}"


@contextmanager
def target_url(settings: Settings) -> Iterator[str]:
    """The target, or else a simulated fleet that runs until the block ends."""
    if settings.target:
        yield settings.target
    else:
        with simulated_fleet(settings.sim) as url:
            yield url
