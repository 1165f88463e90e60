"""The sentences that name a server's own flags and settings, put together from each server's record."""

from collections.abc import Iterable

from loadgen.servers import sglang, vllm
from loadgen.servers.registry import DEFAULT_GATEWAY, ENGINES

_GATEWAY = DEFAULT_GATEWAY.title
_SETTINGS = DEFAULT_GATEWAY.advice

# Affinity and routing
AFFINITY_NEEDS = f"{_GATEWAY} needs {_SETTINGS.affinity_setting}."
TURN_ON_AFFINITY = f"In {_GATEWAY}, set {_SETTINGS.affinity_setting}; elsewhere, check --session-header."
ROUTE_BY_SESSION_HEADER = (
    f"In {_GATEWAY}, set {_SETTINGS.affinity_section}.{_SETTINGS.affinity_setting}. {vllm.ROUTER_AFFINITY}"
)
OTHER_SESSION_HEADERS = vllm.ROUTER_SESSION_HEADER
OTHER_PINNING = f"{_GATEWAY}'s {_SETTINGS.other_pinning}, {vllm.ROUTER_OTHER_PINNING}"
BALANCE_SESSIONS = (
    f"Place new sessions by load ({_GATEWAY}'s {_SETTINGS.least_busy_setting}), and give subagents ids of their own."
)

# The gateway's limits
ADD_GATEWAY_WORKERS = f"Add gateway workers ({_GATEWAY}'s {_SETTINGS.workers_flag}), and send fewer tools."
RAISE_BODY_LIMIT = (
    "A proxy in front of the engine limits the size of a request's body. Raise that limit: client_max_body_size in "
    f"nginx, proxy-body-size in its ingress, or {_SETTINGS.body_limit_setting} in {_GATEWAY}."
)

# Engines
ADD_KV_MEMORY = vllm.ADD_KV_MEMORY
AVOID_PREEMPTION = vllm.AVOID_PREEMPTION
SHORTEN_PREFILL_STEPS = vllm.SHORTEN_PREFILL_STEPS
WHO_REVEALS_TOKENS = vllm.WHO_REVEALS_TOKENS
REVEAL_TOKENS = vllm.REVEAL_TOKENS
REFRESH_METRICS_SOONER = vllm.REFRESH_METRICS_SOONER
NO_ACCEPTANCE_RATE = sglang.NO_ACCEPTANCE_RATE


def turn_on_prefix_caching() -> str:
    ways = [f"{engine.title} {engine.prefix_caching_hint}" for engine in ENGINES.values() if engine.prefix_caching_hint]
    return f"Start {', or '.join(ways)}."


def tool_calling_flags() -> str:
    return ", ".join(
        f"{engine.title}: {engine.tool_calling_flag}" for engine in ENGINES.values() if engine.tool_calling_flag
    )


def cached_tokens_flags(engine_names: Iterable[str | None]) -> str:
    """What puts cached tokens in the usage: of these engines, or of any where none of these has such a flag."""
    names = set(engine_names)
    with_flag = [engine for engine in ENGINES.values() if engine.cached_tokens_flag]
    engines = [engine for engine in with_flag if engine.name in names] or with_flag
    return ", and ".join(f"{engine.title} needs {engine.cached_tokens_flag}" for engine in engines)
