"""The fleet's traits: how it is configured, as inferred from the probe, the calls and /metrics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.cache import causes
from loadgen.analysis.cache import traits as cache_traits
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import Role, Speculation, fleet_hits, prefilling, speculation
from loadgen.analysis.gpu.roles import GpuRole, gpu_name
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown
from loadgen.store.run import Run

_MAX_STREAM_INTERVAL = 128
_LONG_REUSE_TOKENS, _LEAST_REUSES = 256, 20


@dataclass(frozen=True)
class Traits:
    tokens_per_chunk: Figure  # the mean, leaving out each reply's first chunk
    stream_interval: int | None  # vLLM's --stream-interval, if one value explains most replies' chunk counts
    speculation: Speculation | None  # over the whole run, as `tokens_per_chunk` is
    block_tokens: int
    prefix_caching: bool | None  # None if nothing shows whether it is on
    recomputes_last_block: bool  # as EAGLE and MTP do
    drops_reasoning: bool  # the chat template drops the reasoning of earlier turns

    @property
    def tokens_per_step(self) -> float:
        """The mean tokens that a call gains in one engine step: 1 without speculative decoding."""
        if not self.speculation or isinstance(self.speculation.tokens_per_step, Unknown):
            return 1.0
        return self.speculation.tokens_per_step

    @property
    def chunk_tokens(self) -> float:
        """The tokens to assume in a chunk of a call that has no usage."""
        return 1.0 if isinstance(self.tokens_per_chunk, Unknown) else self.tokens_per_chunk

    @property
    def uncached_tail_tokens(self) -> int:
        """A hit that falls short of the shared prefix by less than this is still a full hit."""
        return self.block_tokens * (2 if self.recomputes_last_block else 1)


def all_tokens_timed(calls: pd.DataFrame) -> pd.Series:
    """A mask of the calls whose every token arrived in a chunk: none was hidden, or all were revealed."""
    return ~calls["hidden_tokens"].isin([Hidden.BRACKETED, Hidden.UNTIMED])


def _streams(calls: pd.DataFrame) -> pd.DataFrame:
    """Each reply's tokens and chunks after its first, for the good calls with several chunks and nothing hidden."""
    whole = (calls["outcome"] == OK) & all_tokens_timed(calls) & (calls["chunks"] > 1) & (calls["output_tokens"] > 1)
    return calls.loc[whole, ["output_tokens", "chunks"]] - 1


def _stream_interval(streams: pd.DataFrame) -> int | None:
    """The interval that predicts the chunk count of the most replies, if it fits at least 70% of them."""
    shapes = streams.value_counts().reset_index()
    if shapes.empty:
        return None
    intervals = np.arange(1, _MAX_STREAM_INTERVAL + 1)
    fits = np.ceil(shapes["output_tokens"].to_numpy() / intervals[:, None]) == shapes["chunks"].to_numpy()
    matched = fits @ shapes["count"].to_numpy()
    return int(intervals[matched.argmax()]) if matched.max() >= 0.7 * len(streams) else None


def _prefix_caching(calls: pd.DataFrame, engines: list[ComponentMetrics]) -> bool | None:
    settings = {engine.settings.get("enable_prefix_caching") for engine in prefilling(engines) or engines} - {None}
    if settings:
        return "False" not in settings
    if (calls["cached_tokens"] > 0).any():
        return True
    # Even a thrashing cache hits now and then, so many long shared prefixes with no hit mean that it is off.
    reuses = (calls["cached_tokens"] == 0) & (calls["shared_tokens"] > _LONG_REUSE_TOKENS)
    return False if reuses.sum() >= _LEAST_REUSES and engines else None


def learn_traits(run: Run, engines: list[ComponentMetrics], earlier: np.ndarray) -> Traits:
    calls, streams = run.calls, _streams(run.calls)
    block = causes.block_tokens(calls, engines)
    speculating = speculation(engines)
    recomputes = cache_traits.recomputes_last_block(calls, earlier, block)
    if speculating and not (calls["cached_tokens"] > 0).any():  # no hit shows the method, so assume EAGLE or MTP
        recomputes = True
    lost_block = block * (2 if speculating or recomputes else 1)
    return Traits(
        tokens_per_chunk=ratio(streams["output_tokens"].sum(), streams["chunks"].sum(), "no reply had two chunks"),
        stream_interval=None if speculating else _stream_interval(streams),
        speculation=speculating,
        block_tokens=block,
        prefix_caching=_prefix_caching(calls, engines),
        recomputes_last_block=recomputes,
        drops_reasoning=cache_traits.drops_reasoning(calls, earlier, lost_block),
    )


def count_hidden(calls: pd.DataFrame) -> dict[Hidden, int]:
    kinds = calls["hidden_tokens"][calls["measured"]]
    return {kind: int((kinds == kind).sum()) for kind in Hidden}


def trait_figures(run: Run, traits: Traits, sampled: list[ComponentMetrics], window: Window) -> dict[str, Any]:
    """`traits` in summary.json."""
    engines = [unit for unit in sampled if unit.kind == "engine"]
    gpus = [unit for unit in sampled if unit.kind == "gpu"]
    stream, hidden = run.job.traits.stream, count_hidden(run.calls)
    hits, in_window = fleet_hits(engines), speculation(engines, window)
    asked = stream.hides_tokens or stream.always_reveal or any(hidden.values())
    return {
        "hidden_tokens": {"calls": hidden, "asked_for": stream.reveal_with if asked else None},
        "tokens_per_chunk": traits.tokens_per_chunk,
        "stream_interval": traits.stream_interval,
        "prefix_caching": traits.prefix_caching,
        "cache_tiers": hits if isinstance(hits, Unknown) else ["gpu", "external"] if hits.external else ["gpu"],
        "recomputes_last_block": traits.recomputes_last_block,
        "drops_reasoning": traits.drops_reasoning,
        "speculation": vars(in_window) if in_window else None,
        "engine_roles": {role: sum(engine.role == role for engine in engines) for role in Role},
        "gpu_roles": {role: [gpu_name(gpu) for gpu in gpus if gpu.role == role] for role in GpuRole},
        "refresh_s": {unit.source: unit.refresh_s for unit in sampled if unit.refresh_s},
        "system_message": run.job.dialect.system_message,
        "refused": run.job.traits.refused,
    }


def trait_warnings(run: Run, traits: Traits) -> list[str]:
    warnings, hidden = [], count_hidden(run.calls)
    if count := hidden[Hidden.BRACKETED]:
        warnings.append(
            f"The server's tool parser hid tokens of {count:,} replies, and nothing revealed them (only vLLM's own "
            "chat route can). Their TTFT and TPOT are from the opening chunk and the finish reason."
        )
    if count := hidden[Hidden.UNTIMED]:
        warnings.append(
            f"The server's tool parser hid tokens of {count:,} replies, and nothing shows when their first token came, "
            "so they give no TTFT or TPOT. Run against vLLM directly with --api chat, or with --set tools.count=0."
        )
    if traits.speculation and not run.job.mirrored:
        warnings.append(
            "The engine decodes speculatively, and filler text distorts its acceptance rate, so TPOT and throughput "
            "will differ on real traffic. The mirror measures them on real prompts."
        )
    return warnings
