"""What `ab` takes beyond the settings of a run."""

from typing import Any, Literal

from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.config import redaction
from loadgen.config.declaration import FlagForm, setting
from loadgen.config.fields import tolerance_setting
from loadgen.config.validation import Seconds, Strict

_DAY_S = 86_400
_DEPLOY_HELP = "A shell command that restarts the fleet as this arm."


class AbOptions(Strict):
    # The settings of one arm alone. In a config file, a URL stands for its target.
    a: dict[str, Any] = setting({}, "URL", "The base arm.", needs_value=True)
    b: dict[str, Any] = setting({}, "URL", "The new arm.", needs_value=True)

    vary: Literal["affinity"] | None = setting(None, "affinity", "Compare affinity off (base) with on (new).")
    budget: Seconds | None = setting(
        None, "TIME", "Plan the trials, and end within this time, such as 15m.", gt=0, le=_DAY_S, help_rank=0
    )
    shared_hardware: bool = setting(False, help="With --budget: run the arms in turn.", form=FlagForm.SWITCH)
    trials: int | None = setting(None, "N", "For each arm. Default: 6; with --budget, up to 5.", ge=1, le=99)
    gpus: int | None = setting(None, "N", "In the fleet, for the GPUs that affinity saves.", ge=1)
    tolerance: Tolerance = tolerance_setting(Tolerance())
    tool_checks: int = setting(12, "N", "Unforced calls for each arm. Default: 12.", ge=0, le=1000)
    deploy_a: str | None = setting(None, "COMMAND", _DEPLOY_HELP, redact=redaction.WHOLE)
    deploy_b: str | None = setting(None, "COMMAND", _DEPLOY_HELP, redact=redaction.WHOLE)
    deploy_timeout: Seconds = setting(900.0, "TIME", "Default: 15m.")
