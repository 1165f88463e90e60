"""A rough pace of the target, from a few probes. It is only for planning how long things will take."""

from dataclasses import dataclass

from loadgen.errors import BadInput
from loadgen.preflight.prober import FORCED_TOKENS, Prober
from loadgen.protocols.dialect import Dialect

_PROMPT_WORDS = (256, 2048, 16_384)
_LONG_ENOUGH_S = 0.2  # for a prefill to be timed; no longer prompt is sent
_USUAL_WINDOW = 8192  # where the target does not give its own
_LEAST_S = 1e-4


@dataclass(frozen=True, kw_only=True)
class Pace:
    least_ttft_s: float
    tpot_s: float  # of one short call
    prompt_tokens: int
    prefill_s: float  # of a cold prompt of that many


def measure_pace(prober: Prober, dialect: Dialect) -> Pace:
    short = prober.ask(dialect).call
    tpot_s = short.tpot_s or short.duration_s / FORCED_TOKENS
    least_ttft_s = short.ttft_s or tpot_s
    request = prober.target.api.request
    most_words = (prober.target.window or _USUAL_WINDOW) // 3
    pace = None
    for words in sorted({min(words, most_words) for words in _PROMPT_WORDS}):
        opening = request.opening([f"{words} {prober.salt}".encode()], dialect.system_message)
        probe = prober.send(request.body(dialect, 0, 1, b"", [*opening, b" the" * words]))
        if not probe.ok:
            break
        prefill_s = max(_LEAST_S, probe.call.duration_s - least_ttft_s)
        pace = Pace(least_ttft_s=least_ttft_s, tpot_s=tpot_s, prompt_tokens=words, prefill_s=prefill_s)
        if prefill_s > _LONG_ENOUGH_S:
            break
    if not pace:
        raise BadInput(f"A probe of the target's pace failed: {probe.call.error}")
    return pace
