"""Keeping secrets and prompt text out of whatever is stored or shown."""

import re
from collections.abc import Iterable
from typing import Any

HIDDEN = "[hidden]"
MAX_MESSAGE_CHARS = 400
_QUOTE_WORDS = 5
_SECRET_NAME = re.compile(r"key|secret|password|auth|credential|header|(^|_)token$", re.IGNORECASE)
# Gateways echo keys in part or hashed, which an exact match would miss.
_KEYS = re.compile(r"\bsk-[\w.*-]{4,}|(?<=Bearer )[\w.~+/=-]{8,}|\b[0-9a-f]{64}\b")


def public_url(url: str) -> str:
    """The URL without its user, password and query."""
    scheme, separator, rest = url.partition("://") if "://" in url else ("", "", url)
    return scheme + separator + re.split(r"[?#]", re.sub(r"^[^?]*@", "", rest))[0]


def _without_quotes(words: list[str], body: bytes) -> list[str]:
    quoted = [False] * len(words)
    for first in range(len(words) - _QUOTE_WORDS + 1):
        if " ".join(words[first : first + _QUOTE_WORDS]).encode(errors="replace") in body:
            for place in range(max(0, first - 1), min(len(words), first + _QUOTE_WORDS + 1)):
                quoted[place] = True
    kept = zip(words, quoted, [False, *quoted], strict=False)
    return ["[prompt]" if hide else word for word, hide, hidden_before in kept if not (hide and hidden_before)]


def scrub(message: str, secrets: Iterable[str], body: bytes = b"") -> str:
    """A server's message on one line, without our secrets, control characters or any quotation of `body`."""
    for secret in sorted(secrets, key=len, reverse=True):
        # A short value, such as a header's "1", is hidden only where it stands alone.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w.]){re.escape(secret)}(?!\w)"
        message = re.sub(pattern, HIDDEN, message) if secret else message
    message = _KEYS.sub(HIDDEN, message[: 2 * MAX_MESSAGE_CHARS])
    words = "".join(char if char.isprintable() else " " for char in message).split()
    return " ".join(_without_quotes(words, body) if body else words)[:MAX_MESSAGE_CHARS]


def public_source(given: str) -> str:
    url, mark, labels = given.partition("#")
    return public_url(url) + mark + labels if "=" in labels and "@" not in labels else public_url(given)


def without_credentials(value: Any, found: list[str], secret: bool = False) -> Any:
    """Values under a name that suggests a secret are hidden, and added to `found`."""
    if isinstance(value, dict):
        return {k: without_credentials(v, found, secret or bool(_SECRET_NAME.search(str(k)))) for k, v in value.items()}
    if isinstance(value, list):
        return [without_credentials(item, found, secret) for item in value]
    found += [str(value)] if secret else []
    return HIDDEN if secret else value
