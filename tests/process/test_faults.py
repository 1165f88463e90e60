"""A crash, a lost terminal or a second process never passes for a result."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.command import COMMAND, ROOT, TINY, Result, loadgen, measuring, until
from support.forking import Forked

FAULT = "This is a fault of loadgen"
LONG = (*TINY, "--users", "1", "--duration", "100s", "--warmup", "0", "--calibration", "off", "--out", "out")


@pytest.fixture
def begin():
    """Starts commands whose output goes to a descriptor."""
    started = []

    def start(*args, stdout=2, stderr=2):
        started.append(Forked([*COMMAND, *map(str, args)], stdout=stdout, stderr=stderr))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


def with_broken(module, error, *args, command=COMMAND):
    """Runs a command for which importing a library raises an error."""
    Path("broken").mkdir()
    Path(f"broken/{module}.py").write_text(f"raise {error}")
    path = os.pathsep.join(filter(None, [str(Path("broken").absolute()), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run([*command, *map(str, args)], env=environment, capture_output=True, text=True, timeout=60)
    return Result(done.returncode, done.stdout, done.stderr, Path("out"))


def check_fault(result):
    assert result.status == 3 and "Traceback" in result.stderr and FAULT in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("module", "error"),
    [("typer", "ImportError"), ("yaml", "EOFError"), ("yaml", "BrokenPipeError(32, 'x')"), ("yaml", "SystemExit(1)")],
)
def test_case_62_no_crash_exits_1(module, error):
    check_fault(with_broken(module, error, "schema"))


def test_case_62_a_crash_in_the_analysis_keeps_the_records(serve):
    flags = ("--target", serve().url, "--sessions", 2, "--out", "out")
    result = with_broken("pandas", "ZeroDivisionError", "run", *TINY, *flags)
    check_fault(result)
    assert "kept in out." in result.stderr and len(result.calls) == 2


def test_case_62_a_child_that_cannot_start_is_no_bad_input(serve):
    check_fault(with_broken("locust", "ImportError", "run", *TINY, "--target", serve().url, "--out", "out"))


def test_case_62_a_crash_in_the_locust_user_exits_3():
    Path("crashing.py").write_text(
        "import loadgen.locustfile\nfrom loadgen.locustfile import SessionUser\nloadgen.locustfile.plan_load = None"
    )
    flags = ("-f", "crashing.py", "--headless", "--run-time", "2", "--host", "http://127.0.0.1:1")
    done = subprocess.run([sys.executable, "-m", "locust", *flags], capture_output=True, text=True, timeout=60)
    check_fault(Result(done.returncode, done.stdout, done.stderr))


def test_case_62_a_failed_import_in_the_locustfile_exits_3():
    locustfile = [sys.executable, ROOT / "runners/locustfile.py"]
    check_fault(with_broken("locust", "ImportError", command=locustfile))


def test_case_62_a_closed_standard_output_is_no_verdict(serve, begin):
    reading, writing = os.pipe()
    os.close(reading)
    with open("log", "w") as log:
        flags = ("--target", serve().url, "--sessions", 2, "--out", "out")
        status = begin("run", *TINY, *flags, stdout=writing, stderr=log.fileno()).wait(60)
    os.close(writing)
    result = Result(status, "", Path("log").read_text(), Path("out"))
    assert status == 3 and "Broken pipe" in result.stderr and "Traceback" not in result.stderr
    assert "kept in out." in result.stderr and result.summary["calls"]["ok"] == 2


def test_case_64_a_hangup_writes_the_summary_though_the_terminal_is_gone(serve, begin):
    window, terminal = pty.openpty()
    process = begin("run", *LONG, "--target", serve().url, stdout=terminal, stderr=terminal)
    os.close(terminal)
    until(measuring)
    os.close(window)

    def hang_up_again():
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGHUP)
        return Path("out/summary.json").exists() or process.poll() is not None

    until(hang_up_again)
    assert process.wait(30) == 130
    assert "interrupted" in Result(130, "", "", Path("out")).summary["invalid_reasons"][0]


def test_case_64_a_hangup_ends_a_server_unless_it_is_ignored(start):
    flags = ("sim", "--listen", "127.0.0.1:0")
    plain, under_nohup = start(*flags), start(*flags, command=["nohup", *COMMAND], stdin=subprocess.DEVNULL)
    for process in (plain, under_nohup):
        process.stdout.readline()
    for process in (under_nohup, plain):
        process.send_signal(signal.SIGHUP)
    assert plain.wait(30) == 0 and under_nohup.poll() is None


@pytest.mark.parametrize("command", [("ab", "--tool-checks", 0), ("sweep", "--slo", "errors<1%")], ids=["ab", "sweep"])
def test_case_64_what_still_runs_is_not_resumed(serve, begin, command):
    server = serve()
    flags = (*command, *LONG, "--target", server.url)
    first = begin(*flags)
    until(lambda: server.load)
    probes = len(server.probers)
    second = loadgen(*flags, "--resume", timeout=10)
    assert second.status == 2 and "still running" in second.stderr and len(server.probers) == probes
    first.kill()
    first.wait(30)
    begin(*flags, "--resume")
    until(lambda: len(server.probers) > probes)


def test_a_sweep_that_cannot_start_leaves_no_folder(serve):
    result = loadgen("sweep", *TINY, "--slo", "errors<1%", "--target", serve().url, "--model", "absent")
    assert result.status == 2 and "absent" in result.stderr and not Path("results").exists()
