"""The lag of a worker's gevent loop."""

import time

import gevent

from loadgen.lag import TICK_S, Lag


class Health(Lag):
    def watch(self) -> None:
        while True:
            slept_at = time.monotonic()
            gevent.sleep(TICK_S)
            self.woke(slept_at)
