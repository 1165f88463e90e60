"""The settings of one run, from flags and a config file. Both use the same names."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from loadgen.config import free_form
from loadgen.config.files import read_yaml
from loadgen.config.headers import header_name, header_value, read_headers
from loadgen.config.validation import Count, Seconds, Share, Strict, validate
from loadgen.config.yaml_input import as_text
from loadgen.errors import BadInput
from loadgen.net.proxy import Proxy
from loadgen.net.redact import HIDDEN, public_source, public_url, without_credentials

MAX_USERS = 200_000
_SWITCH = dict.fromkeys(("on", "true", "yes"), "on") | dict.fromkeys(("off", "false", "no"), "off")


def _names(value: Any) -> list[str]:
    return [as_text(name) for name in (value if isinstance(value, list | tuple) else [value])]


def _on_off_or_text(value: Any) -> Any:
    """YAML has several words for each position of a switch."""
    return _SWITCH.get(str(value).lower(), value)


def proxy_url(given: object) -> str:
    """Checked, and with ${NAME} expanded, so that its password need be on no command line."""
    url = header_value(given)
    Proxy.parse(url)
    return url


Names = Annotated[list[str], BeforeValidator(_names)]
HeaderName = Annotated[str, BeforeValidator(lambda value: header_name(as_text(value)))]
Label = Annotated[str, BeforeValidator(as_text)]
Changes = Annotated[dict[str, Any], BeforeValidator(free_form.changes)]
Secret = Annotated[str, BeforeValidator(header_value)]


class Replica(Strict):
    """Ties the name that a gateway gives a replica to its engine's /metrics and its GPUs."""

    name: Label
    metrics: str | None = None
    engine: Label | None = None  # where one page has several
    gpus: Names = Field(default_factory=list)


