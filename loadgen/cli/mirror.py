"""`loadgen mirror`"""

from functools import partial
from typing import Any

import typer

from loadgen.cli import output
from loadgen.cli.compare import Tolerances
from loadgen.cli.options import MANY, ONE, given_settings, with_flags

_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "listen": (ONE, "HOST:PORT", "Default: 127.0.0.1:4001."),
    "primary": (ONE, "URL", "Answers the clients. Without it, requests are copies that Envoy or nginx sends."),
    "shadow": (ONE, "URL", "Gets the copies. Without it, traffic is only recorded."),
    "sample": (ONE, "SHARE", "Of the sessions, how many are copied. Default: 1."),
    "duration": (ONE, "TIME", "Then copying stops and the report is written. Default: until SIGTERM."),
    "warmup": (ONE, "TIME", "Copying before the window. Default: a tenth of it, at most 60s."),
    "shadow_model": (ONE, "NAME", "Replaces the model's name in the copies."),
    "shadow_session_header": (ONE, "NAME", "Default: x-litellm-session-id, where the client named its session."),
    "shadow_api_key": (ONE, "KEY", "Default: LOADGEN_SHADOW_API_KEY. A client's key is never copied."),
    "primary_replicas": (ONE, "N", "For the load per replica. Default: the engines in its /metrics."),
    "shadow_replicas": (ONE, "N", "Likewise."),
    "primary_metrics": (MANY, "URL", "As --metrics of run."),
    "shadow_metrics": (MANY, "URL", "Likewise."),
    "primary_gpu": (MANY, "nvml|URL", "As --gpu of run."),
    "shadow_gpu": (MANY, "nvml|URL", "Likewise."),
    "replica_header": (ONE, "NAME", "Names the replica in a response. Default: x-litellm-model-id."),
    "backlog": (ONE, "N", "Copies in flight; more are dropped and counted. Default: 256."),
    "timeout": (ONE, "TIME", "For one copy, and for open streams after SIGTERM. Default: 10m."),
    "drain": (ONE, "TIME", "How long open calls are still measured after the window. Default: 30s."),
    "ca_file": (ONE, "FILE", "Trust this CA for TLS."),
    "config": (ONE, "FILE", "YAML that gives any of these flags. Flags win."),
    "out": (ONE, "DIR", "A new folder for the results. Default: one under results/."),
}


@partial(with_flags, flags=_FLAGS)
def mirror(tolerance: Tolerances = None, as_json: output.AsJson = False, **flags: Any) -> None:
    """Forward live traffic, record its shape, and copy a sample of its sessions to a shadow for a verdict."""
    from loadgen.mirror.server import run_mirror
    from loadgen.mirror.settings import resolve

    raise typer.Exit(run_mirror(resolve(given_settings(None, flags | {"tolerance": tolerance})), as_json))
