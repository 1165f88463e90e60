"""The fleet's traits: how it is configured, as inferred from the probe, the calls and /metrics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.cache.causes import block_tokens
from loadgen.analysis.cache.traits import drops_reasoning, recomputes_last_block
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import Speculation, prefilling, speculation
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.timing import Hidden
from loadgen.servers.advice import REVEAL_TOKENS, WHO_REVEALS_TOKENS
from loadgen.store.records import Unknown
from loadgen.store.run import Run
from loadgen.store.warnings import RunWarning, WarningKind

_MAX_STREAM_INTERVAL = 128
_MIN_EXPLAINED_SHARE = 0.7  # of replies, whose number of chunks a stream interval must predict
_LONG_PREFIX_TOKENS = 256
_MIN_LONG_MISSES = 20


@dataclass(frozen=True)
class Traits:
    tokens_per_chunk: Figure  # the mean, leaving out each reply's first chunk
    stream_interval: int | None  # --stream-interval, if one value explains most replies' chunk counts
    speculation: Speculation | None  # over the whole run, as `tokens_per_chunk` is
    block_tokens: int  # of the prefix cache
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


def count_hidden(calls: pd.DataFrame) -> dict[Hidden, int]:
    """How many measured calls had hidden tokens, by what is known of those tokens' times."""
    kinds = calls["hidden_tokens"][calls["measured"]]
    return {kind: int((kinds == kind).sum()) for kind in Hidden}


def _after_first_chunk(calls: pd.DataFrame) -> pd.DataFrame:
    """Each reply's tokens and chunks after its first, for the good calls with several chunks and nothing hidden."""
    streamed = (calls["chunks"] > 1) & (calls["output_tokens"] > 1)
    usable = (calls["outcome"] == Outcome.OK) & all_tokens_timed(calls) & streamed
    return calls.loc[usable, ["output_tokens", "chunks"]] - 1


def _stream_interval(replies: pd.DataFrame) -> int | None:
    """The interval that predicts the chunk count of the most replies, if it predicts enough of them."""
    shapes = replies.value_counts().reset_index()
    if shapes.empty:
        return None
    intervals = np.arange(1, _MAX_STREAM_INTERVAL + 1)
    predicted_chunks = np.ceil(shapes["output_tokens"].to_numpy() / intervals[:, None])  # a row for each interval
    explained = (predicted_chunks == shapes["chunks"].to_numpy()) @ shapes["count"].to_numpy()
    if explained.max() < _MIN_EXPLAINED_SHARE * len(replies):
        return None
    return int(intervals[explained.argmax()])


def _prefix_caching(calls: pd.DataFrame, engines: list[ComponentMetrics]) -> bool | None:
    caching_engines = prefilling(engines) or engines
    if settings := {engine.settings.get("enable_prefix_caching") for engine in caching_engines} - {None}:
        return "False" not in settings
    if (calls["cached_tokens"] > 0).any():
        return True
    # Even a thrashing cache hits now and then, so many long shared prefixes with no hit mean that it is off.
    long_misses = (calls["cached_tokens"] == 0) & (calls["shared_tokens"] > _LONG_PREFIX_TOKENS)
    return False if engines and long_misses.sum() >= _MIN_LONG_MISSES else None


def learn_traits(run: Run, engines: list[ComponentMetrics], earlier: np.ndarray) -> Traits:
    """`earlier` has, for each call, the position of the call whose prompt it continues."""
    calls = run.calls
    replies = _after_first_chunk(calls)
    block = block_tokens(calls, engines)
    speculating = speculation(engines)
    if speculating and not (calls["cached_tokens"] > 0).any():
        recomputes = True  # no hit shows the method, so assume EAGLE or MTP
    else:
        recomputes = recomputes_last_block(calls, earlier, block)
    uncached_tail_tokens = block * (2 if speculating or recomputes else 1)
    return Traits(
        tokens_per_chunk=ratio(replies["output_tokens"].sum(), replies["chunks"].sum(), "no reply had two chunks"),
        stream_interval=None if speculating else _stream_interval(replies),
        speculation=speculating,
        block_tokens=block,
        prefix_caching=_prefix_caching(calls, engines),
        recomputes_last_block=recomputes,
        drops_reasoning=drops_reasoning(calls, earlier, uncached_tail_tokens),
    )


def trait_warnings(run: Run, traits: Traits) -> list[RunWarning]:
    warnings = []
    hidden = count_hidden(run.calls)
    if count := hidden[Hidden.BRACKETED]:
        message = (
            f"The server's tool parser hid tokens of {count:,} replies, and nothing revealed them "
            f"({WHO_REVEALS_TOKENS}). Their TTFT and TPOT are from the opening chunk and the finish reason."
        )
        warnings.append(RunWarning(WarningKind.HIDDEN_TOKENS_BRACKETED, message))
    if count := hidden[Hidden.UNTIMED]:
        message = (
            f"The server's tool parser hid tokens of {count:,} replies, and nothing shows when their first token came, "
            f"so they give no TTFT or TPOT. {REVEAL_TOKENS}"
        )
        warnings.append(RunWarning(WarningKind.HIDDEN_TOKENS_UNTIMED, message))
    if traits.speculation and not run.job.mirrored:
        message = (
            "The engine decodes speculatively, and filler text distorts its acceptance rate, so TPOT and throughput "
            "will differ on real traffic. The mirror measures them on real prompts."
        )
        warnings.append(RunWarning(WarningKind.SPECULATION, message))
    return warnings
