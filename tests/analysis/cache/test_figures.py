"""The cache's figures, from sessions whose second call could hit 1,024 tokens."""

from support.synthetic import Synthetic

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.groups import GroupHitRate
from loadgen.analysis.cache.misses import TokenSource
from loadgen.store.records import Unknown
from loadgen.store.warnings import WarningKind

COULD_HIT = 20 * 1024
NEW = 20 * 1536


def sessions(**second_call):
    return Synthetic(duration_s=20).add_sessions(20, **second_call)


def counts(summary):
    """The causes that have any tokens."""
    return {cause: count for cause, count in summary.cache.tokens.items() if count and not isinstance(count, Unknown)}


def warned(summary):
    return [warning.kind for warning in summary.warnings]


def test_a_cache_that_holds_everything_is_ideal():
    cache = sessions(wait_s=30).analyse("run").figures.cache
    assert cache.hit_rate == cache.ideal_hit_rate == 0.4
    assert cache.by_situation["session_start"] == GroupHitRate(calls=20, hit_rate=0)
    assert cache.by_situation["within_turn"] == GroupHitRate(calls=20, hit_rate=2 / 3)
    assert cache.by_idle["10-60 s"] == GroupHitRate(calls=20, hit_rate=2 / 3)


def test_calls_that_leave_their_replica_are_warned_of():
    summary = sessions(replica="b", cached_tokens=0).analyse("run").figures
    assert counts(summary) == {Cause.OTHER_REPLICA: COULD_HIT, Cause.NEW: NEW}
    assert summary.cache.stickiness == 0
    assert warned(summary) == [WarningKind.AFFINITY_NOT_IN_EFFECT]


def test_a_deployment_that_hides_two_replicas_never_shows_eviction():
    run = sessions(cached_tokens=0)
    halves = {name: lambda at_s, counter=counter: counter(at_s) / 2 for name, counter in run.counters().items()}
    summary = run.add_engine("0", **halves).add_engine("1", **halves).analyse("run").figures
    assert counts(summary) == {Cause.UNKNOWN: COULD_HIT, Cause.NEW: NEW}
    assert "may stand for several" in summary.split.gpu_time.prefill_share.reason
    assert [finding.kind for finding in summary.findings] == ["unknown_loss"]


def test_without_cached_tokens_per_call_the_metrics_totals_are_used():
    run = sessions(replica=lambda n: "ab"[n % 2], cached_tokens=lambda n: 0 if n % 2 else 1024)
    run.add_engine("0", **run.counters("a")).add_engine("1", **run.counters("b"))
    for call in run.calls:
        call.cached_tokens = None
    summary = run.analyse("run").figures
    assert summary.cache.tokens_from == TokenSource.METRICS
    assert counts(summary) == {Cause.HIT: COULD_HIT / 2, Cause.OTHER_REPLICA: COULD_HIT / 2, Cause.NEW: NEW}
    assert isinstance(summary.cache.hit_rate, Unknown)
    assert isinstance(summary.cache.tokens[Cause.EVICTED], Unknown)
    assert "no hit rate by situation" in summary.cache.note


def test_causes_cover_the_calls_that_gave_no_cached_tokens():
    summary = sessions(cached_tokens=lambda n: None if n % 2 else 1024).analyse("run").figures
    assert summary.cache.tokens_from == TokenSource.SOME_CALLS
    assert counts(summary) == {Cause.HIT: COULD_HIT / 2, Cause.UNKNOWN: COULD_HIT / 2, Cause.NEW: NEW}
    assert warned(summary) == [WarningKind.HIT_RATE_PARTIAL]


def test_responses_with_no_hits_are_not_taken_for_eviction():
    run = sessions()
    run.add_engine(**run.counters())
    for call in run.calls:
        call.cached_tokens = 0
    summary = run.analyse("run").figures
    assert counts(summary) == {Cause.HIT: COULD_HIT, Cause.NEW: NEW}
    assert warned(summary) == [WarningKind.CACHED_TOKENS_CONTRADICTED]
    assert summary.findings == []
