"""However a mirror ends, exit status 1 is a regression and nothing else."""

import os
import signal
from pathlib import Path

import pytest
from support.mirror import chat


def with_fault(code):
    """An environment in which every Python process first runs this."""
    Path("faults").mkdir()
    Path("faults/sitecustomize.py").write_text(code)
    paths = [str(Path("faults").absolute()), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def test_case_64_sighup_ends_a_mirror_as_sigterm_does(mirror):
    proxy = mirror(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    assert proxy.ask(chat())[0] == 204
    assert proxy.stop(signal.SIGHUP) == 0 and proxy.read("mirror.json")["calls"] == 1


def test_case_64_under_nohup_it_goes_on_and_a_recorder_that_exits_with_1_is_no_regression(mirror):
    fault = "import atexit, os, sys\nif 'loadgen.mirror.recorder' in sys.orig_argv:\n    atexit.register(os._exit, 1)"
    proxy = mirror(env=with_fault(fault), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    proxy.process.send_signal(signal.SIGHUP)
    assert proxy.ask(chat())[0] == 204
    proxy.recorded(1)
    assert proxy.ask(path="/_loadgen/ready")[0] == 200
    assert proxy.stop() == 3


@pytest.mark.slow
def test_case_64_a_proxy_that_crashes_is_no_regression_and_keeps_its_records(mirror):
    fault = "import sys\nif 'mirror' in sys.orig_argv:\n    from aiohttp import web\n    web.SockSite.stop = None"
    proxy = mirror(env=with_fault(fault))
    assert proxy.ask(chat())[0] == 204
    proxy.process.terminate()
    assert proxy.process.wait(30) == 3 and "TypeError" in proxy.process.stderr.read()
    assert proxy.read("mirror.json")["calls"] == 1
