"""The Locust user: one person, or one unattended agent, working through sessions."""

from collections.abc import Callable

from locust import User, task
from locust.env import Environment
from locust.exception import StopUser

from loadgen.drive.context import WorkerContext
from loadgen.sessions.assignments import Assignment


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
        self._assignment.run(self._context)
        if self._context.job.users:
            self._on_out_of_sessions()
        raise StopUser
