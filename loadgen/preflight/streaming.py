"""Learning how a server streams: its tokens in a chunk, what its opening chunk marks, and whether it hides tokens.

protocols/timing.py explains hidden tokens.
"""

from dataclasses import replace
from statistics import median

import orjson

from loadgen.errors import BadInput
from loadgen.preflight.prober import FORCED_TOKENS, Probe, Prober
from loadgen.protocols.dialect import Dialect
from loadgen.protocols.reply import Reply
from loadgen.protocols.timing import REVEALING_FIELDS, StreamTraits
from loadgen.store.call import Call

_LONG_REPLY_TOKENS = 97  # enough chunks to count, at the usual stream intervals
_LEAST_OPENINGS = 4  # replies needed to judge when the opening chunk is sent
_LEAST_HIDDEN_TOKENS = 4  # fewer tokens without text may be just end-of-text tokens, under ignore_eos
_TOOL = {
    "name": "read_file",
    "description": "Read one file of the project.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


def _tokens_per_chunk(call: Call) -> float | None:
    """The mean after the first chunk, which holds one token whatever the stream interval."""
    if not call.output_tokens or call.chunks < 2:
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
    if not leads_s or not token_gap_s:
        return False
    return median(leads_s) < token_gap_s / 2


def _token_gap_s(probe: Probe) -> float | None:
    """The call's TPOT, or else the same from its opening chunk and finish reason.

    The fallback is needed because a parser can hide the whole reply, even with no tools in the request.
    """
    reply = probe.reply
    tokens = probe.call.output_tokens or 0
    if probe.call.tpot_s or reply.opening_s is None or reply.finish_s is None or tokens < 2:
        return probe.call.tpot_s
    return (reply.finish_s - reply.opening_s) / (tokens - 1)


def _longest_answer(prober: Prober) -> Probe:
    return max(prober.answered, key=lambda probe: probe.call.output_tokens or 0)


def _learn_plain_stream(prober: Prober, dialect: Dialect) -> StreamTraits:
    """How a reply with no tools is streamed. Uses the probes so far, and sends more if they show too little."""
    longest = _longest_answer(prober)
    if (_tokens_per_chunk(longest.call) or 1) >= 2:
        prober.ask(dialect, output_tokens=_LONG_REPLY_TOKENS)
        longest = _longest_answer(prober)
    if longest.reply.opened_empty:
        for _ in range(_LEAST_OPENINGS - len(prober.answered)):
            prober.ask(dialect, output_tokens=1)
    token_gap_s = _token_gap_s(longest)
    return StreamTraits(
        opens_with_first_token=_opens_with_first_token([probe.reply for probe in prober.answered], token_gap_s),
        tokens_per_chunk=_tokens_per_chunk(longest.call),
        token_gap_s=token_gap_s,
    )


def _invite_tool_call(prober: Prober, dialect: Dialect, reveal_with: str | None = None) -> Probe:
    """Send a prompt that invites a tool call, with the run's own request fields, to see if the parser hides it."""
    request = prober.target.api.request
    if reveal_with:
        dialect = replace(dialect, fields=dialect.fields | {REVEALING_FIELDS[reveal_with]: True})
    system = f"{prober.salt} You are a coding agent. Call a tool at once.".encode()
    history = [*request.opening([system], dialect.system_message), b"Read the file src/main.py."]
    tools = request.tools_field([orjson.dumps({"type": "function", "function": _TOOL})])
    return prober.send(request.body(dialect, 0, FORCED_TOKENS, tools, history), FORCED_TOKENS, with_tools=True)


def _learn_hidden_tokens(prober: Prober, dialect: Dialect, traits: StreamTraits) -> StreamTraits:
    """Find whether the server hides tool-call tokens, and which request field reveals them.

    Token ids are tried before logprobs, because only logprobs cost GPU time.
    """
    if not prober.target.api.reveals_hidden_tokens or prober.options.hidden_tokens == "off":
        return replace(traits, hides_tokens=bool(_invite_tool_call(prober, dialect).call.hidden_tokens))
    with_ids = _invite_tool_call(prober, dialect, "token_ids")
    answer = with_ids if with_ids.ok else _invite_tool_call(prober, dialect)
    if textless_tokens := with_ids.reply.revealed_tokens:
        return replace(traits, hides_tokens=textless_tokens >= _LEAST_HIDDEN_TOKENS, reveal_with="token_ids")
    if not answer.call.hidden_tokens:
        # Nothing was hidden this time. An engine that gives token ids gives the prompt's too, and a gateway that
        # drops those would also drop the chunks that have only ids.
        return replace(traits, reveal_with="token_ids" if with_ids.reply.echoed_prompt else None)
    with_logprobs = _invite_tool_call(prober, dialect, "logprobs")
    return replace(traits, hides_tokens=True, reveal_with="logprobs" if with_logprobs.reply.revealed_tokens else None)


def _check_chosen_reveal(prober: Prober, dialect: Dialect, traits: StreamTraits, choice: str) -> StreamTraits:
    probe = _invite_tool_call(prober, dialect, choice)
    if not probe.ok:
        raise BadInput(f"--hidden-tokens {choice}: the server refuses it ({probe.call.error}). Leave the flag out.")
    return replace(traits, hides_tokens=bool(probe.call.hidden_tokens), reveal_with=choice, always_reveal=True)


def learn_stream(prober: Prober, dialect: Dialect, with_tools: bool) -> StreamTraits:
    """`with_tools` says whether any call of the run will carry tools."""
    traits = _learn_plain_stream(prober, dialect)
    prober.stream = traits  # the probes that follow are timed with them
    options = prober.options
    if options.hidden_tokens in REVEALING_FIELDS:
        return _check_chosen_reveal(prober, dialect, traits, options.hidden_tokens)
    if with_tools and options.tool_choice == "none":
        return _learn_hidden_tokens(prober, dialect, traits)
    return traits
