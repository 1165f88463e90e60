"""A Locust master with no run. After a series of runs, it tells the remote workers that no more will come."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging

import gevent
import gevent.os
from locust.env import Environment
from locust.rpc import Message as LocustMessage

from loadgen.drive.messages import Dismissed, Hello
from loadgen.process import pipes
from loadgen.store.drive_orders import DismissalOrder

_SENDING_S = 0.1  # for the last answer to leave


def main() -> None:
    """Ends when all the workers are dismissed, or when its input closes."""
    logging.disable(logging.WARNING)
    gevent.os.make_nonblocking(0)
    orders = pipes.orders(gevent.os.nb_read)
    order = DismissalOrder(**next(orders))
    runner = Environment(events=locust.events).create_master_runner(*order.listen)
    waiting = gevent.spawn(list, orders)
    dismissed = set()

    def dismiss(msg: LocustMessage, **_: object) -> None:
        runner.send_message(Dismissed.NAME, Dismissed().to_wire(), msg.node_id)
        dismissed.add(msg.node_id)
        if len(dismissed) >= order.workers:
            waiting.kill(block=False)

    runner.register_message(Hello.NAME, dismiss)
    waiting.join()
    gevent.sleep(_SENDING_S)


if __name__ == "__main__":
    main()
