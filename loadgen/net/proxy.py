"""The HTTP proxy of `--proxy`. Proxy variables are never obeyed: a proxy adds delay, so it must be asked for."""

import os
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from loadgen.net.credentials import basic_auth
from loadgen.net.redact import public_url

_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_FORM = "write it like http://proxy.example:3128, or http://USER:PASSWORD@proxy.example:3128 with both percent-encoded"


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    url: str  # safe to show and to store
    headers: dict[str, str] = field(repr=False)  # for the proxy alone
    secrets: list[str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """No message quotes the URL: in one that is malformed, the password cannot be found and hidden."""
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port or 80
        except ValueError:
            raise ValueError(f"has a bad host or port; {_FORM}") from None
        if parts.scheme != "http":
            raise ValueError(f"must start with http://, even for an https target; {_FORM}")
        if not host or " " in host or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError(f"takes a host and a port, and no path; {_FORM}")
        if auth := basic_auth(parts):
            return cls(host, port, public_url(url), {"proxy-authorization": auth.header_value}, auth.secrets)
        return cls(host, port, public_url(url), {}, [])


def ignored_variables() -> str | None:
    """A sentence that names the proxy variables that are set. Their values may hold a password."""
    names = sorted(name for name, value in os.environ.items() if value and name.lower() in _VARIABLES)
    if not names:
        return None
    return f"The environment sets {', '.join(names)}, which loadgen ignores: to go through a proxy, give --proxy URL."
