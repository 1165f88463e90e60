"""Which calls went to which engine. A gateway's name for a replica is trusted only where it maps to one engine."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.fleet.agreement import SENT_COLUMNS, SentTotals, compare_totals, sent_totals
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import NO_ENGINE, answering, prefilling
from loadgen.analysis.fleet.other_traffic import TOLERANCE, has_other_traffic, measure_foreign_share, missed_our_calls
from loadgen.analysis.stats.figures import Figure
from loadgen.protocols.outcome import Outcome
from loadgen.store.call import CallPhase
from loadgen.store.metadata import ReplicaSources
from loadgen.store.records import Unknown

_ONLY_REPLICA = "the only replica"  # the name of one that neither a response nor the config names
_UNKNOWN_MISMATCH = 9.0  # more than any foreign share can be
_DISAGGREGATED = "prefill and decode run on separate engines, and chunks show only the decode engine's steps"


@dataclass(frozen=True, eq=False)
class Replica:
    name: str  # the gateway's
    rows: np.ndarray  # the positions of its calls among the run's
    engine: ComponentMetrics | None = None
    gpus: list[ComponentMetrics] = field(default_factory=list)  # none if we cannot tell which they are
    doubt: str | None = None  # why the name may not stand for one engine
    foreign_share: Figure = field(default_factory=lambda: Unknown(NO_ENGINE))  # of its engine's tokens

    @property
    def no_engine(self) -> Unknown:
        """Why `engine` is None."""
        return Unknown(self.doubt or NO_ENGINE)


def _named_replicas(calls: pd.DataFrame, engine_count: int, configured_names: list[str]) -> list[Replica]:
    """One for each name that a response gave."""
    in_load = calls["phase"] != CallPhase.PROBE
    names = calls["replica"].where(in_load)
    if engine_count != 1 or names.nunique() > 1:
        rows_by_name = names.groupby(names).indices
        return [Replica(str(name), np.asarray(rows)) for name, rows in sorted(rows_by_name.items())]
    # With one engine, a call whose response gave no name can only have gone there too.
    if names.nunique():
        name = names.dropna().iloc[0]
    elif len(configured_names) == 1:
        name = configured_names[0]
    else:
        name = _ONLY_REPLICA
    return [Replica(name, np.flatnonzero(in_load))]


def _sent_by_name(calls: pd.DataFrame, replicas: list[Replica]) -> dict[str, SentTotals]:
    """A call that failed before a response named its replica may have reached any, so each allows for it."""
    counted = calls[SENT_COLUMNS]
    if len(replicas) == 1:
        return {replicas[0].name: sent_totals(counted.iloc[replicas[0].rows])}
    nameless = counted[calls["replica"].isna() & (calls["outcome"] != Outcome.OK)]
    return {replica.name: sent_totals(pd.concat([counted.iloc[replica.rows], nameless])) for replica in replicas}


def _as_configured(
    replica: Replica, config: ReplicaSources | None, engines: list[ComponentMetrics], gpus: list[ComponentMetrics]
) -> Replica:
    """With the engine and the GPUs that a config file gives it."""
    if config is None:
        return replica
    replica = replace(replica, gpus=[gpu for gpu in gpus if gpu.sources & set(config.gpus)])
    matches = [engine for engine in engines if engine.source in config.metrics and config.engine in (None, engine.name)]
    if len(matches) > 1:
        doubt = f"the /metrics of {replica.name} has {len(matches)} engines; choose one with `engine`"
        return replace(replica, doubt=doubt)
    return replace(replica, engine=matches[0]) if matches else replica


def _foreign_share_of(engine: ComponentMetrics, sent: SentTotals) -> Figure:
    return measure_foreign_share(compare_totals(sent, [engine]), [engine])


def _mismatch(engine: ComponentMetrics, sent: SentTotals) -> float:
    """How far an engine's counters are from having moved by just these tokens."""
    foreign_share = _foreign_share_of(engine, sent)
    mismatch = _UNKNOWN_MISMATCH if isinstance(foreign_share, Unknown) else abs(foreign_share)
    # Several engines may be within the allowance for calls that were cut off. Prefer the nearest in output.
    ours = sent.output_tokens
    theirs = engine.increase("output_tokens")
    if not isinstance(ours, Unknown) and not isinstance(theirs, Unknown):
        mismatch += 1e-3 * abs(ours - theirs) / max(ours, theirs, 1)
    return mismatch


