"""The one error that users see without a traceback."""

import difflib
from collections.abc import Iterable

INTERRUPTED = "it was interrupted"  # the reason of a run that Ctrl-C, SIGTERM or SIGHUP stopped


class BadInput(Exception):
    """The command cannot start. The message names the cause and the fix, and the exit status is 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
