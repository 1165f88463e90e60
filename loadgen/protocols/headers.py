"""What a response's headers say happened. Their names are in lower case."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from loadgen.servers.registry import GATEWAYS

SIMULATED_HEADER = "x-loadgen-simulated"  # our own simulator sends it


@dataclass(frozen=True, slots=True)
class GatewayReport:
    """What a gateway says that it did with a call."""

    from_cache: bool = False
    from_fallback: bool = False
    retries: int | None = None
    overhead_s: float | None = None


_NO_REPORT = GatewayReport()


def _number(headers: Mapping[str, str], name: str | None) -> float | None:
    if name is None or name not in headers:
        return None
    try:
        value = float(headers[name])
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def gateway_report(headers: Mapping[str, str]) -> GatewayReport:
    for gateway in GATEWAYS.values():
        from_cache = bool(gateway.cache_hit_header and headers.get(gateway.cache_hit_header))
        from_fallback = bool(_number(headers, gateway.fallbacks_header))
        retries = _number(headers, gateway.retries_header)
        overhead_ms = _number(headers, gateway.overhead_ms_header)
        if from_cache or from_fallback or retries is not None or overhead_ms is not None:
            return GatewayReport(
                from_cache=from_cache,
                from_fallback=from_fallback,
                retries=None if retries is None else int(retries),
                overhead_s=None if overhead_ms is None else overhead_ms / 1000,
            )
    return _NO_REPORT


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    if milliseconds := _number(headers, "retry-after-ms"):
        return milliseconds / 1000
    return _number(headers, "retry-after")
