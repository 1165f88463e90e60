"""A mirror's verdict, from sides whose every call is written by hand."""

from pathlib import Path

import numpy as np
import pytest
from support.command import loadgen
from support.synthetic import call

from loadgen.analysis.comparison.metric import MetricName, Verdict
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.errors import ExitStatus
from loadgen.mirror.result import conclude
from loadgen.mirror.settings import resolve
from loadgen.mirror.side import SideName
from loadgen.mirror.side_folder import SideFolder
from loadgen.mirror.state_file import StateFile
from loadgen.mirror.status import recorder_exit_code, status_of_recorder
from loadgen.mirror.stored import read_mirror
from loadgen.mirror.verdict import judge
from loadgen.store.events import Finished, WindowPlanned
from loadgen.store.mirror import MirrorCounts

PATH = Path("mirrored")
EPOCH = 1_700_000_000.0
WINDOW_S = 600
SESSIONS = 60
CALLS = 1200


def write_side(settings, side, slowdown, sessions):
    """Each call has the same work on both sides, and its times have 2% of noise. Gives the number of calls."""
    noise = np.random.default_rng(len(side.name)).normal(1, 0.02, (CALLS, 2))
    folder = SideFolder(settings, side, PATH)
    folder.open(EPOCH)
    folder.note(WindowPlanned(0, 0, 0, WINDOW_S))
    numbers = [number for number in range(CALLS) if number % SESSIONS < sessions]
    for number in numbers:
        ttft_noise, tpot_noise = noise[number].tolist()
        record = call(
            session=f"s{number % SESSIONS}",
            call=number // SESSIONS,
            start_s=number * WINDOW_S / CALLS,
            ttft_s=0.1 * slowdown * ttft_noise,
            tpot_s=0.01 * slowdown * tpot_noise,
            cached_tokens=800,
        )
        folder.record(record, np.linspace(record.ttft_s, record.duration_s, record.chunks).tolist(), "mock", {})
    folder.note(Finished(WINDOW_S))
    folder.close()
    return len(numbers)


class WrittenMirror:
    def __init__(self, serve, shadow_slowdown=1.0, sampled_sessions=SESSIONS, with_primary=True):
        self.settings = resolve({"primary": serve().url if with_primary else None, "shadow": serve().url})
        self.counts = MirrorCounts(calls=CALLS)
        for side in self.settings.sides:
            if side.name is SideName.PRIMARY:
                write_side(self.settings, side, 1.0, SESSIONS)
            else:
                self.counts.copied = write_side(self.settings, side, shadow_slowdown, sampled_sessions)
        StateFile.of(self.settings, EPOCH, self.counts).write(PATH)

    def judge(self):
        return judge(read_mirror(PATH), Tolerance())


@pytest.mark.parametrize(
    ("shadow_slowdown", "verdict", "status"),
    [(1.0, Verdict.PASS, ExitStatus.OK), (1.4, Verdict.REGRESSION, ExitStatus.REGRESSION)],
)
def test_an_equal_shadow_passes_and_a_slower_one_is_a_regression(serve, shadow_slowdown, verdict, status):
    mirror = WrittenMirror(serve, shadow_slowdown)
    result = conclude(mirror.settings, PATH, EPOCH, mirror.counts)
    assert result.comparison.verdict == verdict
    assert result.comparison.metrics[MetricName.TTFT_P50].verdict == verdict
    assert result.comparison.metrics[MetricName.TPOT_P50].verdict == verdict
    assert status_of_recorder(recorder_exit_code(result.status)) is status
    assert loadgen("compare", PATH / "primary", PATH / "shadow").status == status


def test_a_slower_shadow_with_less_load_has_no_verdict(serve):
    comparison = WrittenMirror(serve, shadow_slowdown=1.4, sampled_sessions=SESSIONS // 5).judge()
    assert comparison.exit_status == ExitStatus.INCONCLUSIVE
    assert comparison.metrics[MetricName.TTFT_P50].verdict == Verdict.INCONCLUSIVE
    assert "--sample 1 would match" in comparison.obstacles[0]


def test_copies_from_another_proxy_have_no_verdict(serve):
    comparison = WrittenMirror(serve, with_primary=False).judge()
    assert comparison.exit_status == ExitStatus.INCONCLUSIVE
    assert "no call can be paired" in comparison.obstacles[0]
