"""Whether a busy worker may acknowledge only every second chunk. Sending an ACK is half the kernel's cost of a read.

A server that leaves Nagle's algorithm on waits for each ACK, so it would hold a chunk back until Linux sent that ACK
40 ms late. Linux then returns to prompt ACKs, which we can see. So a few calls try it first, one at a time.
"""

import _socket
import socket
from dataclasses import dataclass

TRIAL_READS = 8
_MOST_FAILURES = 5  # a pause of the server's own also fails a trial
_MOST_TRIALS = 25  # it counts trials that ended too soon to judge, since those may have held a chunk back too


def delay_acks(connection: _socket.socket) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)


@dataclass(slots=True)
class AckPolicy:
    delay_is_harmless: bool = False  # a trial has shown that the server does not wait for ACKs
    trials: int = 0
    failures: int = 0
    _is_trying: bool = False

    @property
    def needs_trial(self) -> bool:
        return not self._is_trying and self.failures < _MOST_FAILURES and self.trials < _MOST_TRIALS

    def start_trial(self, connection: _socket.socket) -> None:
        delay_acks(connection)
        self.trials += 1
        self._is_trying = True

    def judge_trial(self, connection: _socket.socket) -> None:
        """After TRIAL_READS reads."""
        self._is_trying = False
        if connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK):
            self.failures += 1
        else:
            self.delay_is_harmless = True

    def drop_trial(self) -> None:
        """Its response ended too soon to tell."""
        self._is_trying = False


ack_policy = AckPolicy()  # a worker has one target
