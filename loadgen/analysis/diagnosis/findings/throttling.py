"""GPUs lower their clocks, for heat or for power."""

from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.gpu.energy import throttled
from loadgen.analysis.window import Window

_MIN_SHARE = 0.05  # of a GPU's samples


def _clock_drop(gpu: ComponentMetrics, window: Window) -> float:
    """How far its mean clock in the window was below its highest of the run, as a share. 0 if it was not sampled."""
    in_window = gpu.within("sm_clock_mhz", window.start_s, window.end_s)
    if not in_window.any():
        return 0.0
    return float(1 - in_window.mean() / gpu.series["sm_clock_mhz"].values.max())


def find(facts: Facts) -> Finding | None:
    window = facts.summary.window
    gpus = facts.fleet.gpus
    states = {gpu: throttled(gpu, window) for gpu in gpus}
    slowed = {gpu: state for gpu, state in states.items() if state.share >= _MIN_SHARE}
    if not slowed:
        return None
    reasons = ", ".join(sorted({reason for state in slowed.values() for reason in state.reasons}))
    worst_share = max(state.share for state in slowed.values())
    lost_s = facts.request_s * sum(_clock_drop(gpu, window) for gpu in slowed) / len(gpus)
    return Finding(
        kind="throttling",
        title="The GPU is throttling",
        evidence=f"{len(slowed)} of {len(gpus)} GPUs reported {reasons}, in up to {worst_share:.0%} of samples.",
        advice="Check their cooling and power supply (nvidia-smi -q -d PERFORMANCE,TEMPERATURE), and run again.",
        time_lost_s=lost_s or None,
    )
