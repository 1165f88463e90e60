"""A crash never passes for a result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import COMMAND, ROOT, TINY, Result

FAULT = "This is a fault of loadgen"


def with_broken(module, error, *args, command=COMMAND):
    """Runs a command for which importing a library raises an error."""
    Path("broken").mkdir()
    Path(f"broken/{module}.py").write_text(f"raise {error}")
    path = os.pathsep.join(filter(None, [str(Path("broken").absolute()), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run([*command, *map(str, args)], env=environment, capture_output=True, text=True, timeout=60)
    return Result(done.returncode, done.stdout, done.stderr, Path("out"))


def check_fault(result):
    assert result.status == 3, result.stderr
    assert "Traceback" in result.stderr, result.stderr
    assert FAULT in result.stderr, result.stderr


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
    assert "kept in out." in result.stderr
    assert len(result.calls) == 2


def test_case_62_a_child_that_cannot_start_is_no_bad_input(serve):
    check_fault(with_broken("locust", "ImportError", "run", *TINY, "--target", serve().url, "--out", "out"))


def test_case_62_a_crash_in_the_locust_user_exits_3(serve):
    Path("crashing.py").write_text(
        "import loadgen.locustfile\nfrom loadgen.locustfile import SessionUser\nloadgen.locustfile.plan_load = None"
    )
    flags = ("-f", "crashing.py", "--headless", "--run-time", "2", "--host", serve().url)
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
    assert status == 3
    assert "Broken pipe" in result.stderr
    assert "Traceback" not in result.stderr
    assert "kept in out." in result.stderr
    assert result.summary["calls"]["ok"] == 2
