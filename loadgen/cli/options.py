"""The flags of `run`, which other commands share. Their values are validated with the config file's, as Settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

_ONE, _MANY = str | None, list[str] | None
# name: type, the value's name in the help, and the help
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "target": (_ONE, "URL", "The gateway or engine. Without it, a simulated fleet is started."),
    "model": (_MANY, "NAME", "Needed where the target has several. Repeat it to make model switches real."),
    "api": (_ONE, "chat|messages|responses", "Chat Completions (default), Anthropic Messages or OpenAI Responses."),
    "users": (_ONE, "N", "Closed loop: this many users, each in one session after another."),
    "rate": (_ONE, "PER_S", "Open arrivals: new sessions a second."),
    "duration": (_ONE, "TIME", "The measured window, such as 10m. The default is the workload's."),
    "warmup": (_ONE, "TIME", "Load before the window. Default: a tenth of it, at most 60s."),
    "sessions": (_ONE, "N", "Play exactly N whole sessions, from a cold start."),
    "seed": (_ONE, "N", "The same seed gives the same sessions. Default: 0."),
    "set": (_MANY, "KEY=VALUE", "Change the profile, such as tools.order=reordered."),
    "max_idle": (_ONE, "TIME", "Cap every pause. This flatters the cache, and the results say so."),
    "context_window": (_ONE, "N", "The model's window, where the target does not give it."),
    "affinity": (_ONE, "on|off", "on: one id for each session (default). off: a fresh id for each call."),
    "session_header": (_ONE, "NAME", "Carries the session id. Default: x-litellm-session-id."),
    "replica_header": (_ONE, "NAME", "Names the replica in a response. Default: x-litellm-model-id."),
    "metrics": (_MANY, "URL", "A /metrics page to sample; repeatable. Default: the target's own."),
    "gpu": (_MANY, "nvml|URL", "GPUs to sample: nvml, nvml:0,1 or a dcgm-exporter; repeatable."),
    "sample_interval": (_ONE, "TIME", "Between telemetry samples. Default: 1s."),
    "calibration": (_ONE, "on|off|RUN", "Time decode steps before the load (default), or reuse an earlier run's."),
    "gpu_hour_price": (_ONE, "PRICE", "For costs: one GPU for one hour."),
    "kwh_price": (_ONE, "PRICE", "For costs: one kilowatt-hour."),
    "api_key": (_ONE, "KEY", "Default: LOADGEN_API_KEY or OPENAI_API_KEY, which other users cannot see in ps."),
    "header": (_MANY, "'NAME: VALUE'", "Sent with every request, and never stored; repeatable."),
    "ca_file": (_ONE, "FILE", "Trust this CA for TLS."),
    "extra_body": (_MANY, "KEY=VALUE", "A further field for every request, such as temperature=0."),
    "tool_choice": (_ONE, "none|auto", "auto lets the server's tool parser see the replies. Default: none."),
    "gateway_features": (bool, None, "Leave LiteLLM's response cache, retries and fallbacks on."),
    "tag": (_ONE, "TAG", "Marks our calls in LiteLLM's spend log. Default: loadgen."),
    "token_budget": (_ONE, "N", "Stop before the load sends more tokens than this, such as 50M."),
    "max_failure_rate": (_ONE, "SHARE", "Stop when failures stay above this. Default: 0.5; 1 never stops."),
    "timeout": (_ONE, "TIME", "For one whole call. Default: 10m."),
    "drain": (_ONE, "TIME", "How long calls may go on after the window. Default: 30s."),
    "workers": (_ONE, "N", "Locust worker processes. Default: 1."),
    "sim": (_MANY, "KEY=VALUE", "Change the simulated fleet, such as replicas=4."),
    "config": (_ONE, "FILE", "YAML that gives any of these flags. Flags win."),
    "out": (_ONE, "DIR", "A new folder for the results. Default: one under results/."),
}

WorkloadName = Annotated[
    str | None, typer.Argument(metavar="[WORKLOAD]", help="A built-in name, a YAML profile or a trace. Default: demo.")
]
Command = TypeVar("Command", bound=Callable[..., None])


def with_run_flags(command: Command) -> Command:
    """Gives a command that takes `**flags` every flag of `run`."""
    signature = inspect.signature(command)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    for name, (kind, metavar, text) in _FLAGS.items():
        option = Annotated[kind, typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)]  # type: ignore[valid-type]
        default = False if kind is bool else None
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=option))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def given_settings(workload: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    """The config file's settings under the flags'."""
    from loadgen.experiments.settings import combine, read_config
    from loadgen.schema import assignments

    given = {
        name: value
        for name, value in (flags | {"workload": workload}).items()
        if value is not None and value is not False and value != []
    }
    for name in {"set", "sim", "extra_body", "tolerance"} & given.keys():
        given[name] = assignments(given[name], "--" + name.replace("_", "-"))
    config = given.pop("config", None)
    return combine(read_config(Path(config)), given) if config else given
