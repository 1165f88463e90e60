"""What the recorder makes of a request: its session, its keyed block hashes, and the copy for the shadow."""

import hashlib
import re
import uuid
import zlib
from dataclasses import dataclass
from typing import Any

import orjson

from loadgen.mirror.memory import MAX_BODY_BYTES, too_dense_to_parse
from loadgen.protocols.outcome import Asked
from loadgen.store.mirror import Unrecorded
from loadgen.traces.own import BLOCK_BYTES, HASH_BYTES

Body = dict[str, Any]
BYTES_PER_TOKEN = 4
_ID_HEADERS = ("x-litellm-session-id", "x-litellm-trace-id", "session-id", "session_id", "thread-id", "conversation_id")
_VENDOR_HEADER = re.compile(r"x-(.+-)?session-id")
_CACHE_MARK = re.compile(rb',"cache_control":\{[^{}]*\}|"cache_control":\{[^{}]*\},?')
# LiteLLM takes credentials and another upstream from the body too.
_CLIENTS_OWN = re.compile(
    r"(.*_)?(key|secret|password|token|credentials|headers|fallbacks|base|url|host)|user_config"
    r"|(aws|vertex|azure|gcs|langfuse|litellm)_.*"
)
_HOLDERS = ("extra_body", "metadata")
_REMOTE_TOOLS = ("mcp", "code_interpreter", "code_execution", "web_search", "web_fetch")


class Unrecordable(Exception):
    """It quotes nothing of the request."""

    def __init__(self, reason: Unrecorded) -> None:
        self.reason = reason


def inflate(data: bytes, encoding: str | None) -> bytes:
    if encoding in (None, "", "identity"):
        return data
    try:
        plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise Unrecordable(Unrecorded.UNKNOWN_ENCODING) from None
    if len(plain) > MAX_BODY_BYTES:
        raise Unrecordable(Unrecorded.TOO_LARGE)
    return plain


def _named_session(headers: dict[str, str], body: Body) -> str | None:
    """Where LiteLLM looks, except that a session id beats a trace id, which may be new for each call."""
    metadata = next((m for name in ("metadata", "litellm_metadata") if isinstance(m := body.get(name), dict)), {})
    user = metadata.get("user_id")
    if isinstance(user, str) and (found := re.search(r'(?:_session_|"session_id": ?")([\w-]+)', user)):
        user = {"session_id": found[1]}
    candidates = [
        headers.get(_ID_HEADERS[0]),
        *(value for name, value in sorted(headers.items()) if _VENDOR_HEADER.fullmatch(name)),
        *(
            body.get("litellm_session_id"),
            metadata.get("session_id"),
            user.get("session_id") if isinstance(user, dict) else None,
        ),
        *(headers.get(name) for name in _ID_HEADERS[1:]),
        body.get("litellm_trace_id"),
    ]
    return next((str(value) for value in candidates if value), None)


def _bytes(value: Any) -> bytes:
    """Cache marks move from call to call, and are no part of the prompt."""
    data = orjson.dumps(value)
    return _CACHE_MARK.sub(b"", data) if b'"cache_control"' in data else data


def _without_credentials(body: Body) -> Body:
    kept = {
        name: value for name, value in body.items() if name == "prompt_cache_key" or not _CLIENTS_OWN.fullmatch(name)
    }
    return kept | {name: _without_credentials(kept[name]) for name in _HOLDERS if isinstance(kept.get(name), dict)}


def _from_user(message: Body) -> bool:
    blocks = message["content"] if isinstance(message.get("content"), list) else []
    return message.get("role") == "user" and not any(
        isinstance(b, dict) and b.get("type") == "tool_result" for b in blocks
    )


@dataclass(frozen=True)
class Request:
    api: str
    body: Body
    digest: bytes  # of the session's id, or else of its opening. It has no key, so every mirror samples alike
    named: bool
    thread: bytes  # tells a session's agents apart, by their openings
    prompt: bytes
    from_user: bool
    reply_bytes: int  # of the last reply in its history

    @classmethod
    def read(cls, api: str, headers: dict[str, str], data: bytes) -> "Request":
        """Raises Unrecordable."""
        data = inflate(data, headers.get("content-encoding"))
        if too_dense_to_parse(data):
            raise Unrecordable(Unrecorded.TOO_LARGE)
        try:
            body = orjson.loads(data)
            items = body["input" if api == "responses" else "messages"]
            items = [{"role": "user", "content": items}] if isinstance(items, str) else items
            first = next((place for place, item in enumerate(items) if item.get("role") == "user"), 0)
            head = b"".join(_bytes(body[name]) for name in ("tools", "system", "instructions") if body.get(name))
            opening = _bytes([body.get("system"), body.get("instructions"), items[: first + 1]])
            reply = next((item for item in reversed(items) if item.get("role") == "assistant"), None)
            prompt, from_user = head + _bytes(items)[:-1], _from_user(items[-1])
        except (ValueError, TypeError, KeyError, IndexError, AttributeError):
            raise Unrecordable(Unrecorded.NOT_A_REQUEST) from None
        name, key = _named_session(headers, body), headers.get("authorization") or headers.get("x-api-key") or ""
        identity = name.encode(errors="replace") if name else key.encode(errors="replace") + opening
        digest, thread = (hashlib.blake2b(text, digest_size=16).digest() for text in (identity, opening))
        return cls(api, body, digest, bool(name), thread, prompt, from_user, len(_bytes(reply)) if reply else 0)

    def asked(self) -> Asked:
        """With several choices, usage counts them all, and so may pass the limit on each."""
        limits = (self.body.get(name) for name in ("max_completion_tokens", "max_output_tokens", "max_tokens"))
        limit = next((each for each in limits if type(each) is int and each > 0), None)
        return Asked(limit if self.body.get("n") in (None, 1) else None, bool(self.body.get("tools")), self.api)

    def sampled(self, share: float) -> bool:
        return int.from_bytes(self.digest[:8], "big") < share * 2**64

    @property
    def session_id(self) -> str:
        """For the shadow, which need not learn the client's own."""
        return str(uuid.UUID(bytes=hashlib.blake2b(self.digest, digest_size=16).digest(), version=4))

    def blocks(self, key: bytes) -> bytes:
        keyed, view, hashes = hashlib.blake2b(key=key, digest_size=HASH_BYTES), memoryview(self.prompt), []
        for end in range(BLOCK_BYTES, len(view) + 1, BLOCK_BYTES):
            keyed.update(view[end - BLOCK_BYTES : end])  # each covers all before it, so equal text elsewhere is hidden
            hashes.append(keyed.digest())
        return b"".join(hashes)

    def obstacle(self) -> str | None:
        """Why a copy would fail, or do harm."""
        if self.body.get("previous_response_id") or self.body.get("conversation") or self.body.get("background"):
            return "they depend on state that the primary stores"
        tools = self.body["tools"] if isinstance(self.body.get("tools"), list) else []
        remote = any(isinstance(tool, dict) and str(tool.get("type")).startswith(_REMOTE_TOOLS) for tool in tools)
        return "the server would run their tools a second time" if remote or self.body.get("mcp_servers") else None

    def copy(self, model: str | None) -> bytes:
        return orjson.dumps(_without_credentials(self.body) | ({"model": model} if model else {}))
