"""The processes that an experiment starts. Each ends when its input closes, and is killed if it does not."""

import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Self

import orjson

from loadgen.process import faults

START_S = 90.0  # the longest that a child may take to start


class Child:
    """One of our modules, run as a process. JSON lines go to its standard input, and come from its output."""

    def __init__(self, module: str) -> None:
        self.module = module
        # In a session of its own, so that Ctrl-C reaches only us and we end things in order.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._messages: queue.Queue[dict[str, Any] | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(orjson.JSONDecodeError):
                    self._messages.put(orjson.loads(line))
        self._messages.put(None)

    def tell(self, order: object) -> None:
        """Send a dataclass or plain JSON values. A child that has ended misses them."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.write(orjson.dumps(order) + b"\n")
            self._process.stdin.flush()

    def hear(self, timeout_s: float) -> dict[str, Any] | None:
        """Its next message; an empty one if it has said nothing yet, and None once it has ended."""
        try:
            return self._messages.get(timeout=timeout_s)
        except queue.Empty:
            return {}

    def expect(self, name: str) -> Any:
        """The value under `name` in its next message, with which a child says that it has started."""
        message = self.hear(START_S)
        if not message or name not in message:
            raise faults.ChildFailed(f"The process {self.module} did not start. Its own message, if any, is above.")
        return message[name]

    @property
    def crashed(self) -> bool:
        return bool(self._process.poll())

    def close(self, grace_s: float = 5.0) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._process.returncode > 0:  # below 0 is a signal, from us or from outside
            faults.note_failed_child(self.module)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close(0.5 if failure else 5.0)
