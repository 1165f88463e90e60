"""Measuring what the server's tokenizer and chat template add to our words, from the usage of one-token calls."""

from dataclasses import replace

from loadgen.errors import BadInput
from loadgen.preflight.prober import Prober
from loadgen.protocols.chat import Dialect
from loadgen.protocols.outcome import OK
from loadgen.protocols.prompt import Conversation, Voice
from loadgen.store.call import Call
from loadgen.workload import catalogue as catalogues
from loadgen.workload.scaling import Template
from loadgen.workload.session import Agent, Catalogue, Head, Step
from loadgen.workload.text import TAG_WORDS

_BARE = Head(1, TAG_WORDS)
_WORDS = 4  # in each probe message
_PLAUSIBLE = (0.4, 8.0)  # tokens for each word, or for each token that we estimate


class _Unmeasurable(Exception):
    pass


def _send(prober: Prober, dialect: Dialect, steps: list[Step], corpus: str | None = None) -> Call:
    voice = Voice(f"probe {prober.salt}", dialect, Template(), corpus)
    return prober.send(Conversation(voice, 0, Agent("probe", tuple(steps))).body(len(steps) - 1))


def _count(call: Call) -> int:
    if call.outcome != OK or call.prompt_tokens is None:
        raise _Unmeasurable(call.error or "it reports no usage")
    return call.prompt_tokens


def _first(head: Head = _BARE, words: int = _WORDS) -> Step:
    return Step(0, head, 0, 1, inputs=(words,))


def _plausible(ratio: float) -> float:
    if not _PLAUSIBLE[0] <= ratio <= _PLAUSIBLE[1]:
        raise _Unmeasurable("its counts do not follow the length of the prompt")
    return round(ratio, 4)


def _text(prober: Prober, dialect: Dialect, corpora: set[str], grows: bool) -> tuple[Template, int]:
    bare, window = _count(_send(prober, dialect, [_first()])), prober.target.window or 1 << 20
    rates = {}
    for corpus in ["", *sorted(corpora)]:
        words = min(4000, window // 8) if corpus else min(200, window // 2)
        longer = _count(_send(prober, dialect, [_first(words=_WORDS + words)], corpus or None))
        rates[corpus] = _plausible((longer - bare) / words)
    template = Template(rates, max(0, round(bare - TAG_WORDS - _WORDS * rates[""])))
    if grows:
        again = _count(_send(prober, dialect, [_first(), _first()._replace(reply_tokens=_WORDS)]))
        template = replace(template, user_tokens=max(0, round(again - bare - 2 * _WORDS * rates[""])))
    return template, bare


def _samples(catalogue: Catalogue, window: int) -> tuple[Catalogue, Catalogue]:
    """One tool, and a few, of the kind that the run will send."""
    catalogue = catalogue._replace(order="stable", keep=1.0)
    if catalogue.own:
        return catalogue._replace(size=1), catalogue._replace(tokens=min(4000, window // 4))
    each = max(60, min(catalogue.tokens // catalogue.size, window // 24))
    return catalogue._replace(size=1, tokens=each), catalogue._replace(size=3, tokens=3 * each)


def _estimate(catalogue: Catalogue) -> int:
    return sum(map(catalogues.estimate_tokens, catalogues.build(catalogue, catalogue.tokens)))


def choose_tool_choice(prober: Prober, dialect: Dialect, catalogue: Catalogue) -> Dialect:
    """`none` keeps a tool parser from holding back or rewriting the reply, but some servers then drop the tools."""
    one, _ = _samples(catalogue, prober.target.window or 1 << 20)
    bare = next((call.prompt_tokens for call, _ in reversed(prober.sent) if call.prompt_tokens), None)
    for choice in ["none", None] if prober.settings.tool_choice == "none" else [None]:
        call = _send(prober, trial := replace(dialect, tool_choice=choice), [_first(_BARE._replace(catalogue=one))])
        dropped = bare and call.prompt_tokens and call.prompt_tokens < bare + _estimate(one) // 4
        if call.outcome != "rejected" and not (choice and dropped):
            return trial
    raise BadInput(
        f"The server refuses calls that carry tools ({call.error}). "
        "Turn on tool calling there (vLLM: --enable-auto-tool-choice), or run with --set tools.count=0."
    )


def _tools(prober: Prober, dialect: Dialect, template: Template, bare: int, catalogue: Catalogue) -> Template:
    one, few = _samples(catalogue, prober.target.window or 1 << 20)
    opening, word = _first(_BARE._replace(catalogue=few)), template.tokens_per_word[""]
    answer = opening._replace(role="tool", reply_tokens=_WORDS)
    with_one = _count(_send(prober, dialect, [_first(_BARE._replace(catalogue=one))]))
    with_few = _count(_send(prober, dialect, [opening]))
    if (answered := _send(prober, dialect, [opening, answer])).outcome == "rejected":
        raise BadInput(f"The server refuses a history with a tool call ({answered.error}). Try --set tools.count=0.")
    batch = _send(prober, dialect, [opening, answer._replace(inputs=(_WORDS, _WORDS))])
    template = replace(template, tool_tokens=max(0, round(_count(answered) - with_few - 2 * _WORDS * word)))
    if batch.outcome == OK:
        template = replace(template, extra_tool_tokens=max(0, round(_count(batch) - _count(answered) - _WORDS * word)))
    else:
        template = replace(template, parallel_tools=False)
    if with_few <= bare:
        prober.warnings.append("The server's chat template ignores tools, so prompts are shorter than planned.")
        return template
    more = _estimate(few) - _estimate(one)
    ratio = _plausible((with_few - with_one) / more if more else (with_one - bare) / _estimate(one))
    around = max(0, round(with_one - bare - ratio * _estimate(one)))
    return replace(template, catalogue_tokens=around, catalogue_ratio=ratio)


def measure(prober: Prober, dialect: Dialect, corpora: set[str], grows: bool, catalogue: Catalogue | None) -> Template:
    template = Template()
    try:
        template, bare = _text(prober, dialect, corpora, grows)
        return _tools(prober, dialect, template, bare, catalogue) if catalogue else template
    except _Unmeasurable as reason:
        prober.warnings.append(f"Prompt lengths are not fully corrected for this server's template: {reason}.")
        return template
