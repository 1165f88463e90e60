"""capture.jsonl: a line for each call, with lengths, times and keyed hashes. docs/mirroring.md explains each field."""

import base64
import hashlib
import secrets
from typing import Any

from loadgen.mirror.request import BYTES_PER_TOKEN, Request
from loadgen.protocols.outcome import OK
from loadgen.store.call import Call
from loadgen.traces.own import CAPTURE_VERSION

_USUAL_REPLY_TOKENS = 200  # where neither a response nor an earlier reply shows better


class Hasher:
    """Without a shared secret, the key is random and is lost when the mirror ends."""

    def __init__(self, secret: str | None) -> None:
        self._key = (
            hashlib.scrypt(secret.encode(), salt=b"loadgen", n=1 << 14, r=8, p=1) if secret else secrets.token_bytes(32)
        )

    def name(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self._key, digest_size=8).hexdigest()

    def opened(self, request: Request, at: float, tagged: bool) -> dict[str, Any]:
        """The line of a call whose answer is not known yet."""
        return {
            "capture": CAPTURE_VERSION,
            "key": self.name(b"key"),
            "at": round(at, 4),
            "duration_s": None,
            "session": self.name(request.digest),
            "api": request.api,
            "model": self.name(str(request.body.get("model")).encode(errors="replace")),
            "from_user": request.from_user,
            "tagged": tagged,
            "outcome": "unseen",
            "prompt_bytes": len(request.prompt),
            "prompt_tokens": len(request.prompt) // BYTES_PER_TOKEN,
            "cached_tokens": None,
            "output_tokens": request.reply_bytes // BYTES_PER_TOKEN or _USUAL_REPLY_TOKENS,
            "estimated": True,
            "blocks": base64.b64encode(request.blocks(self._key)).decode(),
        }


def answered(line: dict[str, Any], call: Call, own: bool) -> dict[str, Any]:
    """Where the answer is not the call's `own` but a shadow's, only its lengths are taken."""
    if own:
        line = line | {
            "duration_s": round(call.duration_s, 4),
            "outcome": call.outcome,
            "cached_tokens": call.cached_tokens,
        }
    if call.prompt_tokens is not None and call.output_tokens is not None and call.outcome == OK:
        return line | {"prompt_tokens": call.prompt_tokens, "output_tokens": call.output_tokens, "estimated": not own}
    return line | {"output_tokens": call.chunks or line["output_tokens"]}
