"""The flags of `run`, which other commands share. Their values are validated with the config file's, as Settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

ONE, MANY = str | None, list[str] | None
# name: type, the value's name in the help, and the help
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "target": (ONE, "URL", "The gateway or engine. Default: OPENAI_BASE_URL, or else a simulated fleet."),
    "model": (MANY, "NAME", "Needed where the target has several. Repeat it to make model switches real."),
    "api": (ONE, "chat|messages|responses", "Chat Completions (default), Anthropic Messages or OpenAI Responses."),
    "users": (ONE, "N", "Closed loop: this many users, each in one session after another."),
    "rate": (ONE, "PER_S", "Open arrivals: new sessions a second."),
    "duration": (ONE, "TIME", "The measured window, such as 10m. The default is the workload's."),
    "warmup": (ONE, "TIME", "Load before the window. Default: a tenth of it, at most 60s."),
    "sessions": (ONE, "N", "Play exactly N whole sessions, from a cold start."),
    "seed": (ONE, "N", "The same seed gives the same sessions. Default: 0."),
    "set": (MANY, "KEY=VALUE", "Change the profile, such as tools.order=reordered."),
    "max_idle": (ONE, "TIME", "Cap every pause. This flatters the cache, and the results say so."),
    "context_window": (ONE, "N", "The model's window, where the target does not give it."),
    "affinity": (ONE, "on|off", "on: one id for each session (default). off: a fresh id for each call."),
    "session_header": (ONE, "NAME", "Carries the session id. Default: x-litellm-session-id."),
    "replica_header": (ONE, "NAME", "Names the replica in a response. Default: x-litellm-model-id."),
    "metrics": (MANY, "URL", "A /metrics page to sample; repeatable. Default: the target's own."),
    "metrics_key": (ONE, "KEY", "For a /metrics page that asks for a key of its own. Default: LOADGEN_METRICS_KEY."),
    "gpu": (MANY, "nvml|URL", "GPUs to sample: nvml, nvml:0,1 or a dcgm-exporter; repeatable."),
    "sample_interval": (ONE, "TIME", "Between telemetry samples. Default: 1s."),
    "calibration": (ONE, "on|off|RUN", "Time decode steps before the load (default), or reuse an earlier run's."),
    "gpu_hour_price": (ONE, "PRICE", "For costs: one GPU for one hour."),
    "kwh_price": (ONE, "PRICE", "For costs: one kilowatt-hour."),
    "api_key": (ONE, "KEY", "Default: LOADGEN_API_KEY or OPENAI_API_KEY, which other users cannot see in ps."),
    "header": (MANY, "'NAME: VALUE'", "Sent with every request, and never stored; repeatable."),
    "ca_file": (ONE, "FILE", "Trust this CA for TLS."),
    "proxy": (ONE, "URL", "Reach the target through this http:// proxy. Proxy variables are ignored."),
    "extra_body": (MANY, "KEY=VALUE", "A further field for every request, such as temperature=0."),
    "tool_choice": (ONE, "none|auto", "auto lets the server's tool parser see the replies. Default: none."),
    "hidden_tokens": (
        ONE,
        "auto|token_ids|logprobs|off",
        "How to time tokens that a tool parser hides. Default: auto, which asks only where the probe finds some.",
    ),
    "gateway_features": (bool, None, "Leave LiteLLM's response cache, retries and fallbacks on."),
    "tag": (ONE, "TAG", "Marks our calls in LiteLLM's spend log. Default: loadgen."),
    "token_budget": (ONE, "N", "Stop before the load sends more tokens than this, such as 50M."),
    "max_failure_rate": (ONE, "SHARE", "Stop when failures stay above this. Default: 0.5; 1 never stops."),
    "timeout": (ONE, "TIME", "For one whole call. Default: 10m."),
    "drain": (ONE, "TIME", "How long calls may go on after the window. Default: 30s."),
    "workers": (ONE, "N", "Locust workers on this host. Default: what the load and the cores call for."),
    "remote_workers": (ONE, "N", "Wait for this many `loadgen worker`s from other hosts."),
    "listen": (ONE, "HOST:PORT", "Where they join. Locust's channel has no authentication."),
    "prometheus": (ONE, "HOST:PORT", "Serve the run's live figures at /metrics."),
    "slo": (MANY, "RULE", "Such as 'ttft.p95<2s' or 'chat:errors<1%'; repeatable."),
    "sim": (MANY, "KEY=VALUE", "Change the simulated fleet, such as replicas=4."),
    "config": (ONE, "FILE", "YAML that gives any of these flags. Flags win."),
    "out": (ONE, "DIR", "A new folder for the results. Default: one under results/."),
}

WorkloadName = Annotated[
    str | None, typer.Argument(metavar="[WORKLOAD]", help="A built-in name, a YAML profile or a trace. Default: demo.")
]
Command = TypeVar("Command", bound=Callable[..., None])


def with_run_flags(command: Command, without: tuple[str, ...] = ()) -> Command:
    """Gives a command that takes `**flags` the flags of `run`."""
    return with_flags(command, run_flags(without))


def run_flags(without: tuple[str, ...] = ()) -> dict[str, tuple[Any, str | None, str]]:
    return {name: flag for name, flag in _FLAGS.items() if name not in without}


def with_flags(command: Command, flags: dict[str, tuple[Any, str | None, str]]) -> Command:
    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    for name, (kind, metavar, text) in flags.items():
        option = Annotated[kind, typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)]  # type: ignore[valid-type]
        default = False if kind is bool else None
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def given_settings(workload: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The config file's settings under the flags'."""
    from loadgen.config.layers import combine, read_config
    from loadgen.config.validation import assignments

    given = {
        name: value
        for name, value in (flags | {"workload": workload}).items()
        if value is not None and value is not False and value != []
    }
    for name in {"set", "sim", "extra_body", "tolerance"} & given.keys():
        given[name] = assignments(given[name], "--" + name.replace("_", "-"))
    config = given.pop("config", None)
    return combine(read_config(Path(config)), given) if config else given