def _matched_by_tokens(
    replicas: list[Replica], engines: list[ComponentMetrics], sent: dict[str, SentTotals]
) -> list[Replica]:
    """Each replica that lacks an engine gets the one whose counters moved by just its tokens, if there is one."""
    names = [replica.name for replica in replicas if not replica.engine and not replica.doubt]
    free_engines = _unclaimed(engines, replicas)
    if not names or not free_engines:
        return replicas
    mismatches = np.array([[_mismatch(engine, sent[name]) for engine in free_engines] for name in names])
    rows, columns = scipy.optimize.linear_sum_assignment(mismatches)
    matches = {
        names[row]: free_engines[column]
        for row, column in zip(rows, columns, strict=True)
        if mismatches[row, column] <= TOLERANCE
    }
    return [replace(replica, engine=matches.get(replica.name, replica.engine)) for replica in replicas]


def _unclaimed(engines: list[ComponentMetrics], replicas: list[Replica]) -> list[ComponentMetrics]:
    claimed = {replica.engine for replica in replicas}
    return [engine for engine in engines if engine not in claimed]


def _checked_against(engine: ComponentMetrics, replica: Replica, sent: SentTotals) -> Replica:
    foreign_share = _foreign_share_of(engine, sent)
    doubt = None
    if missed_our_calls(foreign_share):
        doubt = f"the engine given for {replica.name} counted fewer tokens than we sent to that name"
    elif engine.schedulers > 1:
        doubt = f"{replica.name} has several data-parallel schedulers behind one name"
    return replace(replica, foreign_share=foreign_share, doubt=doubt)


def _why_no_engine(name: str, engines: list[ComponentMetrics], foreign_share: Figure) -> str:
    if not engines:
        return f"without the engine's /metrics, {name} may stand for several engines or have other traffic"
    if isinstance(foreign_share, Unknown):
        return f"{name} cannot be tied to one engine: {foreign_share.reason}"
    if has_other_traffic(foreign_share):
        return f"{foreign_share:.0%} of the tokens in /metrics were other traffic"
    return f"the tokens sent to {name} match no single engine's counters, so it may stand for several"


def identify_replicas(
    calls: pd.DataFrame,
    configs: list[ReplicaSources],
    engines: list[ComponentMetrics],
    gpus: list[ComponentMetrics],
    foreign_share: Figure,
) -> list[Replica]:
    """`gpus` are those that serve, and `foreign_share` is the whole fleet's."""
    decode_engines = answering(engines)
    config_by_name = {config.name: config for config in configs}
    named = _named_replicas(calls, len(decode_engines), list(config_by_name))
    sent = _sent_by_name(calls, named)
    configured = [_as_configured(replica, config_by_name.get(replica.name), decode_engines, gpus) for replica in named]

    replicas = []
    for replica in _matched_by_tokens(configured, decode_engines, sent):
        if replica.engine:
            replicas.append(_checked_against(replica.engine, replica, sent[replica.name]))
        elif replica.name in config_by_name:
            replicas.append(replica)
        else:
            replicas.append(replace(replica, doubt=_why_no_engine(replica.name, decode_engines, foreign_share)))

    if prefilling(engines):
        return [replace(replica, doubt=_DISAGGREGATED) for replica in replicas]
    if len(replicas) == 1 and len(engines) == 1 and not replicas[0].gpus:
        return [replace(replicas[0], gpus=gpus)]
    return replicas


def idle_engines(replicas: list[Replica], engines: list[ComponentMetrics]) -> list[ComponentMetrics] | Unknown:
    """The engines that got none of our calls, provided that they did nothing else."""
    others = _unclaimed(engines, replicas)
    for engine in others:
        if engine.increase("output_tokens") != 0:
            return Unknown(f"engine {engine.name} of {engine.source} served other traffic, or could not be read")
    return others
