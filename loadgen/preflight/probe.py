"""Before any load: does the target answer, and which of our request fields does it take?"""

from dataclasses import dataclass, replace

from loadgen.errors import BadInput, suggest
from loadgen.net.redact import scrub
from loadgen.preflight.prober import FORCED_TOKENS, Prober
from loadgen.preflight.target import KEY_FIX, TAG_HEADER, Target
from loadgen.protocols import outcome
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.store.call import Call

_LITELLM_FIELDS = {"disable_fallbacks": True, "cache": {"no-cache": True, "no-store": True}}
_WITHOUT = {
    "cache": "The gateway's response cache stays on, and a call that it answers counts as failed.",
    "disable_fallbacks": "Fallbacks stay on, and a call that one answers counts as failed.",
    TAG_HEADER: "The spend log cannot tell our calls from others. --tag gives a tag that the gateway routes.",
}
# A template that raises is a 400 on vLLM and a 500 on llama.cpp. LiteLLM refuses a tag with 401, and a field with 403.
_MAY_BE_OUR_REQUEST = ("rejected", "unauthorised", "server_error", "stream_error")


@dataclass(frozen=True)
class _Accepted:
    dialect: Dialect
    call: Call


def _unknown_model(target: Target) -> BadInput | None:
    if not target.unlisted:
        return None
    choice = scrub(suggest(target.unlisted[0], target.listed or []), ())
    return BadInput(f"{target.chat.origin} does not serve the model '{target.unlisted[0]}'. {choice}")


def _failure(target: Target, call: Call) -> BadInput:
    fix = "Check the server's log."
    if call.outcome == "body_too_large":
        fix = outcome.BODY_LIMIT_FIX
    elif call.outcome == "unauthorised" or (target.listed is None and call.status != 404):
        fix = f"Check the API key. {KEY_FIX}"
    elif call.status == 404 or call.outcome == "bad_response":
        fix = "Check the path in --target, and --model."
    if call.outcome == "rejected" and (unknown := _unknown_model(target)):
        return unknown
    return BadInput(f"A test call to {target.chat.url} failed: {(call.error or '').rstrip('.')}. {fix}")


def _note_refusal(prober: Prober, name: str, call: Call) -> None:
    prober.refused.append(name)
    prober.warnings.append(f"The run goes on without `{name}`, which was refused ({call.error}). {_WITHOUT[name]}")


def _without_system_message(prober: Prober, dialect: Dialect, refusal: Call) -> _Accepted:
    dialect = replace(dialect, system_message=False)
    if (call := prober.ask(dialect)).outcome != outcome.OK:
        return _Accepted(dialect, refusal)
    # A server that was only failing for a moment takes the system message now.
    usual = replace(dialect, system_message=True)
    if refusal.outcome != "rejected" and (again := prober.ask(usual)).outcome == outcome.OK:
        return _Accepted(usual, again)
    prober.warnings.append(
        f"The chat template refuses a system message ({refusal.error}), so that text opens the first user message."
    )
    return _Accepted(dialect, call)


def _bare_call(prober: Prober, dialect: Dialect) -> _Accepted:
    """The plainest call that the server takes."""
    call = prober.ask(dialect)
    if call.outcome in ("unauthorised", "rejected"):
        prober.refused.append(TAG_HEADER)
        untagged = prober.ask(dialect)
        prober.refused.remove(TAG_HEADER)
        if untagged.outcome == outcome.OK or untagged.status != call.status:
            _note_refusal(prober, TAG_HEADER, call)
            call = untagged
    if call.outcome == "rejected" and "max_completion_tokens" in (call.error or ""):
        dialect = replace(dialect, length_fields=["max_completion_tokens"])
        call = prober.ask(dialect)
    accepted = _Accepted(dialect, call)
    if call.outcome in _MAY_BE_OUR_REQUEST and call.outcome != "unauthorised":
        accepted = _without_system_message(prober, dialect, call)
    if accepted.call.outcome != outcome.OK:
        raise _failure(prober.target, accepted.call)
    return accepted


def _field_by_field(prober: Prober, plain: Dialect, optional: dict[str, object]) -> _Accepted:
    """The server refused something. Start from a bare call, and add what it takes."""
    accepted = _bare_call(prober, plain)
    for name in [*optional, "min_tokens"]:
        dialect = accepted.dialect
        if name in optional:
            trial = replace(dialect, fields={name: optional[name]} | dialect.fields)
        else:
            trial = replace(dialect, length_fields=[*dialect.length_fields, name])
        call = prober.ask(trial)
        if call.outcome == outcome.OK:
            accepted = _Accepted(trial, call)
        elif name in _WITHOUT and (call.outcome == "unauthorised" or prober.behind_litellm):
            _note_refusal(prober, name, call)
    return accepted


def _check_names_matter(prober: Prober, dialect: Dialect) -> None:
    """A model that answers is served, unless any name answers, as on llama.cpp. Then an unlisted one is a mistake."""
    unknown = _unknown_model(prober.target)
    if unknown and prober.ask(replace(dialect, models=[f"no-such-model-{prober.salt}"])).outcome == outcome.OK:
        raise unknown


def _length_warning(call: Call) -> list[str]:
    if call.usage_fault:
        return []  # the summary counts these
    if call.output_tokens is None:
        return ["The server reports no usage, so token counts, TPOT and the hit rate are unknown."]
    if call.output_tokens < FORCED_TOKENS:
        return ["The server honours neither min_tokens nor ignore_eos, so replies may end early."]
    return []


def find_dialect(prober: Prober) -> tuple[Dialect, dict[str, object]]:
    """The fields to send, and what the answers showed of the server."""
    settings = prober.settings
    gateway = {} if settings.gateway_features else _LITELLM_FIELDS
    api = APIS[settings.api].request
    optional: dict[str, object] = {**api.optional_fields, **gateway}
    plain = Dialect(prober.target.models, [api.length_field], settings.extra_body, api=settings.api)
    dialect = replace(plain, length_fields=[api.length_field, "min_tokens"], fields=optional | settings.extra_body)
    call = prober.ask(dialect)
    if call.outcome in _MAY_BE_OUR_REQUEST and call.status != 404:
        accepted = _field_by_field(prober, plain, optional)
        dialect, call = accepted.dialect, accepted.call
    target = prober.target
    for model in range(1, len(target.models)):
        call = prober.ask(dialect, model) if call.outcome == outcome.OK else call
    if call.outcome != outcome.OK:
        raise _failure(target, call)
    fingerprint = next(reply for sent, reply in prober.sent if sent is call).last_chunk.get("system_fingerprint")
    server: dict[str, object] = {
        "version": target.version,
        "fingerprint": scrub(str(fingerprint), target.chat.secrets) if fingerprint else None,
        "litellm": prober.headers.get("x-litellm-version", "unknown") if prober.behind_litellm else None,
        "simulated": outcome.SIMULATED_HEADER in prober.headers,
        "forces_length": None if call.output_tokens is None else call.output_tokens >= FORCED_TOKENS,
    }
    if not prober.behind_litellm:  # LiteLLM has aliases that it does not list
        kept = {name: value for name, value in dialect.fields.items() if name not in gateway}
        dialect = replace(dialect, fields=kept | settings.extra_body)
        _check_names_matter(prober, dialect)
    prober.warnings += _length_warning(call)
    return dialect, server
