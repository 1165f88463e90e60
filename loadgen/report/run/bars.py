"""The bars of report.html, each of which splits a whole into its parts."""

from collections.abc import Mapping

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.figures import CacheFigures
from loadgen.analysis.fleet.request_time import RequestPhases, RequestTime
from loadgen.analysis.gpu.energy_split import EnergySplit
from loadgen.analysis.gpu.figures import GpuTimeSource, SplitFigures
from loadgen.analysis.gpu.time_split import GpuTime
from loadgen.analysis.latency.turns import TurnParts, TurnTime
from loadgen.analysis.stats.figures import Figure
from loadgen.report import words
from loadgen.report.layout import Bar, BarPart
from loadgen.report.run.facts import prefill_interval
from loadgen.report.run.tables import CAUSES
from loadgen.report.words import seconds, share, why_unknown
from loadgen.store.records import known


def _bar(label: str, amounts: Mapping[str, Figure], note: str) -> Bar:
    """Of the parts that are known. With none, the note gives the reason for the last part that has one."""
    values = {name: known(amount) for name, amount in amounts.items()}
    parts = {name: value for name, value in values.items() if value is not None}
    whole = sum(parts.values())
    if whole:
        return Bar(label, note, [BarPart(name, value / whole) for name, value in parts.items()])
    reasons = [why_unknown(amounts[name]) for name in amounts if name not in parts]
    return Bar(label, f"Unknown: {reasons[-1] if reasons else 'nothing ran in the window'}.")


def _gpu_time(time: GpuTime, source: GpuTimeSource) -> Bar:
    prefill = f"Prefill is {share(time.prefill_share, 0)} of busy time"
    if source == GpuTimeSource.ENGINE:
        note = f"Timed by the engine. {prefill}."
    else:
        note = f"Estimated. {prefill} ({prefill_interval(time)})."
    return _bar("GPU time", {"prefill": time.prefill_s, "decode": time.decode_s, "idle": time.idle_s}, note)


def _gpu_energy(energy: EnergySplit) -> Bar:
    note = f"Estimated. Prefill is {share(energy.prefill_share, 0)} of busy energy."
    return _bar("GPU energy", {"prefill": energy.prefill_j, "decode": energy.decode_j, "idle": energy.idle_j}, note)


def _request_phases(label: str, phases: RequestPhases, note: str) -> Bar:
    return _bar(label, {"queue": phases.queue_s, "prefill": phases.prefill_s, "decode": phases.decode_s}, note)


def _client_request_time(time: RequestTime) -> Bar:
    note = "Prefill here is the whole wait for a first token."
    if known(time.outside_engine_share) is not None:
        note += f" {share(time.outside_engine_share)} of the time on our clocks is in none of the engines' counters."
    return _request_phases("Request time, client", time.client, note)


def split_bars(split: SplitFigures) -> list[Bar]:
    return [
        _gpu_time(split.gpu_time, split.gpu_time_source),
        _gpu_energy(split.energy),
        _request_phases("Request time, engine", split.request_time.engine, "From the engines' counters."),
        _client_request_time(split.request_time),
    ]


def cache_bar(cache: CacheFigures) -> Bar:
    hits = cache.tokens[Cause.HIT]
    if known(hits) is None:
        return Bar("Prompt tokens", f"Unknown: {why_unknown(hits)}.")
    note = cache.note or f"The ideal hit rate is {share(cache.ideal_hit_rate)}."
    if known(cache.external_hit_rate):
        on_gpu = share(cache.gpu_hit_rate)
        note += f" The GPU's cache served {on_gpu}, and other tiers {share(cache.external_hit_rate)}."
    return _bar("Prompt tokens", {cause.value: cache.tokens[cause] for cause in CAUSES}, note)


def _turn_bar(label: str, turn: TurnParts, caveats: list[str]) -> Bar:
    note = " ".join([f"{seconds(turn.latency_s)} on average.", *caveats])
    return _bar(label, {part.value: part_s for part, part_s in turn.parts().items()}, note)


def turn_bars(time: TurnTime) -> list[Bar]:
    reasons = [why_unknown(time.mean.gateway_s), why_unknown(time.mean.queue_s)]
    caveats = [f"{words.upper_first(reason)}." for reason in reasons if reason]
    return [_turn_bar("All turns", time.mean, caveats), _turn_bar("Slowest tenth", time.slowest_tenth, [])]
