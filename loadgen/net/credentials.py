"""The user and password in a URL."""

import base64
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote


@dataclass(frozen=True)
class BasicAuth:
    header_value: str = field(repr=False)
    secrets: list[str] = field(repr=False)  # the forms in which a server might echo them


def basic_auth(url: SplitResult) -> BasicAuth | None:
    if not (url.username or url.password):
        return None
    user = unquote(url.username or "")
    password = unquote(url.password or "")
    token = base64.b64encode(f"{user}:{password}".encode()).decode()
    return BasicAuth(f"Basic {token}", [password or user, token])
