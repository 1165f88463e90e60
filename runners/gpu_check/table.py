"""The check's results in Markdown: estimated beside true."""

from dataclasses import dataclass

from gpu_check.comparison import LoadComparison
from gpu_check.records import CheckRecord, Device
from gpu_check.stages import Stage
from gpu_check.truth import TrueEnergy
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.errors import ExitStatus
from loadgen.store.records import Unknown

MOST_TIME_ERROR = 0.03
LONG_TOKENS = 64_000
# Beyond these, the truth is itself in doubt
_MOST_SPEED_CHANGE = 0.15  # between a load and its replay. A smaller one is corrected well enough
_MOST_ENERGY_MISFIT = 0.05


@dataclass(frozen=True)
class Table:
    text: str
    status: ExitStatus


class _Notes:
    """Formats figures. Why any is null goes under the tables."""

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}

    def add(self, line: str) -> None:
        self.lines[f"- {line.rstrip('.')}."] = None

    def cell(self, load: str, figure: Figure, form: str, factor: float = 1) -> str:
        if isinstance(figure, Unknown):
            self.add(f"Null in {load}: {figure.reason}")
            return "null"
        return format(factor * figure, form)

    def percent(self, load: str, share: Figure) -> str:
        return self.cell(load, share, ".1f", 100)


def _markdown(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: list[str]) -> str:
        figures = map(str.rjust, cells[1:], widths[1:])
        return f"| {' | '.join([cells[0].ljust(widths[0]), *figures])} |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return ["", title, "", *map(line, [header, rule, *rows])]


def _time_row(name: str, load: LoadComparison, notes: _Notes) -> list[str]:
    estimate = load.measured.split.gpu_time
    share = notes.percent(name, estimate.prefill_share)
    if not isinstance(estimate.prefill_share, Unknown):
        share += f" ({notes.percent(name, estimate.prefill_share_low)}-"
        share += f"{notes.percent(name, estimate.prefill_share_high)})"
    idle_s = estimate.idle_s
    if not isinstance(load.replay_over_run, Unknown) and abs(load.replay_over_run - 1) > _MOST_SPEED_CHANGE:
        notes.add(f"The device's speed was unsteady in {name}, so its true share is itself in doubt")
    return [
        name,
        f"{load.measured.calls.total:,}",
        share,
        notes.percent(name, load.time.prefill_share),
        notes.cell(name, load.time_error, "+.1f", 100),
        notes.percent(name, idle_s if isinstance(idle_s, Unknown) else 1 - idle_s / load.time.wall_s),
        notes.percent(name, load.time.busy_s / load.time.wall_s),
        notes.cell(name, load.replay_over_run, ".2f"),
    ]


def _energy_row(name: str, load: LoadComparison, notes: _Notes) -> list[str]:
    share = load.measured.split.energy.prefill_share
    joules = load.measured.energy.joules
    true = load.energy
    if isinstance(true, Unknown):
        null = notes.cell(name, true, "")
        return [name, notes.cell(name, joules, ",.0f"), null, notes.percent(name, share), null, null, null]
    if abs(true.sum_over_count - 1) > _MOST_ENERGY_MISFIT:
        notes.add(f"The replays of {name} do not add up to its energy, so its true share of that is itself in doubt")
    return [
        name,
        notes.cell(name, joules, ",.0f"),
        f"{true.counted_j:,.0f}",
        notes.percent(name, share),
        notes.percent(name, true.prefill_share),
        notes.cell(name, share if isinstance(share, Unknown) else share - true.prefill_share, "+.1f", 100),
        f"{true.sum_over_count:.2f}",
    ]


def _twin_row(name: str, predicted: Figure, measured: Figure, notes: _Notes) -> list[str]:
    """From seconds."""
    over = ratio(predicted, measured, "it was measured as 0")
    error = over if isinstance(over, Unknown) else over - 1
    return [
        name,
        notes.cell("the prediction", predicted, ",.1f", 1000),
        notes.cell(Stage.LONG_CONTEXT, measured, ",.1f", 1000),
        "null" if isinstance(error, Unknown) else f"{error:+.0%}",
    ]


def _time_section(loads: dict[str, LoadComparison], notes: _Notes) -> list[str]:
    header = ["Load", "Calls", "Est. prefill", "True prefill", "Error", "Est. busy", "True busy", "Replay over run"]
    rows = [_time_row(name, load, notes) for name, load in loads.items()]
    title = "Time on the device in percent, estimated (with its interval) and true. Errors are in points."
    return _markdown(title, header, rows)


def _energy_section(check: CheckRecord, loads: dict[str, LoadComparison], notes: _Notes) -> list[str]:
    if check.why_no_energy:
        return ["", f"Energy is null: {check.why_no_energy}."]
    title = f"Energy of the {check.energy_gpu}, with shares in percent."
    if updates_s := [load.energy.update_s for load in loads.values() if isinstance(load.energy, TrueEnergy)]:
        title += f" Its counter was seen to move every {1000 * max(updates_s):.0f} ms."
    if check.served.device is Device.CPU:
        title += " That GPU did not run the model."
    header = ["Load", "Est. joules", "True joules", "Est. prefill", "True prefill", "Error", "Replays over count"]
    return _markdown(title, header, [_energy_row(name, load, notes) for name, load in loads.items()])


