"""Running the stages, so that one which fails or is cut off loses only itself."""

import sys
import tempfile
import time
import traceback
from pathlib import Path

from gpu_check.comparison import LoadComparison, compare_stage
from gpu_check.folder import CHECK, TABLE, save_stage, save_text
from gpu_check.meter import open_meter
from gpu_check.records import CheckRecord, Device, StageRecord
from gpu_check.server import ModelServer, ServerFailed
from gpu_check.stages import Bench, Stage, StageFailed, load_s, run_stage
from gpu_check.table import Table, table_of
from loadgen import __version__
from loadgen.store.records import Unknown, known


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def start_server(device: Device) -> ModelServer:
    """A failed capture can leave CUDA unusable, so the attempt without graphs is a new process."""
    if device is Device.CUDA:
        try:
            server = ModelServer(device, cuda_graphs=True)
            if server.started.served.is_correct:
                return server
            server.close()
        except ServerFailed:
            pass
        _note("The model did not start, or gave wrong results. Trying again without CUDA graphs.")
    return ModelServer(device, cuda_graphs=False)


class Check:
    def __init__(self, device: Device, stages: list[Stage], scale: float, nvml_index: int | None, out: Path) -> None:
        """Raises BadInput or ServerFailed if the model cannot start."""
        _note("Building the model, and testing it against one plain forward pass.")
        began_s = time.monotonic()
        self._server = start_server(device)
        self._stages = stages
        self._scale = scale
        self._out = out
        self._needs_restart = False
        meter = open_meter(self._server.started.gpu_uuid, nvml_index)
        self._meter = known(meter)
        self._record = CheckRecord(
            loadgen_version=__version__,
            served=self._server.started.served,
            energy_gpu=self._meter.name if self._meter else None,
            why_no_energy=meter.reason if isinstance(meter, Unknown) else None,
            start_s=round(time.monotonic() - began_s, 1),
            planned=list(stages),
        )
        self._loads: dict[str, LoadComparison | Unknown] = {}

    def run(self) -> Table:
        try:
            table = self._save()
            with tempfile.TemporaryDirectory() as work:
                for number, stage in enumerate(self._stages, 1):
                    seconds = load_s(stage, self._scale)
                    _note(f"Stage {number} of {len(self._stages)}: {stage}, with {seconds:.0f} s of load.")
                    self._run_stage(stage, Path(work))
                    table = self._save()
            return table
        finally:
            self._server.close()

    def _run_stage(self, stage: Stage, work: Path) -> None:
        began_s = time.monotonic()
        (work / stage).mkdir()
        failure = self._failure_of(stage, work)
        self._needs_restart = failure is not None
        private = {f"{work}/": "../"} | ({self._meter.uuid: "GPU-0"} if self._meter else {})
        save_stage(self._out, stage, work / stage, private)
        self._record.stages[stage] = StageRecord(seconds=round(time.monotonic() - began_s, 1), failure=failure)
        save_text(self._out, CHECK, self._record.model_dump_json(indent=2) + "\n")
        if failure:
            _note(f"It failed: {failure}.")
        if stage is not Stage.FIT:
            self._loads[stage] = compare_stage(self._out, self._record, stage)

    def _failure_of(self, stage: Stage, work: Path) -> str | None:
        try:
            if self._needs_restart:
                self._server.close()
                self._server = ModelServer(self._record.served.device, self._record.served.cuda_graphs)
            run_stage(Bench(self._server, self._meter, work, self._scale), stage)
        except (StageFailed, ServerFailed) as failure:
            return str(failure)
        except Exception as fault:  # the GPU may not be had again, so the other stages still run
            traceback.print_exc()
            return f"a fault of the check's own ({type(fault).__name__})"
        return None

    def _save(self) -> Table:
        table = table_of(self._record, self._loads)
        save_text(self._out, CHECK, self._record.model_dump_json(indent=2) + "\n")
        save_text(self._out, TABLE, table.text)
        return table
