"""The process of the Locust master. coordinator.py makes its decisions."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
import sys
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

import gevent
import gevent.os
from gevent.event import Event
from locust.env import Environment
from locust.rpc import Message as LocustMessage
from locust.runners import MasterRunner

from loadgen.drive.coordinator import Coordinator
from loadgen.drive.messages import TO_MASTER, Done, Hello, Message
from loadgen.errors import ExitStatus
from loadgen.process import pipes
from loadgen.store.drive_orders import MasterOrder, StopOrder
from loadgen.store.drive_status import MasterStatus, master_status_message
from loadgen.store.job import Clock
from loadgen.store.stop import Stop, StopCause

_PROGRESS_EVERY_S = 0.5


def _tell_command(status: MasterStatus) -> None:
    pipes.say(master_status_message(status))


class Master:
    def __init__(self, runner: MasterRunner, order: MasterOrder) -> None:
        self.crashed = False
        self._runner = runner
        self._may_be_over = Event()
        self._coordinator = Coordinator(order, Clock(order.job.epoch), self._send, _tell_command)
        for kind in TO_MASTER:
            runner.register_message(kind.NAME, partial(self._receive, kind))

    def _send(self, node_id: str, message: Message) -> None:
        self._runner.send_message(message.NAME, message.to_wire(), node_id)

    def _receive(self, kind: type[Message], msg: LocustMessage, **_: object) -> None:
        if kind is not Hello and not self._coordinator.knows(msg.node_id):
            return
        try:
            self._coordinator.receive(msg.node_id, kind.from_wire(msg.data))
        except Exception as error:  # Locust would log it and go on, without the records in that message
            traceback.print_exception(error)
            self.crashed = True
            reason = f"the process that writes the records failed with {type(error).__name__}"
            self._coordinator.stop(Stop(StopCause.HARNESS, reason))
        if kind is Done:
            self._may_be_over.set()

    def _obey(self, orders: Iterator[dict[str, Any]]) -> None:
        for order in map(StopOrder.from_json, orders):
            self._coordinator.stop(Stop(order.cause, order.reason))
            self._may_be_over.set()
        self._coordinator.stop(Stop(StopCause.HARNESS, "the main process was killed"))
        self._may_be_over.set()

    def run(self, orders: Iterator[dict[str, Any]]) -> None:
        obeying = gevent.spawn(self._obey, orders)
        while self._coordinator.expects_records():
            _tell_command(self._coordinator.progress())
            self._runner.stats.reset_all()  # Locust's own, which grow by the second
            self._may_be_over.wait(_PROGRESS_EVERY_S)
            self._may_be_over.clear()
            self._coordinator.check_workers()
        obeying.kill()
        self._coordinator.finish()
        gevent.sleep(0.05)  # for the last Bye to leave


def main() -> None:
    logging.disable(logging.WARNING)
    gevent.os.make_nonblocking(0)
    orders = pipes.orders(gevent.os.nb_read)
    first_order = next(orders, None)
    if not first_order:  # the command ended before it had a run for us
        return
    order = MasterOrder.from_json(first_order)
    runner = Environment(events=locust.events).create_master_runner(*order.listen)
    master = Master(runner, order)
    pipes.say({"port": runner.server.port})
    master.run(orders)
    sys.exit(ExitStatus.INCONCLUSIVE if master.crashed else ExitStatus.OK)


if __name__ == "__main__":
    main()
