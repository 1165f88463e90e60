"""A few small calls before any load: does the target answer, and which request fields does it take?"""

import time
import uuid
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from loadgen.endpoint import NETWORK_ERRORS, explain, pieces, request
from loadgen.errors import BadInput, suggest
from loadgen.experiments.settings import Settings
from loadgen.experiments.target import KEY_FIX, Target, own_headers
from loadgen.protocols import outcome
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder
from loadgen.redact import scrub
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.workload.text import Segment

TIMEOUT_S = 120.0
TRIES = 3
FORCED_TOKENS = 24
_FINAL = (outcome.OK, "rejected", "unauthorised", "context_length", "key_limit", "timeout")
_LITELLM_FIELDS = {"disable_fallbacks": True, "cache": {"no-cache": True, "no-store": True}}


@dataclass
class Prober:
    """Sends probes one at a time, and keeps a record of each for calls.jsonl."""

    settings: Settings
    target: Target
    clock: Clock
    salt: str
    sent: list[tuple[Call, Reply]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)  # of the latest response
    warnings: list[str] = field(default_factory=list)
    session_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def _exchange(self, call: Call, body: bytes, decoder: Decoder) -> tuple[str, str | None]:
        headers = own_headers(self.settings) | {self.settings.session_header: self.session_id}
        timeout_s = min(TIMEOUT_S, max(self.settings.timeout, 10))
        try:
            with request(self.target.chat, timeout_s, body, headers) as response:
                call.status = response.status
                self.headers = {name.lower(): value for name, value in response.getheaders()}
                arriving = pieces(response, time.monotonic() + timeout_s)
                if response.status != 200:
                    return outcome.refused(response.status, b"".join(arriving))
                decoder.feed((self.clock() - call.start_s, piece) for piece in arriving)
        except NETWORK_ERRORS as error:
            if not decoder.reply.error:
                return "timeout" if isinstance(error, TimeoutError) else "connection_lost", explain(error)
        return outcome.streamed(decoder.finish(self.clock() - call.start_s), self.headers)

    def once(self, segments: list[Segment]) -> Call:
        body, decoder, now_s, self.headers = b"".join(segments), Decoder(), self.clock(), {}
        call = Call(session="probe", agent="probe", call=len(self.sent), phase="probe", due_s=now_s, start_s=now_s)
        call.outcome, error = self._exchange(call, body, decoder)
        call = replace(
            call,
            error=error and scrub(error, self.target.chat.secrets, body),
            duration_s=self.clock() - now_s,
            chunks=len(decoder.reply.output_s),
            **outcome.observed(decoder.reply, self.headers, self.settings.replica_header),
        )
        self.sent.append((call, decoder.reply))
        return call

    def send(self, segments: list[Segment]) -> Call:
        """A busy or flaky server gets a few tries: its failures are a result of the run, not a reason to refuse it."""
        for tried in range(TRIES):
            time.sleep(0.2 * tried)
            if (call := self.once(segments)).outcome in _FINAL:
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

    def ask(self, dialect: Dialect, model: int = 0) -> Call:
        """A question with a one-word answer, so that a full-length reply shows the length controls at work."""
        api = APIS[dialect.api]
        messages = [*api.opening([f"{self.salt} Be brief.".encode()]), b"Is water wet? Answer in one word."]
        return self.send(api.body(dialect, model, FORCED_TOKENS, b"", messages))


def _unknown_model(target: Target) -> BadInput | None:
    for model in target.models:
        if target.listed and model not in target.listed:
            choice = scrub(suggest(model, target.listed), ())
            return BadInput(f"{target.chat.origin} does not serve the model '{model}'. {choice}")
    return None


def _failure(target: Target, call: Call) -> BadInput:
    fix = "Check the server's log."
    if call.outcome == "unauthorised" or (target.listed is None and call.status != 404):
        fix = f"Check the API key. {KEY_FIX}"
    elif call.status == 404 or call.outcome == "bad_response":
        fix = "Check the path in --target, and --model."
    if call.outcome == "rejected" and (unknown := _unknown_model(target)):
        return unknown
    return BadInput(f"A test call to {target.chat.url} failed: {(call.error or '').rstrip('.')}. {fix}")


def _field_by_field(prober: Prober, plain: Dialect, optional: dict[str, object]) -> tuple[Dialect, Call]:
    """The server refused something. Start from a bare call, and add what it takes."""
    good = prober.ask(dialect := plain)
    if good.outcome == "rejected" and "max_completion_tokens" in (good.error or ""):
        good = prober.ask(dialect := replace(plain, length_fields=["max_completion_tokens"]))
    if good.outcome != outcome.OK:
        raise _failure(prober.target, good)
    for name in [*optional, "min_tokens"]:
        if name in optional:
            trial = replace(dialect, fields={name: optional[name]} | dialect.fields)
        else:
            trial = replace(dialect, length_fields=[*dialect.length_fields, name])
        if (call := prober.ask(trial)).outcome == outcome.OK:
            dialect, good = trial, call
    return dialect, good


def find_dialect(prober: Prober) -> tuple[Dialect, dict[str, object]]:
    """The fields to send, and what the answers showed of the server."""
    settings, target = prober.settings, prober.target
    gateway = {} if settings.gateway_features else _LITELLM_FIELDS
    api = APIS[settings.api]
    optional: dict[str, object] = {**api.OPTIONAL_FIELDS, **gateway}
    plain = Dialect(target.models, [api.LENGTH_FIELD], settings.extra_body, api=settings.api)
    dialect = replace(plain, length_fields=[api.LENGTH_FIELD, "min_tokens"], fields=optional | settings.extra_body)
    if (call := prober.ask(dialect)).outcome == "rejected" and call.status != 404:
        dialect, call = _field_by_field(prober, plain, optional)
    for model in range(1, len(target.models)):
        call = prober.ask(dialect, model) if call.outcome == outcome.OK else call
    if call.outcome != outcome.OK:
        raise _failure(target, call)
    if not (litellm := any(name.startswith("x-litellm-") for name in prober.headers)):
        if unknown := _unknown_model(
            target
        ):  # llama.cpp answers to any name; LiteLLM has aliases that it does not list
            raise unknown
        kept = {name: value for name, value in dialect.fields.items() if name not in gateway}
        dialect = replace(dialect, fields=kept | settings.extra_body)
    if call.output_tokens is None:
        prober.warnings.append("The server reports no usage, so token counts, TPOT and the hit rate are unknown.")
    elif call.output_tokens < FORCED_TOKENS:
        prober.warnings.append("The server honours neither min_tokens nor ignore_eos, so replies may end early.")
    fingerprint = prober.sent[-1][1].last_chunk.get("system_fingerprint")
    return dialect, {
        "version": target.version,
        "fingerprint": scrub(str(fingerprint), target.chat.secrets) if fingerprint else None,
        "litellm": prober.headers.get("x-litellm-version", "unknown") if litellm else None,
        "simulated": outcome.SIMULATED_HEADER in prober.headers,
        "forces_length": None if call.output_tokens is None else call.output_tokens >= FORCED_TOKENS,
    }
