"""The settings of a mirror, from flags and a config file."""

import os
import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.config.settings import HeaderName, Label, Names, Secret, Settings
from loadgen.config.validation import Seconds, Share, Strict, validate
from loadgen.net.redact import public_url

SIDES = ("primary", "shadow")
_Replicas = Annotated[int | None, Field(ge=1, le=100_000)]


class MirrorSettings(Strict):
    listen: Label = "127.0.0.1:4001"
    primary: str | None = None  # with none, requests are copies that another proxy sends
    shadow: str | None = None
    sample: Share = 1.0
    duration: Seconds | None = Field(default=None, gt=0, le=30 * 86400)
    warmup: Seconds | None = Field(default=None, le=86400)
    drain: Seconds = 30.0
    timeout: Seconds = Field(default=600.0, gt=0, le=3600)
    backlog: int = Field(default=256, ge=1, le=100_000)

    shadow_model: Label | None = None
    shadow_session_header: HeaderName | None = None
    shadow_api_key: Secret | None = Field(default=None, repr=False)
    hash_key: Annotated[str, BeforeValidator(str), Field(min_length=16)] | None = Field(default=None, repr=False)
    ca_file: str | None = None
    replica_header: HeaderName = "x-litellm-model-id"

    primary_replicas: _Replicas = None
    shadow_replicas: _Replicas = None
    primary_metrics: Names = Field(default_factory=list)
    shadow_metrics: Names = Field(default_factory=list)
    primary_gpu: Names = Field(default_factory=list)
    shadow_gpu: Names = Field(default_factory=list)
    tolerance: Tolerance = Tolerance()
    out: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(getattr(self, side) is not None and not getattr(self, side).strip() for side in SIDES):
            raise ValueError("--primary or --shadow is empty; give a URL, or leave it out")
        if (
            self.primary
            and self.shadow
            and self.primary.rstrip("/") == self.shadow.rstrip("/")
            and not self.shadow_model
        ):
            raise ValueError("--shadow is the primary itself, whose load this would double; give --shadow-model")
        return self

    @property
    def warmup_s(self) -> float:
        return min(60.0, (self.duration or 0) / 10) if self.warmup is None else self.warmup

    @property
    def rules(self) -> MirrorRules:
        return MirrorRules(
            tolerance=self.tolerance, primary_replicas=self.primary_replicas, shadow_replicas=self.shadow_replicas
        )

    def side(self, name: str) -> Settings:
        """One side as the settings of a run, whose folder and telemetry it has."""
        own = {
            "target": getattr(self, name),
            "metrics": getattr(self, f"{name}_metrics"),
            "gpu": getattr(self, f"{name}_gpu"),
        }
        common = {
            setting: getattr(self, setting) for setting in ("ca_file", "duration", "drain", "timeout", "replica_header")
        }
        key = {"api_key": self.shadow_api_key} if name == "shadow" else {}
        return validate(Settings, own | common | key | {"workload": "mirror", "warmup": self.warmup_s}, "")

    def command(self) -> str:
        words = ["loadgen", "mirror", "--listen", self.listen, "--sample", f"{self.sample:g}"]
        words += [word for side in SIDES if (url := getattr(self, side)) for word in (f"--{side}", public_url(url))]
        return shlex.join(words + (["--duration", f"{self.duration:g}"] if self.duration else []))


def resolve(given: dict[str, Any]) -> MirrorSettings:
    """The shadow's key is never OPENAI_API_KEY, which is likely to be the primary's."""
    names = {"shadow_api_key": "LOADGEN_SHADOW_API_KEY", "hash_key": "LOADGEN_MIRROR_KEY"}
    return validate(
        MirrorSettings, {name: os.environ.get(variable) or None for name, variable in names.items()} | given, ""
    )
