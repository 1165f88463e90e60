"""Our sessions as a Locust user, for `locust -f` and its web page. Figures go to Locust's statistics alone."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
import math
from functools import partial
from itertools import count
from typing import Any, ClassVar

import gevent
from locust.env import Environment
from locust.exception import RescheduleTask, StopUser

from loadgen.process import faults
from loadgen.drive.connection import Connection
from loadgen.drive.session_runner import SessionRunner
from loadgen.drive.context import WorkerContext
from loadgen.drive.user import report_to_locust
from loadgen.drive.watched import WatchedGroup
from loadgen.errors import BadInput
from loadgen.experiments.prepare import plan_load, prepare
from loadgen.config.swarm import Options
from loadgen.config.swarm import plan_swarm
from loadgen.protocols.outcome import CANCELLED, OK, RESENT
from loadgen.protocols.reply import Reply
from loadgen.net.redact import public_url
from loadgen.process.signals import treat_hangup_as_sigterm
from loadgen.store.call import Call

_BAD_INPUT_STATUS = 2


@locust.events.init_command_line_parser.add_listener
def _add_options(parser: Any) -> None:
    parser.add_argument("--workload", default="", help="A built-in name, a YAML profile or a trace. Default: demo.")
    parser.add_argument("--model", default="", help="Needed where the host has several.")
    parser.add_argument("--settings", default="", help="A config file of `loadgen run`, for any other setting.")
    parser.set_defaults(web_host="127.0.0.1")  # the page has no login, and Locust's default is every interface
    parser.set_defaults(exit_code_on_error=faults.FAULT_STATUS)  # Locust's 1 would read as a regression


def _options(environment: Environment) -> Options:
    parsed: Any = environment.parsed_options
    return Options(environment.host or "", parsed.settings, parsed.workload, parsed.model)


@locust.events.init.add_listener
def _launch(environment: Environment, **_: Any) -> None:
    """This comes before the page listens, so nobody has changed the options yet."""
    SessionUser.launched = _options(environment)
    treat_hangup_as_sigterm()


def _stage(environment: Environment) -> WorkerContext:
    swarm = plan_swarm(SessionUser.launched, _options(environment))
    if swarm.withheld:
        logging.warning(
            f"No key or header goes to {public_url(swarm.target)}, since none was given for that host. "
            "To send them, start Locust with it as --host."
        )
    seed = swarm.settings.seed + getattr(environment.runner, "worker_index", 0)
    prepared = prepare(plan_load(swarm.settings.model_copy(update={"seed": seed, "workers": 1})), swarm.target)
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

    stage = WorkerContext(prepared.job, prepared.target.chat, record, partial(_refuse, environment), prepared.workload)
    stage.subagents = WatchedGroup(partial(_crashed, environment))
    return stage


def _crashed(environment: Environment, error: BaseException) -> None:
    _end_swarm(environment, f"loadgen failed with {type(error).__name__}", faults.report(error))


def _refuse(environment: Environment, reason: str) -> None:
    logging.error(reason)
    _end_swarm(environment, reason, _BAD_INPUT_STATUS)


def _end_swarm(environment: Environment, reason: str, exit_status: int) -> None:
    environment.process_exit_code = exit_status
    environment.events.request.fire(
        request_type="loadgen", name="stopped", response_time=None, response_length=0, exception=reason
    )
    if runner := environment.runner:
        options: Any = environment.parsed_options
        nobody_can_restart = options.headless and isinstance(runner, locust.runners.LocalRunner)
        gevent.spawn_later(0.1, runner.quit if nobody_can_restart else runner.stop)


class SessionUser(locust.User):
    """One person, who plays whole sessions one after another from a cold start."""

    launched: ClassVar[Options] = Options()
    stage: ClassVar[WorkerContext | None] = None
    plans: ClassVar["count[int]"] = count()

    @locust.task
    def work(self) -> None:
        if not (stage := self.stage):
            raise StopUser
        connection, free_s, rests = Connection(stage.caller.endpoint), stage.clock(), False
        try:
            for plan in self.plans:
                play = SessionRunner(stage, f"s{plan}", plan, connection)
                free_s, rests = play.run(free_s, play.gap_s * rests), True
        except (StopUser, RescheduleTask):  # from a listener in the user's own locustfile
            raise
        except Exception as error:  # Locust would log it and start the task again, without end
            _crashed(self.environment, error)
            raise StopUser from None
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
    except Exception as error:
        _crashed(environment, error)


@locust.events.test_stopping.add_listener
def _stop(**_: Any) -> None:
    if stage := SessionUser.stage:
        stage.end_s = -math.inf
        stage.subagents.kill()
