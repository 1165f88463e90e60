"""The design of an A/B experiment: its two arms, and the order of its trials."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.config.layers import arm_settings, combine
from loadgen.config.settings import Settings, resolve
from loadgen.config.validation import Seconds, Strict, validate
from loadgen.errors import BadInput

ARMS = ("a", "b")
_SAME_WORK = ("workload", "set", "seed", "users", "rate", "sessions", "duration", "warmup", "max_idle", "out")


class Options(Strict):
    """What `ab` takes beyond the settings of a run."""

    a: dict[str, Any] = Field(default_factory=dict)
    b: dict[str, Any] = Field(default_factory=dict)
    vary: Literal["affinity"] | None = None
    trials: int = Field(default=6, ge=1, le=99)
    tolerance: Tolerance = Tolerance()
    tool_checks: int = Field(default=12, ge=0, le=1000)
    deploy_a: str | None = Field(default=None, repr=False)
    deploy_b: str | None = Field(default=None, repr=False)
    deploy_timeout: Seconds = 900.0


@dataclass(frozen=True)
class Design:
    options: Options
    arms: dict[str, Settings]

    def order(self) -> list[tuple[int, str]]:
        """AB BA AB ..., so that a drift over time weighs on both arms alike."""
        return [(trial, arm) for trial in range(self.options.trials) for arm in (ARMS[::-1] if trial % 2 else ARMS)]

    def deploy(self, arm: str) -> str | None:
        return self.options.deploy_a if arm == "a" else self.options.deploy_b

    def public(self) -> dict[str, Any]:
        """What a resumed experiment must have in common with its start. A deploy command may hold a secret."""
        arms = {arm: settings.public() | {"out": None} for arm, settings in self.arms.items()}
        return {"vary": self.options.vary, "redeploys": bool(self.options.deploy_a), "arms": arms}


def design(given: dict[str, Any]) -> Design:
    """From the flags and the config file together."""
    own = {name: value for name, value in given.items() if name in Options.model_fields}
    options = validate(Options, own, "")
    common = {name: value for name, value in given.items() if name not in own}
    changes = {"a": arm_settings(options.a), "b": arm_settings(options.b)}
    if differing := [name for arm in ARMS for name in changes[arm] if name in _SAME_WORK]:
        raise BadInput(f"An arm cannot have its own '{differing[0]}': both must do the same work. Set it for both.")
    if options.vary:
        changes = {"a": changes["a"] | {"affinity": False}, "b": changes["b"] | {"affinity": True}}
    arms = {arm: resolve(combine(common, changes[arm]), f"arm {arm}" if changes[arm] else "") for arm in ARMS}
    if bool(arms["a"].target) != bool(arms["b"].target):
        raise BadInput("Only one arm has a target. Give both --a and --b, or one --target for both.")
    if bool(options.deploy_a) != bool(options.deploy_b) or (options.deploy_a and not arms["a"].target):
        raise BadInput(
            "To redeploy between arms, give both --deploy-a and --deploy-b, and the --target that they serve."
        )
    if options.vary and (options.deploy_a or arms["a"].target != arms["b"].target):
        raise BadInput("--vary affinity compares one --target with itself. Leave out --a, --b and the deploy commands.")
    return Design(options, arms)
