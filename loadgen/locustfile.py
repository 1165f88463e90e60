"""Our sessions as a Locust user, for `locust -f` and its web page. Figures go to Locust's statistics alone."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any, ClassVar

import gevent
from locust.env import Environment
from locust.exception import RescheduleTask, StopUser
from locust.runners import LocalRunner, MasterRunner

from loadgen.config.swarm import Options, plan_swarm
from loadgen.drive.context import WorkerContext
from loadgen.drive.locust_stats import report_call, report_stop, report_token_times
from loadgen.sessions.runner import SessionRunner
from loadgen.errors import BadInput, ExitStatus
from loadgen.experiments.plan import plan_load
from loadgen.experiments.prepare import prepare
from loadgen.net.redact import public_url
from loadgen.process import faults
from loadgen.process.signals import treat_hangup_as_sigterm
from loadgen.protocols.outcome import UNDECIDED, Outcome
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call
from loadgen.workload.session import MAIN


class SessionUser(locust.User):
    """One person, who runs whole sessions one after another from a cold start."""

    launched: ClassVar[Options] = Options()  # what this process was started with
    worker_context: ClassVar[WorkerContext | None] = None  # None if the swarm could not start
    session_indexes: ClassVar[Iterator[int]] = count()  # all users draw from it

    @locust.task
    def work(self) -> None:
        context = self.worker_context
        if not context:
            raise StopUser
        client = context.new_client()
        free_s = context.clock()
        needs_rest = False
        try:
            for index in self.session_indexes:
                free_s = SessionRunner(context, f"s{index}", index, client).run(free_s, needs_rest)
                needs_rest = True
        except (StopUser, RescheduleTask):  # from a listener in the user's own locustfile
            raise
        except Exception as error:  # Locust would log it and start the task again, without end
            _end_for_crash(self.environment, error)
            raise StopUser from None
        finally:
            client.hang_up(MAIN)


def _add_options(parser: Any) -> None:
    parser.add_argument("--workload", default="", help="A built-in name, a YAML profile or a trace. Default: demo.")
    parser.add_argument("--model", default="", help="Needed where the host has several.")
    parser.add_argument("--settings", default="", help="A config file of `loadgen run`, for any other setting.")
    parser.set_defaults(web_host="127.0.0.1")  # the page has no login, and Locust's default is every interface
    parser.set_defaults(exit_code_on_error=ExitStatus.INCONCLUSIVE.value)  # Locust's 1 would read as a regression


def _options(environment: Environment) -> Options:
    parsed: Any = environment.parsed_options
    return Options(environment.host or "", parsed.settings, parsed.workload, parsed.model)


def _launch(environment: Environment, **_: Any) -> None:
    """This comes before the page listens, so nobody has changed the options yet."""
    SessionUser.launched = _options(environment)
    treat_hangup_as_sigterm()


def _start(environment: Environment, **_: Any) -> None:
    SessionUser.worker_context = None
    SessionUser.session_indexes = count()
    if isinstance(environment.runner, MasterRunner):
        return
    try:
        SessionUser.worker_context = _build_context(environment)
    except BadInput as error:
        _end_for_input(environment, str(error))
    except Exception as error:
        _end_for_crash(environment, error)


def _stop(**_: Any) -> None:
    if context := SessionUser.worker_context:
        context.close_window()
        context.subagents.kill()


def _build_context(environment: Environment) -> WorkerContext:
    swarm = plan_swarm(SessionUser.launched, _options(environment))
    if swarm.withheld:
        logging.warning(
            f"No key or header goes to {public_url(swarm.target)}, since none was given for that host. "
            "To send them, start Locust with it as --host."
        )
    seed = swarm.settings.seed + getattr(environment.runner, "worker_index", 0)  # each worker has its own sessions
    load = plan_load(swarm.settings.model_copy(update={"seed": seed, "workers": 1}))
    prepared = prepare(load, swarm.target)
    return WorkerContext(
        prepared.job,
        prepared.target.endpoint,
        prepared.workload,
        on_call_ended=partial(_report, environment, prepared.metadata.simulated),
        on_stop=lambda stop: _end_for_input(environment, stop.reason),
        on_crash=partial(_end_for_crash, environment),
    )


def _report(environment: Environment, simulated: bool, call: Call, _: Reply) -> None:
    if call.outcome in UNDECIDED:
        return
    if simulated:
        call.workload = f"{call.workload} (simulated)"
    report_call(environment, call)
    if call.outcome == Outcome.OK:
        report_token_times(environment, call)


def _end_for_crash(environment: Environment, error: BaseException) -> None:
    _end_swarm(environment, f"loadgen failed with {type(error).__name__}", faults.report(error))


def _end_for_input(environment: Environment, reason: str) -> None:
    logging.error(reason)
    _end_swarm(environment, reason, ExitStatus.BAD_INPUT)


def _end_swarm(environment: Environment, reason: str, exit_status: int) -> None:
    environment.process_exit_code = int(exit_status)
    report_stop(environment, reason)
    if runner := environment.runner:
        options: Any = environment.parsed_options
        nobody_can_restart = options.headless and isinstance(runner, LocalRunner)
        gevent.spawn_later(0.1, runner.quit if nobody_can_restart else runner.stop)


_events: Any = locust.events  # its hooks have no types
_events.init_command_line_parser.add_listener(_add_options)
_events.init.add_listener(_launch)
_events.test_start.add_listener(_start)
_events.test_stopping.add_listener(_stop)
