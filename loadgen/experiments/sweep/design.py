"""The design of a sweep: what its levels count, and which arms it has."""

import shlex
from dataclasses import dataclass

from loadgen.analysis.capacity.answer import LoadUnit
from loadgen.analysis.capacity.level import Affinity
from loadgen.config.layers import Layer, take_own
from loadgen.config.public import repeat_flags
from loadgen.config.settings import MAX_RATE, MAX_USERS, Settings, resolve
from loadgen.config.units import refuse_ambiguous_count
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.experiments.journal import stored_settings
from loadgen.experiments.sweep.options import SweepOptions, listed_loads
from loadgen.experiments.sweep.state import StoredSweepDesign


@dataclass(frozen=True)
class SweepDesign:
    settings: Settings
    options: SweepOptions

    @property
    def unit(self) -> LoadUnit:
        if self.options.by:
            return LoadUnit(self.options.by)
        return LoadUnit.RATE if self.settings.rate else LoadUnit.USERS

    @property
    def counts_users(self) -> bool:
        return self.unit is LoadUnit.USERS

    @property
    def arms(self) -> list[Affinity]:
        if self.options.vary:
            return [Affinity.ON, Affinity.OFF]
        return [Affinity.ON if self.settings.affinity else Affinity.OFF]

    @property
    def max_load(self) -> float:
        highest_allowed = MAX_USERS if self.counts_users else MAX_RATE
        return self.options.max_load or highest_allowed

    def in_unit(self, load: float) -> float:
        """Users are whole."""
        return int(load) if self.counts_users else load

    def settings_at(self, load: float) -> Settings:
        name = "users" if self.counts_users else "rate"
        return self.settings.model_copy(update={name: self.in_unit(load)})

    def command(self) -> str:
        return f"{self.settings.command('sweep')} {shlex.join(repeat_flags(self.options))}".strip()

    def stored(self) -> StoredSweepDesign:
        return StoredSweepDesign(settings=stored_settings(self.settings), unit=self.unit, arms=self.arms)


def _refuse_ambiguous_users(layer: Layer) -> None:
    """A level or the highest load may be a rate, for which `1.500` is plain enough. As users, it is not."""
    if layer.get("by") == LoadUnit.RATE or "rate" in layer:
        return
    for key in ("levels", "max_load"):
        try:
            for load in listed_loads(layer.get(key, [])):
                refuse_ambiguous_count(load)
        except ValueError as error:
            raise BadInput(f"{key}: {error}.") from None


def _check(design: SweepDesign) -> None:
    settings = design.settings
    levels = design.options.levels
    if not settings.slo:
        raise BadInput("A sweep needs an SLO to meet. Give one or more, such as --slo 'ttft.p95<2s'.")
    if settings.sessions:
        raise BadInput("Each level of a sweep is timed. Leave out --sessions.")
    if design.counts_users:
        if settings.rate or any(not load.is_integer() or load > MAX_USERS for load in levels):
            raise BadInput(
                f"Levels are whole numbers of users up to {MAX_USERS:,}. For sessions a second, give --by rate."
            )
    elif settings.users or not (settings.rate or levels):
        raise BadInput("--by rate needs --levels, or a --rate to start from, and no --users.")


def design_sweep(layer: Layer) -> SweepDesign:
    """From the flags and the config file together."""
    _refuse_ambiguous_users(layer)
    own, shared = take_own(layer, SweepOptions)
    options = validate(SweepOptions, own, "")
    design = SweepDesign(resolve(shared), options)
    _check(design)
    return design
