"""The ways in which a setting may hold a secret. Each says what is stored in its place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loadgen.net.redact import HIDDEN, public_source, public_url, without_credentials


def _no_secrets(value: Any) -> list[str]:
    return []


@dataclass(frozen=True)
class Redaction:
    """Neither function is called for an empty value."""

    public: Callable[[Any], Any]  # the value as it may be stored and shown
    secrets: Callable[[Any], list[str]] = _no_secrets  # the words to remove from whatever a server says


def _public_sources(sources: str | list[str]) -> str | list[str]:
    if isinstance(sources, str):
        return public_source(sources)
    return [public_source(source) for source in sources]


def _header_secrets(headers: dict[str, str]) -> list[str]:
    """Each value, and its last word too, as a server may echo the token of `Bearer TOKEN` alone."""
    secrets = []
    for value in headers.values():
        secrets.append(value)
        if " " in value:
            secrets.append(value.rpartition(" ")[2])
    return secrets


def _field_secrets(fields: dict[str, Any]) -> list[str]:
    secrets: list[str] = []
    without_credentials(fields, secrets)
    return secrets


WHOLE = Redaction(public=lambda value: HIDDEN, secrets=lambda value: [value])
URL = Redaction(public=public_url)  # the Endpoint that is parsed from it knows its secrets
SOURCES = Redaction(public=_public_sources)  # of telemetry: one URL or a list, whose #labels are kept
HEADER_VALUES = Redaction(public=lambda headers: dict.fromkeys(headers, HIDDEN), secrets=_header_secrets)
CREDENTIAL_FIELDS = Redaction(public=lambda fields: without_credentials(fields, []), secrets=_field_secrets)
