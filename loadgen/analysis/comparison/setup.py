"""How each arm was set up, as far as its runs show, and what differed between the two."""

from collections.abc import Iterator

from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.trial import Pair, Trial
from loadgen.analysis.gpu.roles import GpuRole
from loadgen.servers.registry import DEFAULT_GATEWAY
from loadgen.store.records import known

ENGINE_VERSION = "engine version"
MODEL = "model"

Setup = dict[str, set[str]]  # by the name to show, every value that was seen


def _of_the_run(trial: Trial, serving_gpus: int) -> dict[str, object]:
    """A value is None where it is not known."""
    metadata = trial.metadata
    settings = metadata.settings
    summary = trial.summary
    return {
        "target": metadata.server.url if settings.target else None,  # the embedded simulator's port means nothing
        "twin": metadata.prediction.twin if metadata.prediction else None,
        "proxy": settings.proxy,
        MODEL: ", ".join(summary.models),
        ENGINE_VERSION: metadata.server.version,
        "engine fingerprint": metadata.server.fingerprint,
        f"{DEFAULT_GATEWAY.title} version": metadata.server.gateway_version,
        "loadgen version": metadata.versions.loadgen,
        "affinity": "on" if summary.load.affinity else "off",
        "engines": len(summary.engines) or None,
        "GPUs": serving_gpus or None,
        "stream interval": summary.traits.stream_interval,
        "speculation": "on" if summary.traits.speculation else None,
        "asked for hidden tokens": summary.traits.hidden_tokens.asked_for,
        "length controls": ", ".join(metadata.job.dialect.length_fields),
        "duration": settings.duration,
        "warmup": settings.warmup,
        "tool_choice": settings.tool_choice,
        "gateway_features": settings.gateway_features,
        **{f"sim.{name}": value for name, value in settings.sim.items()},
        **{f"extra_body.{name}": value for name, value in settings.extra_body.items()},
    }


def _named_values(trial: Trial) -> Iterator[tuple[str, object]]:
    """A name comes once for each GPU or engine. Theirs keep their place in the order even where the value is None."""
    gpus = [gpu for gpu in trial.summary.gpus if gpu.role == GpuRole.SERVING]
    for name, value in _of_the_run(trial, len(gpus)).items():
        if value is not None:
            yield name, value
    for gpu in gpus:
        yield "GPU", gpu.info.name or None
        yield "driver", gpu.info.driver or None
        yield "power limit, W", known(gpu.gauge("power_limit_w").max) or None
    for engine in trial.summary.engines:
        for name, value in (engine.info.settings or {}).items():
            yield f"engine.{name}", value


def setup_of(trials: list[Trial]) -> Setup:
    setup: Setup = {}
    for trial in trials:
        for name, value in _named_values(trial):
            values = setup.setdefault(name, set())
            if value is not None:
                values.add(str(value))
    return setup


def _listed(setup: Setup, name: str) -> str | None:
    return ", ".join(sorted(setup.get(name, ()))) or None


def setup_differences(pairs: list[Pair]) -> dict[str, BothArms[str | None]]:
    setups = by_arm(pairs).map(setup_of)
    differences = {}
    for name in setups.base | setups.new:
        values = BothArms(_listed(setups.base, name), _listed(setups.new, name))
        if values.base != values.new:
            differences[name] = values
    return differences
