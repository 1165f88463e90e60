"""The `loadgen` command in a fork of a process that has already imported its libraries, which saves seconds a test."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_MODULES = "cli.main experiments.ab report.files report.comparison_files analysis.comparison.verdict"
_CONTEXT.set_forkserver_preload(["scipy.optimize", "scipy.stats", *(f"loadgen.{name}" for name in _MODULES.split())])


def _main(args, environment, folder):
    from loadgen.cli.main import main

    for number in (1, 2):
        os.dup2(os.open(Path(folder) / str(number), os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["loadgen", *args]
    main()


def forked(args, timeout):
    with tempfile.TemporaryDirectory() as folder:
        process = _CONTEXT.Process(target=_main, args=(args, dict(os.environ), folder))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(args, timeout)
        return subprocess.CompletedProcess(args, process.exitcode, *((Path(folder) / n).read_text() for n in "12"))
