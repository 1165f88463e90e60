"""Run folders made in virtual time: the simulator's engines under a closed loop, with their true figures beside them.

    run = simulate(tmp_path, Load(users=8, duration_s=60), replicas=2, stream_interval=4)
    assert run.summary.split.gpu_time.prefill_share == pytest.approx(run.truth.prefill_share, abs=0.01)

A minute of load takes under a second, and the result does not depend on the machine.
"""

from dataclasses import dataclass, replace

from loadgen.analysis.summary import Analysis, analyse
from loadgen.config.settings import Settings
from loadgen.protocols.dialect import Dialect
from loadgen.sim.settings import SimSettings
from loadgen.store import folder
from loadgen.store.events import EventWriter, Finished, WindowPlanned
from loadgen.store.job import Job
from loadgen.store.job_workload import JobWorkload
from loadgen.store.metadata import ServerInfo, build_metadata
from loadgen.store.metadata_file import create_run_folder
from loadgen.store.run import load as load_run
from loadgen.workload.scaling import PromptScaling
from support.virtual_fleet import GPUS, METRICS, REST_S, WARMUP_S, Load, VirtualFleet


def _metadata(load, settings, calibration):
    job = Job(
        workload=JobWorkload("virtual"),
        seed=load.seed,
        salt="",
        epoch=0,
        fit=PromptScaling(),
        dialect=Dialect(["sim"]),
        headers={},
        users=load.users,
        rate=None,
        sessions=None,
        workers=1,
        warmup_s=WARMUP_S,
        duration_s=load.duration_s,
        drain_s=load.drain_s,
        timeout_s=600,
        max_idle_s=None,
        affinity=True,
        session_header="x-session",
        replica_header="x-replica",
        token_budget=None,
        max_failure_rate=1,
    )
    return build_metadata(
        command="loadgen run",
        public_settings=Settings(duration=load.duration_s, **settings).public(),
        job=job,
        server=ServerInfo("http://fleet"),
        simulated=True,
        sources=[METRICS, GPUS],
        calibration=calibration,
    )


def _write_folder(path, fleet, metadata):
    create_run_folder(path, metadata)

    calls = folder.CallWriter(path)
    for stream in fleet.streams:
        calls.write_call(stream.call, [] if stream.hidden else stream.chunks_s)
    calls.close()

    events = EventWriter(path)
    events.write(WindowPlanned(at_s=0, load_s=fleet.start_s - WARMUP_S, start_s=fleet.start_s, end_s=fleet.end_s))
    events.write(Finished(fleet.now_s))
    events.close()

    samples = folder.Appender(path / folder.SAMPLES)
    samples.lines(fleet.samples)
    samples.close()


def _freezing(settings, load, freeze_s):
    """The simulator counts from a replica's first call, so find how long the calibration takes."""
    rehearsal = VirtualFleet(replace(load, duration_s=0.001, drain_s=0), settings)
    rehearsal.run()
    return settings.model_copy(update={"freeze_after": rehearsal.start_s - REST_S + freeze_s})


def virtual_run(path, load=None, slo=(), freeze_s=None, edit_samples=None, calibration=None, settings=None, **sim):
    """Write a run folder, and give the fleet that it came from.

    `freeze_s` counts from the window's start. `edit_samples` may change the lines of samples.jsonl in place.
    `calibration` is one to reuse from an earlier run. `settings` are the run's, and `sim` the simulator's.
    """
    load = load or Load()
    sim_settings = SimSettings(**{"replicas": 1} | sim)
    if freeze_s is not None:
        sim_settings = _freezing(sim_settings, load, freeze_s)
    fleet = VirtualFleet(load, sim_settings)
    fleet.run()
    if edit_samples:
        edit_samples(fleet.samples)
    _write_folder(path, fleet, _metadata(load, {"slo": list(slo)} | (settings or {}), calibration))
    return fleet


@dataclass(frozen=True)
class Simulated:
    analysis: Analysis
    fleet: VirtualFleet

    @property
    def summary(self):
        return self.analysis.figures

    @property
    def truth(self):
        return self.fleet.truth()

    def warnings(self, kind):
        return [warning.message for warning in self.summary.warnings if warning.kind == kind]


def simulate(tmp_path, load, **options):
    """A virtual run, analysed. The options are those of `virtual_run`."""
    fleet = virtual_run(tmp_path / "virtual", load, **options)
    return Simulated(analyse(load_run(tmp_path / "virtual")), fleet)
