"""The Locust user: one person, or one unattended agent, working through sessions."""

from collections.abc import Callable

from locust import User, task
from locust.env import Environment
from locust.exception import StopUser

from loadgen.drive.assignments import Assignment
from loadgen.drive.context import WorkerContext
from loadgen.drive.session_runner import SessionRunner


class AgentUser(User):
    """The worker makes each one itself, with its own assignment."""

    def __init__(
        self,
        environment: Environment,
        context: WorkerContext,
        assignment: Assignment,
        on_out_of_sessions: Callable[[], None],
    ) -> None:
        super().__init__(environment)
        self._context = context
        self._assignment = assignment
        self._on_out_of_sessions = on_out_of_sessions

    @task
    def work(self) -> None:
        try:
            self._run_sessions()
        finally:
            self._assignment.connection.close()
        if self._context.job.users:
            self._on_out_of_sessions()
        raise StopUser

    def _run_sessions(self) -> None:
        context = self._context
        assignment = self._assignment
        free_s = context.load_start_s + assignment.start_s
        needs_rest = False
        if assignment.under_way:
            free_s = assignment.under_way.run(free_s)
            assignment.under_way = None
            needs_rest = True
        # Users may share their sessions, so each takes its next only when it is free.
        context.wait_until(free_s)
        for index in assignment.session_indexes:
            free_s = SessionRunner(context, f"s{index}", index, assignment.connection).run(free_s, needs_rest)
            needs_rest = True
            context.wait_until(free_s)
