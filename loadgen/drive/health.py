"""The lag of a worker's gevent loop."""

import gevent

from loadgen.process.lag import Lag


class Health(Lag):
    def watch(self) -> None:
        while True:
            gevent.sleep(self.tick())
            self.woke()
