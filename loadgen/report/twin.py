"""A new twin in the terminal."""

import shlex
from collections.abc import Callable

from rich.console import Console

from loadgen.analysis.client.host import saturated_host_note
from loadgen.report import sentences, terminal, words
from loadgen.report.layout import Answer, Fact, Table, Tone, Topic
from loadgen.twin.file import HeldOutError, Twin
from loadgen.twin.fitting.result import UNCERTAIN, Check, FitResult
from loadgen.twin.settings import FleetSettings

_COST_LABELS = {
    "frontend_s": "Before the queue, each call",
    "frontend_token_s": "Before the queue, each prompt token",
    "step_s": "Each step",
    "token_s": "Each prefilled token",
    "attention_s": "Each pair of tokens in attention",
    "call_s": "Each decoding call",
    "context_s": "Each token of context read",
    "experts_s": "Reading all the experts",
}
_WOULD_SETTLE = {
    "frontend_s": "short prompts on a quiet engine",
    "frontend_token_s": "long prompts that hit the cache",
    "step_s": "calls that decode alone",
    "token_s": "prompts that miss the cache, with first-token times",
    "attention_s": "long prompts that miss the cache",
    "call_s": "large batches of short calls",
    "context_s": "batches with long contexts",
    "experts_s": "large batches",
}
_UNITS = {"s": 1.0, "ms": 1e-3, "\u00b5s": 1e-6, "ns": 1e-9}
_POOR_ERROR = 0.25
_CHECKED_FIGURES = {
    "ttft_p50_s": "the median wait for a first token",
    "ttft_p90_s": "that wait at p90",
    "tpot_p50_s": "the median time for a token",
}


def _cost(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "ns")
    return f"{seconds / _UNITS[unit]:.3g} {unit}"


def _costs(twin: Twin) -> Table:
    rows = [
        [label, name, _cost(getattr(twin.fleet, name)), _uncertainty(twin.uncertainty[name])]
        for name, label in _COST_LABELS.items()
        if name in twin.uncertainty
    ]
    return Table((f"Costs ({twin.fleet.cost_form})", "Key", "Fitted", "Uncertainty"), rows)


def _uncertainty(spread: float) -> str:
    return f"{spread:.0%}, uncertain" if spread > UNCERTAIN else f"{max(spread, 0.01):.0%}"


def _engine(fleet: FleetSettings) -> str:
    parts = [f"{fleet.kv_tokens:,} KV tokens in blocks of {fleet.block_tokens}", f"{fleet.step_tokens:,} tokens a step"]
    if fleet.long_prefill_tokens:
        parts.append(f"{fleet.long_prefill_tokens:,} of them for one prompt")
    return ", ".join([*parts, f"at most {words.counted(fleet.max_running, 'call')}"])


def _power(fleet: FleetSettings) -> str:
    if fleet.idle_w is None:
        return "unknown"
    by_batch = [f"{watts:.0f} W at a batch of {batch}" for batch, watts in fleet.decode_w_by_batch.items()]
    decode = ", ".join(by_batch) or f"{fleet.decode_w:.0f} W"
    return f"each GPU draws {fleet.idle_w:.0f} W idle and {fleet.prefill_w:.0f} W in prefill; in decode, {decode}"


def _held_out(error: HeldOutError) -> str:
    shares = {"TTFT": error.ttft, "TPOT": error.tpot, "duration": error.duration}
    known = [f"{words.share(share)} in {name}" for name, share in shares.items() if share is not None]
    return f"the median error is {' and '.join(known)}, over {words.counted(error.samples, 'call')}"


def _facts(twin: Twin) -> list[Fact]:
    fleet = twin.fleet
    gateway = f"{words.counted(fleet.replicas, 'replica')}, {words.spaced(fleet.routing)} routing"
    if fleet.gateway_delay or fleet.gateway_token_s:
        gateway += f"; the gateway adds {_cost(fleet.gateway_delay)}, and {_cost(fleet.gateway_token_s)} a token"
    facts = [Fact("Fleet", gateway), Fact("Each engine", _engine(fleet)), Fact("Power", _power(fleet))]
    if measured := twin.measured:
        reach = f"prompts of {measured.prompt_tokens:,} tokens, and batches of {words.counted(measured.batch, 'call')}"
        facts.append(Fact("Measured to", f"{reach} or {measured.context_tokens:,} tokens"))
    return [*facts, Fact("Source", words.plain(twin.source))]


def _check_row(label: str, name: str, show: Callable[[float | None], str], check: Check) -> list[str]:
    predicted = getattr(check.predicted, name)
    measured = getattr(check.measured, name)
    if predicted is None or not measured:
        error = words.ABSENT
    elif name == "hit_rate":
        error = f"{100 * (predicted - measured):+z.1f} pt"
    else:
        error = f"{predicted / measured - 1:+z.0%}"
    return [label, show(predicted), show(measured), error]


