"""Standard output and error that outlive their reader, so that a closed pipe or terminal loses no results."""

import io
import sys
from typing import Any


class _ForgivingFile(io.FileIO):
    """A write that fails is dropped, and its error is kept."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            return len(data)


class Streams:
    """Making one replaces sys.stdout and sys.stderr."""

    def __init__(self) -> None:
        self._stdout = self._replace("stdout")
        self._replace("stderr")

    @staticmethod
    def _replace(name: str) -> _ForgivingFile | None:
        stream = getattr(sys, name)
        try:
            file = _ForgivingFile(stream.fileno(), "w", closefd=False)
        except (AttributeError, OSError):  # there is no such stream, or it is not a file
            return None
        by_line = stream.line_buffering or stream.write_through
        text = io.TextIOWrapper(io.BufferedWriter(file), stream.encoding, "backslashreplace", line_buffering=by_line)
        setattr(sys, name, text)
        return file

    def lost_output(self) -> OSError | None:
        """Why standard output could not be written. Lost progress lines are no matter, but a lost result is."""
        if not self._stdout:
            return None
        sys.stdout.flush()
        return self._stdout.failure
