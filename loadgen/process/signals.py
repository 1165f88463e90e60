"""The signals that end a command: Ctrl-C, SIGTERM, and SIGHUP from a terminal that has gone."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _hang_up(*_: object) -> None:
    # A closing terminal sends two, one from the shell and one from the kernel. The second must not cut the summary.
    signal.signal(signal.SIGHUP, lambda *_: None)
    signal.raise_signal(signal.SIGTERM)


def treat_hangup_as_sigterm() -> None:
    """SIGHUP goes to whatever handles SIGTERM at that moment. One that is ignored, as under nohup, stays ignored."""
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, _hang_up)


@contextmanager
def interruption_noted() -> Iterator[threading.Event]:
    """Within this, the signals only set the event, so that a load can be stopped in good order."""
    noted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield noted
        return
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # in a program that calls `loadgen.run`
        signals.append(signal.SIGHUP)
    earlier_handlers = {number: signal.signal(number, lambda *_: noted.set()) for number in signals}
    try:
        yield noted
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
