import gc
import subprocess
import threading
from contextlib import ExitStack

import psutil
import pytest
from hypothesis import settings
from support.command import COMMAND
from support.forking import forking
from support.mirror import Mirror
from support.mock import Mock
from support.scripted_runs import ScriptedRuns
from support.stack import real_servers

from loadgen.experiments.simulator import simulated_fleet

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _quick_starts():
    gc.freeze()  # spares every later collection the imported libraries
    with forking():
        yield


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "LOADGEN_API_KEY", "LOADGEN_METRICS_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve():
    """Starts scripted servers on loopback."""
    servers = []

    def start(*args, **options):
        server = Mock(*args, **options)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def fleet():
    """Starts simulated fleets, and gives their URLs."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(simulated_fleet(options))


@pytest.fixture
def mirror():
    """Starts mirrors."""
    started = []

    def start(*flags, **options):
        started.append(Mirror(*flags, **options))
        return started[-1]

    yield start
    for running in started:
        running.process.kill()


@pytest.fixture
def scripted_runs(monkeypatch):
    """Takes the place of the runs that `ab` and `sweep` make. Use it with `invoke`."""
    runs = ScriptedRuns()
    monkeypatch.setattr("loadgen.experiments.ab.trials.run_load", runs.run_load)
    monkeypatch.setattr("loadgen.experiments.sweep.experiment.run_load", runs.run_load)
    return runs


@pytest.fixture(scope="session")
def llamacpp():
    """Real LiteLLM over two llama.cpp replicas, and the flags of a run through it."""
    with real_servers() as stack:
        yield stack, stack.gateway("llamacpp", 2)


@pytest.fixture
def start():
    """Starts commands that go on while the test acts."""
    started = []

    def begin(*args, command=COMMAND, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(psutil.Popen([*command, *map(str, args)], **pipes, **options))
        return started[-1]

    yield begin
    for process in started:
        if process.poll() is None:
            process.kill()
