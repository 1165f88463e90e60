"""A lost terminal ends a command in good order."""

import os
import pty
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support.command import COMMAND, TINY, Result, measuring, until

ENDLESS = (*TINY, "--users", "1", "--duration", "1h", "--warmup", "0", "--calibration", "off", "--out", "out")


def test_case_64_a_hangup_writes_the_summary_though_the_terminal_is_gone(serve, begin):
    window, terminal = pty.openpty()
    process = begin("run", *ENDLESS, "--target", serve().url, stdout=terminal, stderr=terminal)
    os.close(terminal)
    until(measuring)
    os.close(window)

    def hang_up_again():
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGHUP)
        return Path("out/summary.json").exists() or process.poll() is not None

    until(hang_up_again)
    assert process.wait(60) == 130
    assert "interrupted" in Result(130, "", "", Path("out")).summary["invalid_reasons"][0]


def test_case_64_a_hangup_ends_a_server_unless_it_is_ignored(start):
    flags = ("sim", "--listen", "127.0.0.1:0")
    plain = start(*flags)
    under_nohup = start(*flags, command=["nohup", *COMMAND], stdin=subprocess.DEVNULL)
    for process in (plain, under_nohup):
        process.stdout.readline()
    for process in (under_nohup, plain):
        process.send_signal(signal.SIGHUP)
    assert plain.wait(60) == 0
    assert under_nohup.poll() is None
