"""What `size` is given: the flags, the GPU, and the traffic of one person."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from loadgen.config import units
from loadgen.config.validation import Count, Share, Strict
from loadgen.errors import BadInput, suggest
from loadgen.sizing.model import Model, find_model
from loadgen.store.folder import RUN
from loadgen.traces.source import load_workload
from loadgen.workload.shape import inspected
from loadgen.workload.steady import NOMINAL_TPOT_S, SteadyState

# The makers' figures: memory in bytes, and bandwidth in bytes a second.
GPUS = {"h100": (80e9, 3.35e12), "h200": (141e9, 4.8e12), "rtx4090": (24e9, 1.008e12)}


def _bytes(value: object) -> float:
    if not (match := re.fullmatch(r"([\d.,]+) ?([mgt])(i?)b(/s)?", str(value).strip().lower())):
        raise ValueError("give a size with its unit, like 30GB, 28GiB or 3.35TB/s")
    return units.count(match[1]) * (1024 if match[3] else 1000) ** ("mgt".index(match[2]) + 2)


Bytes = Annotated[float, BeforeValidator(_bytes), Field(gt=0, le=1e16)]
Positive = Annotated[Count, Field(ge=1, le=10_000_000)]


class Question(Strict):
    workload: str = "copilot"
    people: Positive
    gpu: str = "h100"
    gpu_memory: Bytes | None = None
    gpu_bandwidth: Bytes | None = None
    model: str | None = None
    layers: Positive | None = None
    kv_heads: Positive | None = None
    head_size: Positive | None = None
    weights: Bytes | None = None
    kv_dtype: Literal["bf16", "fp16", "fp8"] = "bf16"
    duty_cycle: Share | None = Field(default=None, gt=0)
    in_flight: float | None = Field(default=None, gt=0, le=1000)
    context: Positive | None = None
    session_tokens: Positive | None = None
    shared_prefix: Count | None = None
    interactivity: float = Field(default=20.0, gt=0, le=100_000)
    tensor_parallel: int | None = Field(default=None, ge=1, le=64)

    @property
    def value_bytes(self) -> int:
        return 1 if self.kv_dtype == "fp8" else 2

    def card(self) -> tuple[str, float, float]:
        if self.gpu_memory and self.gpu_bandwidth:
            return "given GPU", self.gpu_memory, self.gpu_bandwidth
        if (name := re.sub(r"[ -]", "", self.gpu.lower())) not in GPUS:
            raise BadInput(
                f"--gpu: unknown '{self.gpu}'. {suggest(name, GPUS)} Or give --gpu-memory and --gpu-bandwidth."
            )
        return name.upper(), self.gpu_memory or GPUS[name][0], self.gpu_bandwidth or GPUS[name][1]

    def sized_model(self) -> Model:
        shape = (self.layers, self.kv_heads, self.head_size)
        if bool(self.model) == any(shape) or (any(shape) and not all(shape)):
            raise BadInput("Give --model (a preset or a config.json), or else --layers, --kv-heads and --head-size.")
        model = find_model(self.model) if self.model else Model("given model", *(number or 0 for number in shape))  # type: ignore[arg-type]
        if not (self.weights or model.weights_bytes):
            raise BadInput("The size of the model's weights is not known. Give --weights, such as 30GB.")
        return replace(model, weights_bytes=self.weights, weights_estimated=False) if self.weights else model


@dataclass(frozen=True)
class Traffic:
    """Of one person."""

    source: str
    duty_cycle: float  # calls in flight, on average
    calls_per_s: float
    mean_tokens: float
    long_tokens: float  # p95 of the prompt, with a mean reply
    shared_tokens: float
    notes: tuple[str, ...] = ()


def _of_run(path: Path, interactivity: float) -> Traffic:
    from loadgen.analysis.window import ends, measured_window
    from loadgen.store.run import load

    run = load(path)
    calls, window, scale = (
        run.calls[run.calls["phase"].isin(["warmup", "measure"])],
        measured_window(run),
        run.job.fit.scale,
    )
    good = calls[calls["measured"] & (calls["outcome"] == "ok") & calls["prompt_tokens"].notna()]
    if not run.job.users or good.empty or window.loaded_s <= window.start_s:
        raise BadInput(f"{path} does not show one person's traffic: give a run with --users in which calls succeeded.")
    busy_s = (
        ends(calls).clip(window.start_s, window.loaded_s) - calls["start_s"].clip(window.start_s, window.loaded_s)
    ).sum()
    person_s = run.job.users * (window.loaded_s - window.start_s) + good["wait_cut_s"][good["agent"] == "main"].sum()
    decoding_s = (good["duration_s"] - good["ttft_s"]).sum()
    slower_s = max(0.0, good["output_tokens"].sum() / scale / interactivity - decoding_s)
    busy_s, person_s = busy_s + slower_s, person_s + slower_s
    prompts, begun = good["prompt_tokens"] / scale, (good["start_s"] <= window.loaded_s).sum()
    notes = [f"The run's lengths were scaled by {scale:g}. They are scaled back here."] * (scale < 1)
    notes += ["The run was simulated, and so is its duty cycle."] * bool(run.description["simulated"])
    longest, shared = (
        prompts.quantile(0.95) + good["output_tokens"].mean() / scale,
        good["prefix_tokens"].median() / scale,
    )
    return Traffic(
        f"the run in {path}", busy_s / person_s, begun / person_s, prompts.mean(), longest, shared, tuple(notes)
    )


def traffic(question: Question) -> Traffic:
    """The duty cycle is taken at the wanted interactivity, where calls are in flight the longest."""
    if ((path := Path(question.workload).expanduser()) / RUN).exists():
        return _of_run(path, question.interactivity)
    workload = load_workload(question.workload)
    if workload.trace and not workload.trace.has_sessions:
        raise BadInput(f"{question.workload} has no sessions, so it does not show one person's traffic.")
    steady, shape = (
        SteadyState(workload, 0, float("inf"), True),
        inspected(workload, 0, min(len(workload.recorded) or 500, 5000)),
    )
    for figure in ("output_tokens", "think_time_s"):
        if reason := shape["missing"].get(figure):
            raise BadInput(f"{question.workload} does not show one person's traffic: {reason}.")
    slower_s = steady.calls_per_session * steady.output_tokens_per_call * (1 / question.interactivity - NOMINAL_TPOT_S)
    session_s = steady.session_s + slower_s * min(1.0, 1 / max(steady.duty_cycle, 1e-9))
    heads = [session.agents[0].steps[0].head.tokens for session in workload.sample()]
    return Traffic(
        workload.name,
        (steady.duty_cycle * steady.session_s + slower_s) / session_s,
        steady.calls_per_session / session_s,
        shape["prompt_tokens"]["mean"],
        shape["prompt_tokens"]["p95"] + shape["output_tokens"]["mean"],
        sum(heads) / len(heads),
        tuple(shape.get("notes", ())),
    )