def _check_table(check: Check) -> Table:
    rows = [
        _check_row("TTFT p50", "ttft_p50_s", words.seconds, check),
        _check_row("TTFT p90", "ttft_p90_s", words.seconds, check),
        _check_row("TPOT p50", "tpot_p50_s", words.seconds, check),
        _check_row("TPOT p90", "tpot_p90_s", words.seconds, check),
        _check_row("Output tokens/s", "output_tokens_per_s", words.number, check),
        _check_row("Hit rate", "hit_rate", words.share, check),
    ]
    return Table(("", "Predicted", "Measured", "Error"), [row for row in rows if row[1:3] != [words.ABSENT] * 2])


def _check_errors(check: Check) -> list[str]:
    errors = []
    for name, label in _CHECKED_FIGURES.items():
        predicted = getattr(check.predicted, name)
        measured = getattr(check.measured, name)
        if predicted is not None and measured:
            errors.append(f"{abs(predicted / measured - 1):.0%} in {label}")
    return [f"On a load that it was not fitted to, it was off by {words.listed(errors)}."] if errors else []


def _certainty(result: FitResult) -> list[str]:
    error = result.twin.held_out
    lines = [f"On calls that were left out of the fit, {_held_out(error)}."] if error and error.samples else []
    if result.check:
        lines += _check_errors(result.check)
    if result.saturated_host_cpu_share:
        lines.append(saturated_host_note(result.saturated_host_cpu_share))
    if result.why_unchecked:
        lines.append(f"The twin was not checked on a load of its own: {result.why_unchecked}.")
    return lines


def _fits_poorly(result: FitResult) -> bool:
    error = result.twin.held_out
    return bool(error and max(error.ttft or 0, error.tpot or 0, error.duration or 0) > _POOR_ERROR)


def _answer(result: FitResult) -> Answer:
    fits = [result, *result.pools]
    problems = [f"{model} has no pool. {why}" for model, why in result.models_left_out.items()]
    if uncertain := sum(len(fit.uncertain_costs) for fit in fits):
        problems.append(f"The calls left {uncertain} of its costs uncertain, as listed below.")
    topics = {
        Topic.PROBLEM: problems,
        Topic.CERTAINTY: _certainty(result) + sentences.how_real(result.twin.simulated, predicted=False),
    }
    if poor := [fit.twin.fleet.model for fit in fits if _fits_poorly(fit)]:
        topics[Topic.PROBLEM] = [
            f"It does not match the calls to {words.listed(poor)}.",
            "Calls that we did not see would cause that.",
            "So would a busy host, or an engine that does not schedule as vLLM does.",
            *problems,
        ]
        topics[Topic.NEXT] = ["Fit it again while nothing else uses the fleet."]
        return Answer(["The twin fits this fleet poorly, so do not rely on it."], Tone.BAD, topics)
    command = f"loadgen sweep copilot --twin {shlex.quote(result.file)} --slo 'ttft.p90<5s'"
    topics[Topic.NEXT] = [f"To predict how many people this fleet carries, run: {command}"]
    verdict = ["The twin, a model that predicts this fleet, is ready to use."]
    return Answer(verdict, Tone.GOOD if result.check and not problems else Tone.NEUTRAL, topics)


def _title(twin: Twin) -> str:
    return words.title(f"The twin '{twin.name}', for the model {twin.fleet.model}", twin.simulated)


def _show_fit(out: Console, result: FitResult) -> None:
    twin = result.twin
    out.print()
    terminal.show_table(out, _costs(twin))
    out.print()
    terminal.show_facts(out, _facts(twin))
    out.print()
    if check := result.check:
        counts = f"{words.counted(check.users, 'agent')}, {words.counted(check.calls, 'call')}"
        load = f"{counts}, median prompt {check.median_prompt_tokens:,.0f} tokens"
        out.print(f"On a load that it was not fitted to ({load}):", soft_wrap=True)
        terminal.show_table(out, _check_table(check))
        out.print()
    uncertain = [f"{cost}, which would need {_WOULD_SETTLE[cost]}." for cost in result.uncertain_costs]
    terminal.show_notes(out, "Uncertain", uncertain, "yellow")
    terminal.show_notes(out, "Assumed", [f"{key}: {why}." for key, why in twin.assumed.items()], "yellow")


def show_twin(result: FitResult) -> None:
    out = terminal.console()
    terminal.show_answer(out, _title(result.twin), _answer(result))
    _show_fit(out, result)
    for pool in result.pools:
        out.print()
        out.print(_title(pool.twin), style="bold", soft_wrap=True)
        terminal.show_notes(out, Topic.CERTAINTY, _certainty(pool), "")
        _show_fit(out, pool)
        out.print(words.plain(f"This pool is in {pool.file}. Keep that file beside {result.file}."), soft_wrap=True)
    out.print(words.plain(f"The twin is in {result.file}."), soft_wrap=True)
