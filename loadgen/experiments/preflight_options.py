"""The parts of the settings that the preflight takes."""

from loadgen.config.settings import Settings
from loadgen.preflight.options import ProbeOptions, ReplicaOptions, TargetOptions, TelemetryOptions
from loadgen.protocols.apis import APIS


def target_options(settings: Settings) -> TargetOptions:
    return TargetOptions(
        api=APIS[settings.api],
        models=settings.model,
        context_window=settings.context_window,
        api_key=settings.api_key,
        headers=settings.header,
        ca_file=settings.ca_file,
        proxy=settings.proxy,
        secrets=settings.secrets(),
    )


def probe_options(settings: Settings) -> ProbeOptions:
    return ProbeOptions(
        extra_body=settings.extra_body,
        tool_choice=settings.tool_choice,
        hidden_tokens=settings.hidden_tokens,
        gateway_features=settings.gateway_features,
        tag=settings.tag,
        session_header=settings.session_header,
        replica_header=settings.replica_header,
        timeout_s=settings.timeout,
    )


def telemetry_options(settings: Settings) -> TelemetryOptions:
    replicas = [
        ReplicaOptions(name=replica.name, metrics=replica.metrics, engine=replica.engine, gpus=replica.gpus)
        for replica in settings.replicas
    ]
    return TelemetryOptions(
        metrics=settings.metrics,
        gpu=settings.gpu,
        replicas=replicas,
        metrics_key=settings.metrics_key,
        ca_file=settings.ca_file,
    )
