"""Our sessions as a Locust user, for `locust -f` and its web page. Figures go to Locust's statistics alone."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
import math
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import gevent
from locust.env import Environment
from locust.exception import StopUser

from loadgen.drive.connection import Connection
from loadgen.drive.play import Play
from loadgen.drive.stage import Stage
from loadgen.drive.user import report_to_locust
from loadgen.errors import BadInput
from loadgen.experiments.layers import combine
from loadgen.experiments.prepare import plan_load, prepare
from loadgen.experiments.settings import read_config, resolve
from loadgen.protocols.outcome import CANCELLED, OK, RESENT
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call


@locust.events.init_command_line_parser.add_listener
def _add_options(parser: Any) -> None:
    parser.add_argument("--workload", default="", help="A built-in name, a YAML profile or a trace. Default: demo.")
    parser.add_argument("--model", default="", help="Needed where the host has several.")
    parser.add_argument("--settings", default="", help="A config file of `loadgen run`, for any other setting.")


def _stage(environment: Environment) -> Stage:
    options: Any = environment.parsed_options
    given = {"workload": options.workload, "model": options.model, "target": environment.host}
    settings = resolve(
        combine(read_config(Path(options.settings)) if options.settings else {}, {n: v for n, v in given.items() if v})
    )
    if not settings.target:
        raise BadInput("Give the target as Locust's host. `loadgen sim` serves a simulated one.")
    seed = settings.seed + getattr(environment.runner, "worker_index", 0)
    prepared = prepare(plan_load(settings.model_copy(update={"seed": seed, "workers": 1})), settings.target)
    label = " (simulated)" * bool(prepared.description["simulated"])

    def record(call: Call, _: Reply) -> None:
        if call.outcome not in (CANCELLED, RESENT):
            call.workload = f"{call.workload}{label}"
            report_to_locust(environment, call)
        for kind, took_s in (("TTFT", call.ttft_s), ("TPOT", call.tpot_s)):
            if took_s is not None and call.outcome == OK:
                environment.events.request.fire(
                    request_type=kind, name=call.workload, response_time=took_s * 1000, response_length=0
                )

    return Stage(
        prepared.job, prepared.target.chat, record, lambda reason: _refuse(environment, reason), prepared.workload
    )


def _refuse(environment: Environment, reason: str) -> None:
    logging.error(reason)
    environment.process_exit_code = 2
    environment.events.request.fire(
        request_type="loadgen", name="stopped", response_time=None, response_length=0, exception=reason
    )
    if environment.runner:
        gevent.spawn_later(0.1, environment.runner.stop)


class SessionUser(locust.User):
    """One person, who plays whole sessions one after another from a cold start."""

    stage: ClassVar[Stage | None] = None
    plans: ClassVar["count[int]"] = count()

    @locust.task
    def work(self) -> None:
        if not (stage := self.stage):
            raise StopUser
        connection, free_s, rests = Connection(stage.caller.endpoint), stage.clock(), False
        try:
            for plan in self.plans:
                play = Play(stage, f"s{plan}", plan, connection)
                free_s, rests = play.run(free_s, play.gap_s * rests), True
        finally:
            connection.close()


@locust.events.test_start.add_listener
def _start(environment: Environment, **_: Any) -> None:
    SessionUser.stage, SessionUser.plans = None, count()
    try:
        if not isinstance(environment.runner, locust.runners.MasterRunner):
            SessionUser.stage = _stage(environment)
    except BadInput as error:
        _refuse(environment, str(error))


@locust.events.test_stopping.add_listener
def _stop(**_: Any) -> None:
    if stage := SessionUser.stage:
        stage.end_s = -math.inf
        stage.subagents.kill()
