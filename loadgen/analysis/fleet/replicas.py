"""Which calls went to which engine. A gateway's name is trusted only where it maps to one engine."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.fleet import agreement as servers
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import NO_ENGINE, answering, prefilling
from loadgen.analysis.stats.figures import Figure
from loadgen.protocols.outcome import OK
from loadgen.store.records import Unknown
from loadgen.store.run import Run

ONLY = "the only replica"


@dataclass
class Replica:
    name: str
    rows: np.ndarray  # positions in the run's calls
    engine: ComponentMetrics | None = None
    gpus: list[ComponentMetrics] = field(default_factory=list)
    doubt: str | None = None  # why the name may not stand for one engine
    foreign_share: Figure = field(default_factory=lambda: Unknown(NO_ENGINE))

    @property
    def obstacle(self) -> Unknown | None:
        """Why its GPU time cannot be estimated."""
        if not self.doubt and servers.is_foreign(self.foreign_share):
            return Unknown(f"{self.foreign_share:.0%} of the tokens on {self.name} were other traffic")
        return Unknown(self.doubt) if self.doubt else None


def _groups(calls: pd.DataFrame, engines: list[ComponentMetrics]) -> dict[str, np.ndarray]:
    load = calls["phase"] != "probe"
    names = calls["replica"].where(load)
    if len(engines) == 1 and names.nunique() <= 1:  # then a call that has no name can only have gone there too
        return {names.dropna().iloc[0] if names.nunique() else ONLY: np.flatnonzero(load)}
    return {str(name): np.asarray(rows) for name, rows in sorted(names.groupby(names).indices.items())}


def _mismatch(sent: dict[str, Any], engine: ComponentMetrics) -> Figure:
    return servers.mismatch(servers.agreement(sent, [engine]), [engine])


def _configured(
    replica: Replica, entry: dict[str, Any], engines: list[ComponentMetrics], gpus: list[ComponentMetrics]
) -> None:
    found = [e for e in engines if e.source in entry["metrics"] and entry["engine"] in (None, e.name)]
    replica.gpus = [gpu for gpu in gpus if gpu.sources & set(entry["gpus"])]
    replica.engine = found[0] if len(found) == 1 else None
    if len(found) > 1:
        replica.doubt = f"the /metrics of {replica.name} has {len(found)} engines; choose one with `engine`"


def _match(unmapped: list[Replica], free: list[ComponentMetrics], sent: dict[str, Any]) -> None:
    """Pair names with the engines whose counters moved by just their tokens."""
    gaps = [[_mismatch(sent[replica.name], engine) for engine in free] for replica in unmapped]
    cost = np.array([[9.0 if isinstance(gap, Unknown) else abs(gap) for gap in row] for row in gaps])
    # Among engines within the allowance for cut-off calls, prefer the nearest in output.
    for i, replica in enumerate(unmapped):
        for j, engine in enumerate(free):
            ours, theirs = sent[replica.name]["output_tokens"][0], engine.increase("output_tokens")
            if not isinstance(ours, Unknown) and not isinstance(theirs, Unknown):
                cost[i, j] += 1e-3 * abs(ours - theirs) / max(ours, theirs, 1)
    for i, j in zip(*scipy.optimize.linear_sum_assignment(cost), strict=True) if cost.size else ():
        if cost[i, j] <= servers.TOLERANCE:
            unmapped[i].engine = free[j]


def _why_unmapped(name: str, engines: list[ComponentMetrics], fleet_mismatch: Figure) -> str:
    if not engines:
        return f"without the engine's /metrics, {name} may stand for several engines or have other traffic"
    if isinstance(fleet_mismatch, Unknown):
        return f"{name} cannot be tied to one engine: {fleet_mismatch.reason}"
    if fleet_mismatch > servers.TOLERANCE:
        return f"{fleet_mismatch:.0%} of the tokens in /metrics were other traffic"
    return f"the tokens sent to {name} match no single engine's counters, so it may stand for several"


def identify(
    run: Run, engines: list[ComponentMetrics], gpus: list[ComponentMetrics], fleet_mismatch: Figure
) -> list[Replica]:
    disaggregated, engines = bool(prefilling(engines)), answering(engines)
    calls, entries = run.calls, {entry["name"]: entry for entry in run.description.get("replicas", [])}
    replicas = [Replica(name, rows) for name, rows in _groups(calls, engines).items()]
    if [replica.name for replica in replicas] == [ONLY] and len(entries) == 1:
        replicas[0].name = next(iter(entries))
    counted = calls[servers.COUNTED]
    nameless = counted[calls["replica"].isna() & (calls["outcome"] != OK) & (len(replicas) > 1)]
    sent = {r.name: servers.sent(pd.concat([counted.iloc[r.rows], nameless])) for r in replicas}
    for replica in replicas:
        if replica.name in entries:
            _configured(replica, entries[replica.name], engines, gpus)
    taken = [id(replica.engine) for replica in replicas]
    _match([r for r in replicas if not r.engine and not r.doubt], [e for e in engines if id(e) not in taken], sent)
    for replica in replicas:
        if replica.engine:
            replica.foreign_share = _mismatch(sent[replica.name], replica.engine)
            if not isinstance(replica.foreign_share, Unknown) and replica.foreign_share < -servers.TOLERANCE:
                replica.doubt = f"the engine given for {replica.name} counted fewer tokens than we sent to that name"
            elif replica.engine.info.get("schedulers", 1) > 1:
                replica.doubt = f"{replica.name} has several data-parallel schedulers behind one name"
        elif replica.name not in entries:
            replica.doubt = _why_unmapped(replica.name, engines, fleet_mismatch)
        if disaggregated:
            replica.doubt = "prefill and decode run on separate engines, and chunks show only the decode engine's steps"
    if len(replicas) == 1 == len(engines) and not replicas[0].gpus and not disaggregated:
        replicas[0].gpus = gpus
    return replicas


def idle_engines(replicas: list[Replica], engines: list[ComponentMetrics]) -> list[ComponentMetrics] | Unknown:
    """The engines that got none of our calls, provided that they did nothing else."""
    others = [engine for engine in engines if all(engine is not replica.engine for replica in replicas)]
    for engine in others:
        if engine.increase("output_tokens") != 0:
            return Unknown(f"engine {engine.name} of {engine.source} served other traffic, or could not be read")
    return others