class Settings(Strict):
    """None means: take it from the workload, or from what the probe finds."""

    workload: str = "demo"
    set: Changes = Field(default_factory=dict)
    seed: int = Field(default=0, ge=0, lt=1 << 63)

    target: str | None = None
    model: Names = Field(default_factory=list)
    api: Literal["chat", "messages", "responses"] = "chat"
    api_key: Secret | None = Field(default=None, repr=False)
    header: Annotated[dict[str, str], BeforeValidator(read_headers)] = Field(default_factory=dict, repr=False)
    ca_file: str | None = None
    proxy: Annotated[str, BeforeValidator(proxy_url)] | None = Field(default=None, repr=False)
    context_window: Count | None = Field(default=None, ge=256)
    extra_body: Annotated[dict[str, Any], BeforeValidator(free_form.request_fields)] = Field(default_factory=dict)
    tool_choice: Literal["none", "auto"] = "none"
    hidden_tokens: Literal["auto", "token_ids", "logprobs", "off"] = "auto"
    gateway_features: bool = False
    tag: Secret = "loadgen"
    sim: Changes = Field(default_factory=dict)

    users: Count | None = Field(default=None, ge=1, le=MAX_USERS)
    rate: float | None = Field(default=None, gt=0, le=10_000)
    sessions: Count | None = Field(default=None, ge=1, le=100_000_000)
    duration: Seconds | None = Field(default=None, gt=0, le=30 * 86400)
    warmup: Seconds | None = Field(default=None, le=86400)
    drain: Seconds = 30.0
    timeout: Seconds = Field(default=600.0, gt=0, le=3600)
    max_idle: Seconds | None = None
    workers: int | None = Field(default=None, ge=0, le=256)
    remote_workers: int = Field(default=0, ge=0, le=1024)
    listen: Label | None = None
    prometheus: Label | None = None
    slo: Names = Field(default_factory=list)

    affinity: bool = True
    session_header: HeaderName = "x-litellm-session-id"
    replica_header: HeaderName = "x-litellm-model-id"

    token_budget: Count | None = Field(default=None, ge=1, le=1 << 60)
    max_failure_rate: Share = 0.5

    metrics: Names = Field(default_factory=list)
    metrics_key: Secret | None = Field(default=None, repr=False)
    gpu: Names = Field(default_factory=list)
    sample_interval: Seconds = Field(default=1.0, ge=0.05, le=60)
    replicas: list[Replica] = Field(default_factory=list)
    calibration: Annotated[str, BeforeValidator(_on_off_or_text)] = "on"
    gpu_hour_price: float | None = Field(default=None, ge=0)
    kwh_price: float | None = Field(default=None, ge=0)
    out: str | None = None

    @field_validator("affinity", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        if str(value).lower() not in _SWITCH:
            raise ValueError("should be on or off")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.users and self.rate:
            raise ValueError("give --users (a closed loop) or --rate (open arrivals), not both")
        if self.workers == 0 and not self.remote_workers:
            raise ValueError("workers: should be at least 1, unless --remote-workers join")
        if bool(self.remote_workers) != bool(self.listen):
            raise ValueError("give both --remote-workers and the --listen address that they join, such as 0.0.0.0:5557")
        if self.remote_workers and not self.target:
            raise ValueError("--remote-workers need a --target that they can reach")
        if self.remote_workers and without_credentials(self.extra_body, []) != self.extra_body:
            raise ValueError("--extra-body holds a credential, which is not sent to --remote-workers; use a header")
        if self.proxy and not self.target:
            raise ValueError("--proxy needs a --target; the simulated fleet is reached directly")
        if self.sim and self.target:
            raise ValueError("--sim sets up the simulated fleet, which runs only when there is no --target")
        if self.target is not None and not self.target.strip():
            raise ValueError("--target is empty; give a URL, or leave it out for the simulated fleet")
        if len({replica.name for replica in self.replicas}) < len(self.replicas):
            raise ValueError("replicas: two have the same name")
        history = {"chat": {"messages"}, "messages": {"messages", "system"}, "responses": {"input", "instructions"}}
        if taken := {"model", "tools", "stream", "n", *history[self.api]} & self.extra_body.keys():
            raise ValueError(f"--extra-body cannot set '{taken.pop()}', which loadgen writes itself")
        return self

    def secrets(self) -> list[str]:
        found = [word for value in self.header.values() for word in {value, value.rpartition(" ")[2]}]
        without_credentials(self.extra_body, found)
        return found + [key for key in (self.api_key, self.metrics_key) if key]

    def public(self) -> dict[str, Any]:
        """The settings without their secrets, as a config file would give them."""
        return self.model_dump(mode="json") | {
            "target": self.target and public_url(self.target),
            "proxy": self.proxy and public_url(self.proxy),
            "api_key": self.api_key and HIDDEN,
            "metrics_key": self.metrics_key and HIDDEN,
            "header": dict.fromkeys(self.header, HIDDEN),
            "extra_body": without_credentials(self.extra_body, []),
            "metrics": list(map(public_source, self.metrics)),
            "gpu": list(map(public_source, self.gpu)),
            "replicas": [
                dict(replica)
                | {"metrics": replica.metrics and public_source(replica.metrics)}
                | {"gpus": list(map(public_source, replica.gpus))}
                for replica in self.replicas
            ],
        }

    def command(self, verb: str = "run") -> str:
        """A command line that repeats the run, once its secrets are filled in."""
        given, defaults, words = self.public(), Settings().public(), ["loadgen", verb, self.workload]
        for name, value in given.items():
            if name not in ("workload", "api_key", "metrics_key", "out", "replicas") and value != defaults[name]:
                words += _flags(name, value)
        return shlex.join(words)


def _flags(name: str, value: Any) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if name == "affinity":
        value = "on" if value else "off"
    if isinstance(value, bool):
        return [flag]
    if name == "header":
        value = [f"{header}: {text}" for header, text in value.items()]
    elif isinstance(value, dict):
        read = free_form.request_fields if name == "extra_body" else free_form.changes
        value = [free_form.assignment(key, item, read) for key, item in value.items()]
    elif isinstance(value, float):
        value = repr(value).removesuffix(".0")
    values = value if isinstance(value, list) else [value]
    return [word for item in values for word in (flag, str(item))]


def read_config(path: Path) -> dict[str, Any]:
    """Paths in a config file count from its own folder."""
    data = {str(name).lstrip("-").replace("-", "_"): value for name, value in read_yaml(path).items()}
    if empty := [name for name in ("workload", "target", "a", "b") if data.get(name, "given") is None]:
        raise BadInput(f"{path}: {empty[0]} has no value. Give one, or remove the line to use the default.")
    for name in ("workload", "ca_file"):
        if isinstance(data.get(name), str) and (beside := path.parent / data[name]).exists():
            data[name] = str(beside)
    return {name: value for name, value in data.items() if value is not None}


def environment_target() -> str | None:
    return os.environ.get("OPENAI_BASE_URL")


def resolve(given: dict[str, Any], origin: str = "") -> Settings:
    """Validate, taking the target and the key from the environment where none is given.

    The demonstration, which names no workload, never takes a target from there.
    """
    if "workload" in given and given.keys().isdisjoint({"target", "sim"}) and (url := environment_target()):
        given = given | {"target": url}
    if given.get("target") and "api_key" not in given:
        given = given | {"api_key": os.environ.get("LOADGEN_API_KEY") or os.environ.get("OPENAI_API_KEY") or None}
    if given.get("target") and "metrics_key" not in given:
        given = given | {"metrics_key": os.environ.get("LOADGEN_METRICS_KEY") or None}
    return validate(Settings, given, origin)
