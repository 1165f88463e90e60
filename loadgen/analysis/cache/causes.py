"""Why the cache missed. We built every prompt, so we know how much of it was sent before, when and where."""

import numpy as np
import pandas as pd

from loadgen.analysis.cache.hit_rate import HEAD_ERROR, TEMPLATE_SLACK, reusable_tokens
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.replicas import Replica
from loadgen.protocols.outcome import OK

LOSSES = ("other_replica", "in_flight", "evicted", "unknown", "uncacheable")
CAUSES = ("hit", "new", "rewritten", "model_switch", *LOSSES)
_MAX_HOPS = 200


def block_tokens(calls: pd.DataFrame, engines: list[ComponentMetrics]) -> int:
    """The cache's granularity: from the engine's settings, or else from what divides every reported hit."""
    sizes = [str(engine.settings.get("block_size", "")) for engine in engines]
    if sizes and all(size.isdigit() for size in sizes):
        return max(1, *map(int, sizes))
    hits = calls["cached_tokens"][calls["cached_tokens"] > 0].unique().astype(np.int64)
    return int(np.gcd.reduce(hits)) if len(hits) >= 5 else 16


def earlier_rows(calls: pd.DataFrame) -> np.ndarray:
    """The row of the call that each one shares a prefix with, or -1."""
    links, names = pd.factorize(calls["shares_with"])
    agents, agent_names = pd.factorize(calls["agent"])
    numbers = {name: number for number, name in enumerate(agent_names)}
    parts = [name.rpartition("/") for name in names]
    linked = np.array([(numbers.get(agent, -1), int(call)) for agent, _, call in parts] + [(-1, -1)])[links]
    sessions = pd.factorize(calls["session"])[0]
    rows = pd.Series(np.arange(len(calls)), pd.MultiIndex.from_arrays([sessions, agents, calls["call"].astype(int)]))
    rows = rows[~rows.index.duplicated(keep="last")]
    return rows.reindex(pd.MultiIndex.from_arrays([sessions, *linked.T]), fill_value=-1).to_numpy()


def _on_this_replica(calls: pd.DataFrame, place: np.ndarray, earlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading tokens that each call's replica had been sent, and of those, the ones that it had computed."""
    start = calls["start_s"].to_numpy()
    first = calls["ttft_s"].fillna(calls["duration_s"].where(calls["outcome"] == OK))
    ready = (start + first).fillna(np.inf).to_numpy()
    heads = (
        pd.DataFrame({"start": start, "ready": ready})
        .groupby([pd.factorize(calls["prefix"])[0], place])
        .transform("min")
    )
    sent, done = (np.where(heads[name] < start, calls["prefix_tokens"], 0.0) for name in ("start", "ready"))
    link = (calls["shared_tokens"] + calls["shared_reply_tokens"]).to_numpy()
    rows = np.flatnonzero(earlier >= 0)
    ancestor, common = earlier[rows], link[rows]
    for _ in range(_MAX_HOPS):
        here = place[ancestor] == place[rows]
        computed = here & (ready[ancestor] <= start[rows])
        sent[rows[here]] = np.maximum(sent[rows[here]], common[here])
        done[rows[computed]] = np.maximum(done[rows[computed]], common[computed])
        if not (further := ~computed & (earlier[ancestor] >= 0)).any():
            break
        rows, common, ancestor = rows[further], np.minimum(common, link[ancestor])[further], earlier[ancestor][further]
    return sent, done


def _unavoidable(calls: pd.DataFrame, reusable: np.ndarray) -> dict[str, np.ndarray]:
    """The tokens that no cache could have held."""
    rest, rewrite = calls["prompt_tokens"].to_numpy() - reusable, calls["rewrite"]
    changed = np.where(rewrite.notna(), rest - np.minimum(rest, calls["new_tokens"].fillna(0)), 0)
    switched = np.where(rewrite == "model_switch", changed, 0)
    return {"new": rest - changed, "rewritten": changed - switched, "model_switch": switched}


def causes(
    calls: pd.DataFrame, replicas: list[Replica], block: int, earlier: np.ndarray, lost_blocks: int = 0
) -> pd.DataFrame:
    """For each call, its prompt tokens by cause. Where the server gave no cached tokens, `hit` is NaN and what this
    replica should have had is under `unknown`. `lost_blocks` are those that the engine computes again by design."""
    place, trusted = np.full(len(calls), -1), np.zeros(len(calls), bool)
    for number, replica in enumerate(replicas):
        place[replica.rows], trusted[replica.rows] = number, not replica.doubt
    reusable, reported = (
        reusable_tokens(calls, block * (1 + lost_blocks)).to_numpy(),
        calls["cached_tokens"].notna().to_numpy(),
    )
    hit = np.minimum(calls["cached_tokens"].fillna(0).to_numpy(), reusable)
    sent, done = _on_this_replica(calls, place, earlier)
    untraced = (calls["shared_tokens"] > 0).to_numpy() & (earlier < 0)  # sent by another session of a trace
    sent = np.where((place < 0) | untraced, reusable, sent).clip(hit, reusable)
    done = np.where((place < 0) | untraced, reusable, done).clip(hit, sent)
    # A hit that reaches the end of the earlier prompt lacks only a partial block, or a reply that did not match.
    whole = sent == reusable
    expected = done - np.where(whole, calls["shared_reply_tokens"], 0)
    margin = TEMPLATE_SLACK + np.where(calls["prefix_tokens"] >= done, HEAD_ERROR * done, 0)
    matched = reported & (hit > expected - block * (1 + lost_blocks) - margin)
    uncacheable = np.where(matched, done - hit, np.minimum(done % block + block * lost_blocks, done - hit))
    lost = done - hit - uncacheable
    known = trusted & reported & ~untraced
    table = {
        "hit": np.where(reported, hit, np.nan),
        **_unavoidable(calls, reusable),
        "other_replica": reusable - sent,
        "in_flight": np.where(known, sent - done, 0),
        "evicted": np.where(known, lost, 0),
        "unknown": np.where(known, 0, lost + sent - done),
        "uncacheable": uncacheable,
    }
    return pd.DataFrame(table, calls.index, copy=False)