def _twin_section(load: LoadComparison | None, notes: _Notes) -> list[str]:
    if not load:
        return []
    if load.median_prompt_tokens < LONG_TOKENS:
        notes.add(
            f"This card's KV cache is too small for {LONG_TOKENS:,} tokens, so the long contexts were scaled down"
        )
    if not load.predicted:
        notes.add("No twin predicted the long contexts")
        return []
    prediction = load.predicted.prediction
    if prediction and prediction.recorded.outside_measured_range:
        notes.add("The long contexts lie outside what the fit measured, so the twin's costs are extrapolated")
    predicted = load.predicted.latency
    measured = load.measured.latency
    rows = []
    spreads = {"TTFT": (predicted.ttft_s, measured.ttft_s), "TPOT": (predicted.tpot_s, measured.tpot_s)}
    for name, (predicted_s, measured_s) in spreads.items():
        rows.append(_twin_row(f"{name} p50, ms", predicted_s.p50, measured_s.p50, notes))
        if not isinstance(measured_s.p90, Unknown):  # it takes 50 calls
            rows.append(_twin_row(f"{name} p90, ms", predicted_s.p90, measured_s.p90, notes))
    title = f"The twin, on a load that it did not see. The median prompt had {load.median_prompt_tokens:,.0f} tokens."
    return _markdown(title, ["Figure", "Predicted", "Measured", "Error"], rows)


def _heading(check: CheckRecord) -> list[str]:
    served = check.served
    graphs = " Decode ran without CUDA graphs." if served.device is Device.CUDA and not served.cuda_graphs else ""
    lines = [
        f"{served.model}, of {served.parameters:,} parameters, on {served.device_name} with PyTorch "
        f"{served.torch_version}: {served.kv_tokens:,} KV tokens, and {served.step_tokens:,} tokens a step.{graphs}",
        f"Against one plain forward pass, its logits have a relative error of {served.disagreement:.1g}.",
    ]
    if served.device is Device.CPU:
        lines.append("This is a rehearsal, and says nothing of any GPU.")
    return lines


def _faults(check: CheckRecord, loads: dict[str, LoadComparison | Unknown]) -> list[str]:
    """What makes the check inconclusive."""
    faults = [] if check.served.is_correct else ["The model's steps gave wrong results, so trust none of these figures"]
    for stage in check.planned:
        load = loads.get(stage)
        if stage not in check.stages:
            faults.append(f"The stage {stage} did not end")
        elif failure := check.stages[stage].failure:
            faults.append(f"The stage {stage} failed: {failure}")
        elif isinstance(load, Unknown):
            faults.append(f"The stage {stage} has no figures: {load.reason}")
        elif load:
            faults += [f"The run {stage} is not valid: {problem.message}" for problem in load.measured.problems]
            if isinstance(load.time_error, Unknown):
                faults.append(f"loadgen gave no time split for {stage}")
    return faults


def _conclusion(compared: dict[str, LoadComparison], faults: list[str]) -> tuple[list[str], ExitStatus]:
    errors = {name: load.time_error for name, load in compared.items()}
    met = {name: abs(error) <= MOST_TIME_ERROR for name, error in errors.items() if not isinstance(error, Unknown)}
    points = f"{100 * MOST_TIME_ERROR:.0f} points"
    lines = []
    if within := [name for name in met if met[name]]:
        lines.append(f"The time split is within {points} in: {', '.join(within)}.")
    if missed := [name for name in met if not met[name]]:
        lines.append(f"The time split is off by more than {points} in: {', '.join(missed)}.")
    if not faults:
        return lines, ExitStatus.REGRESSION if missed else ExitStatus.OK
    lines += ["The check is inconclusive.", *(f"{fault.rstrip('.')}." for fault in faults)]
    if len(met) < len(errors) or any(load.measured.problems for load in compared.values()):
        lines.append('Run it again with nothing else on this machine, or for longer with ARGS="--scale 3".')
    return lines, ExitStatus.INCONCLUSIVE


def table_of(check: CheckRecord, loads: dict[str, LoadComparison | Unknown]) -> Table:
    compared = {name: load for name, load in loads.items() if isinstance(load, LoadComparison)}
    notes = _Notes()
    lines = _heading(check)
    lines += _time_section(compared, notes)
    lines += _energy_section(check, compared, notes)
    lines += _twin_section(compared.get(Stage.LONG_CONTEXT), notes)
    if notes.lines:
        lines += ["", *notes.lines]
    conclusion, status = _conclusion(compared, _faults(check, loads))
    return Table("\n".join([*lines, "", *conclusion]) + "\n", status)
