"""Keeping secrets and prompt text out of whatever is stored or shown."""

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "[hidden]"
MAX_MESSAGE_CHARS = 400
_QUOTE_WORDS = 5  # this many in a row from a request are taken for a quotation of it
_LONG_SECRET_CHARS = 8
_SECRET_NAME = re.compile(r"key|secret|password|auth|credential|header|(^|_)token$", re.IGNORECASE)
# Gateways echo keys in part or hashed, which an exact match would miss.
_KEYS = re.compile(r"\bsk-[\w.*-]{4,}|(?<=Bearer )[\w.~+/=-]{8,}|\b[0-9a-f]{64}\b")


def public_url(url: str) -> str:
    """The URL without its user, password and query."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return _host_and_path(url)
    return scheme + separator + _host_and_path(rest)


def _host_and_path(after_scheme: str) -> str:
    without_login = re.sub(r"^[^?]*@", "", after_scheme)
    return re.split(r"[?#]", without_login)[0]


def public_source(source: str) -> str:
    """A source of telemetry keeps the labels after its `#`, unless they could be part of a password."""
    url, _, labels = source.partition("#")
    if "=" in labels and "@" not in labels:
        return f"{public_url(url)}#{labels}"
    return public_url(source)


def _without_quotes(words: list[str], body: bytes) -> list[str]:
    """Each run of words that is also in `body` gives way to one marker, with the word on either side of it."""
    quoted_places: set[int] = set()
    for first in range(len(words) - _QUOTE_WORDS + 1):
        phrase = " ".join(words[first : first + _QUOTE_WORDS])
        if phrase.encode(errors="replace") in body:
            quoted_places.update(range(max(0, first - 1), first + _QUOTE_WORDS + 1))
    kept_words = []
    for place, word in enumerate(words):
        if place not in quoted_places:
            kept_words.append(word)
        elif place - 1 not in quoted_places:
            kept_words.append("[prompt]")
    return kept_words


def _without_secret(message: str, secret: str) -> str:
    if len(secret) >= _LONG_SECRET_CHARS:
        return message.replace(secret, HIDDEN)
    # A short value, such as a header's "1", is hidden only where it stands alone.
    return re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w)", HIDDEN, message)


def scrub(message: str, secrets: Iterable[str], body: bytes = b"") -> str:
    """A server's message on one line, without our secrets, control characters or any quotation of `body`."""
    for secret in sorted(secrets, key=len, reverse=True):
        if secret:
            message = _without_secret(message, secret)
    message = _KEYS.sub(HIDDEN, message[: 2 * MAX_MESSAGE_CHARS])
    words = "".join(char if char.isprintable() else " " for char in message).split()
    if body:
        words = _without_quotes(words, body)
    return " ".join(words)[:MAX_MESSAGE_CHARS]


def without_credentials(value: Any, secrets: list[str], is_secret: bool = False) -> Any:
    """Free-form JSON in which values under a name that suggests a secret are hidden. Those are added to `secrets`."""
    if isinstance(value, dict):
        return {
            name: without_credentials(item, secrets, is_secret or bool(_SECRET_NAME.search(str(name))))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [without_credentials(item, secrets, is_secret) for item in value]
    if is_secret:
        secrets.append(str(value))
        return HIDDEN
    return value
