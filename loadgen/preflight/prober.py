"""Sending probes: the small calls that learn about the target before any load."""

import time
import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from urllib.parse import urljoin

from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.net.endpoint import NETWORK_ERRORS, Endpoint, explain, pieces, request
from loadgen.net.redact import scrub
from loadgen.preflight.target import Target, moved_elsewhere, own_headers
from loadgen.protocols import outcome
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder
from loadgen.protocols.timing import StreamTraits
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.workload.text import Segment

TIMEOUT_S = 120.0
TRIES = 3
FORCED_TOKENS = 24  # the reply length that a probe asks for
# The outcomes that are not retried.
_FINAL = (outcome.OK, "rejected", "unauthorised", "context_length", "body_too_large", "key_limit", "timeout")
_REDIRECTS = (301, 302, 307, 308)


@dataclass
class Prober:
    """Sends probes one at a time, and keeps a record of each for calls.jsonl."""

    settings: Settings
    target: Target
    clock: Clock
    salt: str  # opens each prompt, so that no earlier run has cached it
    sent: list[tuple[Call, Reply]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)  # of the latest response with status 200
    warnings: list[str] = field(default_factory=list)
    session_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    refused: list[str] = field(default_factory=list)  # our fields and headers that are left out from now on
    stream: StreamTraits = field(default_factory=StreamTraits)
    _redirected: bool = False

    @property
    def behind_litellm(self) -> bool:
        return any(name.startswith("x-litellm-") for name in self.headers)

    @property
    def answered(self) -> list[tuple[Call, Reply]]:
        return [(call, reply) for call, reply in self.sent if call.outcome == outcome.OK]

    @property
    def own_headers(self) -> dict[str, str]:
        return {name: value for name, value in own_headers(self.settings).items() if name not in self.refused}

    def _exchange(
        self, call: Call, body: bytes, decoder: Decoder, response_headers: dict[str, str]
    ) -> tuple[str, str | None]:
        """Send one request, and return its outcome and error message. Fills `response_headers` and `decoder`."""
        headers = self.own_headers | {self.settings.session_header: self.session_id}
        timeout_s = min(TIMEOUT_S, max(self.settings.timeout, 10))
        try:
            with request(self.target.chat, timeout_s, body, headers) as response:
                call.status = response.status
                response_headers |= {name.lower(): value for name, value in response.getheaders()}
                arriving = pieces(response, time.monotonic() + timeout_s)
                if response.status != 200:
                    return outcome.refused(response.status, b"".join(arriving))
                self.headers = response_headers
                decoder.feed((self.clock() - call.start_s, piece) for piece in arriving)
        except NETWORK_ERRORS as error:
            if not decoder.reply.error:
                return "timeout" if isinstance(error, TimeoutError) else "connection_lost", explain(error)
        return outcome.streamed(decoder.finish(self.clock() - call.start_s), response_headers)

    def _follow(self, location: str) -> None:
        """Point the target at a redirect's location, so that no measured call pays for the redirect."""
        chat = self.target.chat
        moved = Endpoint.parse(urljoin(chat.url, location), "The target's redirect")
        if moved.origin != chat.origin:
            raise moved_elsewhere(chat, moved)
        if self._redirected:
            raise BadInput(f"{chat.url} redirects a second time, to {moved.url}. Give the final URL as --target.")
        self._redirected = True
        secrets = [*chat.secrets, *moved.secrets]
        followed = replace(chat, path=moved.path, query=moved.query or chat.query, secrets=secrets)
        self.target = replace(self.target, chat=followed, given_path=chat.path)
        self.warnings.append(f"{chat.url} redirects to {followed.url}, so the calls go there.")

    def _once(self, body: bytes, asked: outcome.Asked) -> Call:
        decoder, response_headers, now_s = Decoder(), dict[str, str](), self.clock()
        call = Call(session="probe", agent="probe", call=len(self.sent), phase="probe", due_s=now_s, start_s=now_s)
        call.outcome, error = self._exchange(call, body, decoder, response_headers)
        call = replace(
            call,
            error=error and scrub(error, self.target.chat.secrets, body),
            duration_s=self.clock() - now_s,
            chunks=len(decoder.reply.output_s),
            **outcome.observed(decoder.reply, response_headers, self.settings.replica_header, asked),
        )
        self.sent.append((call, decoder.reply))
        if call.status in _REDIRECTS and "location" in response_headers:
            self._follow(response_headers["location"])
            return self._once(body, asked)
        return call

    def send(self, segments: list[Segment], max_tokens: int | None = None, with_tools: bool = False) -> Call:
        """Send a probe, with retries: a busy or flaky server is something to measure, not a reason to abort."""
        asked = outcome.Asked(max_tokens, with_tools, self.settings.api, self.stream)
        for tried in range(TRIES):
            time.sleep(0.2 * tried)
            if (call := self._once(b"".join(segments), asked)).outcome in _FINAL:
                break
        return call

    def save(self, path: Path) -> None:
        """Append the records to a folder's calls.jsonl."""
        chunks = b"".join(folder.pack_chunks(reply.output_s) for _, reply in self.sent)
        try:
            writer = folder.CallWriter(path)
            writer.write([asdict(call) for call, _ in self.sent], chunks)
            writer.close()
        except OSError as error:
            raise BadInput(f"Cannot write in {path}: {error.strerror}. Choose another --out.") from error

    def ask(self, dialect: Dialect, model: int = 0, output_tokens: int = FORCED_TOKENS) -> Call:
        """Ask a question with a one-word answer. A reply of `output_tokens` shows that its length can be forced."""
        api = APIS[dialect.api].request
        opening = api.opening([f"{self.salt} Be brief.".encode()], dialect.system_message)
        messages = [*opening, b"Is water wet? Answer in one word."]
        return self.send(api.body(dialect, model, output_tokens, b"", messages), output_tokens)
