# TRANSITIONAL: the whole module.
from typing import Any

from loadgen.preflight.options import ProbeOptions, ReplicaOptions, TargetOptions, TelemetryOptions
from loadgen.protocols.apis import APIS


def target_options(s: Any) -> TargetOptions:
    return TargetOptions(
        api=APIS[s.api],
        models=s.model,
        context_window=s.context_window,
        api_key=s.api_key,
        headers=s.header,
        ca_file=s.ca_file,
        proxy=s.proxy,
        secrets=s.secrets(),
    )


def probe_options(s: Any) -> ProbeOptions:
    if isinstance(s, ProbeOptions):
        return s
    return ProbeOptions(
        extra_body=s.extra_body,
        tool_choice=s.tool_choice,
        hidden_tokens=s.hidden_tokens,
        gateway_features=s.gateway_features,
        tag=s.tag,
        session_header=s.session_header,
        replica_header=s.replica_header,
        timeout_s=s.timeout,
    )


def telemetry_options(s: Any) -> TelemetryOptions:
    replicas = [ReplicaOptions(**dict(replica)) for replica in s.replicas]
    return TelemetryOptions(
        metrics=s.metrics, gpu=s.gpu, replicas=replicas, metrics_key=s.metrics_key, ca_file=s.ca_file
    )
