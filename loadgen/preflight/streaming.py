"""Learning how a server streams: its tokens in a chunk, what its opening chunk marks, and whether it hides tokens."""

from dataclasses import replace
from statistics import median

import orjson

from loadgen.errors import BadInput
from loadgen.preflight.prober import FORCED_TOKENS, Prober
from loadgen.protocols.apis import APIS
from loadgen.protocols.chat import Dialect
from loadgen.protocols.outcome import OK
from loadgen.protocols.reply import Reply
from loadgen.protocols.timing import REVEALING_FIELDS, StreamTraits
from loadgen.store.call import Call

_LONG_REPLY_TOKENS = 97  # enough chunks to count, at the usual stream intervals
_LEAST_OPENINGS = 4  # replies needed to judge when the opening chunk is sent
_TOOL = {
    "name": "read_file",
    "description": "Read one file of the project.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


def _tokens_per_chunk(call: Call) -> float | None:
    """The mean after the first chunk, which holds one token whatever the stream interval."""
    if call.outcome != OK or not call.output_tokens or call.chunks < 2:
        return None
    return max(1.0, (call.output_tokens - 1) / (call.chunks - 1))


def _opens_with_first_token(replies: list[Reply], token_gap_s: float | None) -> bool:
    """Whether the server holds its opening chunk back until the first token is generated.

    An opening chunk that is sent earlier comes at least one engine step before that token.
    """
    leads_s = []
    for reply in replies:
        first_token_s = reply.output_s[0] if reply.output_s else reply.finish_s
        if reply.opened_empty and reply.opening_s is not None and first_token_s is not None:
            leads_s.append(first_token_s - reply.opening_s)
    return bool(leads_s and token_gap_s and median(leads_s) < token_gap_s / 2)


def _token_gap_s(call: Call, reply: Reply) -> float | None:
    """The call's TPOT, or else the same from its opening chunk and finish reason.

    The fallback is needed because a parser can hide the whole reply, even with no tools in the request.
    """
    if call.tpot_s or reply.opening_s is None or reply.finish_s is None or (call.output_tokens or 0) < 2:
        return call.tpot_s
    return (reply.finish_s - reply.opening_s) / ((call.output_tokens or 0) - 1)


def _longest_answer(prober: Prober) -> tuple[Call, Reply]:
    return max(prober.answered, key=lambda probe: probe[0].output_tokens or 0)


def _plain_stream(prober: Prober, dialect: Dialect) -> StreamTraits:
    """How a reply with no tools is streamed. Uses the probes so far, and sends more if they show too little."""
    forced, reply = _longest_answer(prober)
    if (_tokens_per_chunk(forced) or 1) >= 2:
        prober.ask(dialect, output_tokens=_LONG_REPLY_TOKENS)
        forced, reply = _longest_answer(prober)
    for _ in range(_LEAST_OPENINGS - len(prober.answered) if reply.opened_empty else 0):
        prober.ask(dialect, output_tokens=1)
    token_gap_s = _token_gap_s(forced, reply)
    opens = _opens_with_first_token([each for _, each in prober.answered], token_gap_s)
    return StreamTraits(opens, _tokens_per_chunk(forced), token_gap_s)


def _tempt(prober: Prober, dialect: Dialect, reveal_with: str | None) -> Call:
    """Send a prompt that invites a tool call, with the run's own request fields, to see if the parser hides it."""
    api = APIS[dialect.api].request
    if reveal_with:
        dialect = replace(dialect, fields=dialect.fields | {REVEALING_FIELDS[reveal_with]: True})
    system = f"{prober.salt} You are a coding agent. Call a tool at once.".encode()
    messages = [*api.opening([system], dialect.system_message), b"Read the file src/main.py."]
    tools = api.tools_field([orjson.dumps({"type": "function", "function": _TOOL})])
    return prober.send(api.body(dialect, 0, FORCED_TOKENS, tools, messages), FORCED_TOKENS, with_tools=True)


def _find_hiding(prober: Prober, dialect: Dialect, traits: StreamTraits) -> StreamTraits:
    """Find whether the server hides tool-call tokens, and which request field reveals them.

    Token ids are tried before logprobs, because only logprobs cost GPU time.
    """
    if dialect.api != "chat" or prober.settings.hidden_tokens == "off":
        return replace(traits, hides_tokens=bool(_tempt(prober, dialect, None).hidden_tokens))
    call = _tempt(prober, dialect, "token_ids")
    reply = prober.sent[-1][1]
    if call.outcome != OK:
        call = _tempt(prober, dialect, None)
    if reply.revealed_tokens:
        return replace(traits, hides_tokens=True, reveal_with="token_ids")
    if not call.hidden_tokens:
        # Nothing was hidden this time. vLLM also returns the prompt's token ids, and a gateway that drops those
        # would drop the chunks that have only ids too.
        return replace(traits, reveal_with="token_ids" if reply.echoed_prompt else None)
    _tempt(prober, dialect, "logprobs")
    return replace(traits, hides_tokens=True, reveal_with="logprobs" if prober.sent[-1][1].revealed_tokens else None)


def learn_stream(prober: Prober, dialect: Dialect, with_tools: bool) -> StreamTraits:
    prober.stream = traits = _plain_stream(prober, dialect)
    choice = prober.settings.hidden_tokens
    if choice in REVEALING_FIELDS:
        if (call := _tempt(prober, dialect, choice)).outcome != OK:
            raise BadInput(f"--hidden-tokens {choice}: the server refuses it ({call.error}). Leave the flag out.")
        return replace(traits, hides_tokens=bool(call.hidden_tokens), reveal_with=choice, always_reveal=True)
    return _find_hiding(prober, dialect, traits) if with_tools and prober.settings.tool_choice == "none" else traits
