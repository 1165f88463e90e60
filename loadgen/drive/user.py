"""The Locust user: one person, or one unattended agent, working through sessions."""

from collections import deque
from collections.abc import Callable
from typing import ClassVar

from locust import User, task
from locust.env import Environment
from locust.exception import StopUser

from loadgen.drive.assignments import Assignment
from loadgen.drive.context import WorkerContext
from loadgen.drive.session_runner import SessionRunner
from loadgen.store.call import Call


def report_to_locust(environment: Environment, call: Call) -> None:
    environment.events.request.fire(
        request_type="POST",
        name=call.workload,
        response_time=call.duration_s * 1000,
        response_length=call.output_tokens or 0,
        exception=call.error and call.outcome,
    )


class AgentUser(User):
    stage: ClassVar[WorkerContext]
    seats: ClassVar[deque[Assignment]] = deque()
    ran_out: ClassVar[Callable[[], None]]

    @task
    def work(self) -> None:
        stage, seat = self.stage, self.seats.popleft()
        free_s, rested = stage.start_s + seat.start_s, True
        try:
            if seat.joined:
                free_s, rested, seat.joined = seat.joined.run(free_s), False, None
            while True:
                stage.wait_until(free_s)
                if (plan := next(seat.plans, None)) is None:
                    break
                play = SessionRunner(stage, f"s{plan}", plan, seat.connection)
                free_s, rested = play.run(free_s, 0.0 if rested else play.gap_s), False
        finally:
            seat.connection.close()
        if stage.job.users:
            AgentUser.ran_out()
        raise StopUser
