"""What a run says on standard error, where that is a log."""

from pathlib import Path

from support.command import FIXTURES

from loadgen.report.run import progress
from loadgen.store.drive_status import CallTotals, LoadProgress, RunPhase
from loadgen.store.metadata_file import read_metadata


def test_an_experiment_announces_only_its_first_run(capsys):
    reporter = progress.Progress(announce_once=True)
    for _ in range(2):
        reporter.announce_run(read_metadata(FIXTURES / "released" / "run"), 1234, 567, Path("out"))
    assert capsys.readouterr().err.splitlines() == [
        "Sending        smoke: 3 users; 6 s measured after 1 s of warm-up; affinity on",
        "To             the simulated fleet at http://127.0.0.1:44007/v1/chat/completions, model sim, tagged loadgen",
        "Window         262,144 tokens",
        "Estimate       about 1,200 calls of 570 prompt tokens each, if replies come at 67 tokens/s",
        "Results        out",
    ]


def test_a_log_gets_a_line_at_each_new_phase(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_EVERY_S", float("inf"))
    totals = CallTotals(ok=1200, failed=1, cached_tokens=75, prompt_tokens_with_cache_count=100)
    reporter = progress.Progress()
    reporter.update(LoadProgress(RunPhase.WARMUP))
    reporter.update(LoadProgress(RunPhase.WARMUP, in_flight=3))
    reporter.update(LoadProgress(RunPhase.MEASURING, left_s=30.2, in_flight=4, totals=totals))
    assert capsys.readouterr().err.splitlines() == [
        "[warm-up] 0 ok, 0 failed, 0 in flight",
        "[measuring] 1,200 ok, 1 failed, 4 in flight, 75% cached, 30 s left",
    ]
