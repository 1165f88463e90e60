"""Whether a busy worker may acknowledge only every second chunk. Sending an ACK is half the kernel's cost of a read.

A server that leaves Nagle's algorithm on waits for each ACK, so it would hold a chunk back until Linux sent that ACK
40 ms late. Linux then returns to prompt ACKs, which we can see. So a few calls try it first, one at a time.
"""

import _socket
import socket
from dataclasses import dataclass

TRIAL_READS = 8
_MOST_TRIALS = 5  # a pause of the server's own also fails one


def _delay_acks(connection: _socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)


@dataclass(slots=True)
class AckPolicy:
    is_harmless: bool = False  # a trial has shown that the server does not wait for ACKs
    trials: int = 0
    _on_trial: _socket.socket | None = None

    def apply(self, connection: _socket.socket) -> bool:
        """To a response that is past its first token. Says whether it is on trial, for its next TRIAL_READS reads."""
        if self.is_harmless:
            _delay_acks(connection)
            return False
        if self._on_trial or self.trials >= _MOST_TRIALS:
            return False
        _delay_acks(connection)
        self.trials += 1
        self._on_trial = connection
        return True

    def judge_trial(self) -> None:
        assert self._on_trial
        self.is_harmless = not self._on_trial.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)
        self._on_trial = None

    def drop_trial(self) -> None:
        """Its response ended too soon to tell."""
        self._on_trial = None


ack_policy = AckPolicy()  # a worker has one target
