"""What the check's processes tell each other, and what its folder stores. Give a new field a default."""

from enum import StrEnum

from pydantic import BaseModel

from gpu_check.step import Timing

MOST_DISAGREEMENT = 0.15  # 32 layers in BF16 round to about 0.03, and reading a wrong block gives over 0.7


class Device(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class Served(BaseModel):
    """The model, and what it runs on."""

    device: Device
    device_name: str
    torch_version: str
    model: str
    parameters: int
    vocabulary: int
    slots: int  # of the KV pool
    kv_tokens: int
    step_tokens: int
    window: int
    cuda_graphs: bool
    disagreement: float  # of the logits of steps through the pool, with those of one plain pass

    @property
    def is_correct(self) -> bool:
        return self.disagreement <= MOST_DISAGREEMENT


class Started(BaseModel):
    """The model's first message."""

    served: Served
    gpu_uuid: str | None  # as NVML writes it


class ReplayKind(StrEnum):
    DECODE_ONLY = "decode_only"  # the steps that held no prefill
    DECODE_PART = "decode_part"  # the steps that held both, without their prefill
    WITH_PREFILL = "with_prefill"  # the steps that held any prefill, whole


class StepRecord(BaseModel):
    end_s: float  # Unix time
    device_s: float
    calls: int  # that decoded
    context_tokens: int  # theirs
    prefill_tokens: int

    def is_of(self, kind: ReplayKind) -> bool:
        if kind is ReplayKind.DECODE_ONLY:
            return not self.prefill_tokens
        return self.prefill_tokens > 0 and (kind is ReplayKind.WITH_PREFILL or self.calls > 0)


class Replay(BaseModel):
    """Steps of one kind, run again once the load has ended."""

    steps: list[int]  # their places among the window's steps. One may come several times
    timings: list[Timing]


class Counter(BaseModel):
    """NVML's energy counter, at each moment that it was seen to move."""

    times_s: list[float] = []  # Unix times
    joules: list[float] = []


class DeviceRecord(BaseModel):
    """All that the true figures of one load are worked out from. Times are Unix times."""

    window_start_s: float
    window_end_s: float
    steps: list[StepRecord]  # those that overlap the window
    replays: dict[ReplayKind, Replay]
    rest_start_s: float  # the device then did nothing
    rest_end_s: float
    counter: Counter = Counter()


class StageRecord(BaseModel):
    seconds: float
    failure: str | None = None


class CheckRecord(BaseModel):
    """check.json"""

    format_version: int = 1
    loadgen_version: str
    served: Served
    energy_gpu: str | None  # the name of the GPU whose counter was read
    why_no_energy: str | None
    start_s: float  # how long the model took to start
    planned: list[str]  # the stages, in order
    stages: dict[str, StageRecord] = {}  # those that have ended
