"""A worker's parts in the test's own process. They need gevent, but neither Locust nor its patching."""

import math
import time

from loadgen.drive.caller import Request
from loadgen.drive.context import WorkerContext
from loadgen.drive.polling import awaiting_first_token, streaming
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.dialect import Dialect
from loadgen.sessions.retries import send_with_retries
from loadgen.sessions.runtime import SessionId, TextKeys
from loadgen.store.call import Call, CallPhase
from loadgen.store.job import Job
from loadgen.store.job_workload import JobWorkload
from loadgen.traces.source import load_workload
from loadgen.workload.scaling import PromptScaling
from loadgen.workload.session import MAIN, NO_HEAD, Agent, Step

BODY = b'{"max_tokens":4,"messages":[{"role":"system","content":"a"},{"role":"user","content":"b"}]}'
HEAD = b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(BODY)


def make_job(**changes):
    """One user, who never pauses."""
    values = {
        "workload": JobWorkload("test"),
        "seed": 0,
        "salt": "salt",
        "epoch": time.time(),
        "fit": PromptScaling(),
        "dialect": Dialect(["mock"]),
        "headers": {},
        "users": 1,
        "rate": None,
        "sessions": None,
        "workers": 1,
        "warmup_s": 0.0,
        "duration_s": None,
        "drain_s": 30.0,
        "timeout_s": 60.0,
        "max_idle_s": 0.0,
        "affinity": True,
        "session_header": "x-session-id",
        "replica_header": "x-replica",
        "token_budget": None,
        "max_failure_rate": 0.5,
    }
    return Job(**values | changes)


def make_call(**changes):
    values = {"session": "s0", "agent": "main", "phase": CallPhase.MEASURE, "due_s": 0.0, "start_s": 0.0}
    return Call(**values | changes)


def chat_endpoint(server, ca_file=None):
    return Endpoint.parse(f"{server.url}/v1/chat/completions", "--target", ca_file)


def answering(serve, answer, **options):
    """A mock that answers every request so, since no probe comes first."""
    return serve(answer, answer, **options)


def read_as_polled(connection, now=None):
    """One read of a response's socket, as its poller would make it."""
    readers = awaiting_first_token._readers | streaming._readers
    readers[connection.fileno()](time.monotonic() if now is None else now)


class InProcessWorker:
    """`calls` has the record of each call that has ended, and `stops` each request to stop the run."""

    def __init__(self, server, workload="fixed", profile_changes=None, **job_changes):
        self.calls = []
        self.stops = []
        self.crashes = []
        self.context = WorkerContext(
            make_job(**job_changes),
            chat_endpoint(server),
            load_workload(workload, profile_changes),
            on_call_ended=lambda call, _: self.calls.append(call),
            on_stop=self.stops.append,
            on_crash=self.crashes.append,
        )
        self.context.load_start_s = 0.0
        self.context.window_start_s = 0.0
        self.client = self.context.new_client()
        self.connection = self.client.connection(MAIN)

    def send(self, connection=None, abandon_after_s=math.inf, **changes):
        call = make_call(**changes)
        self.context.caller.send(connection or self.connection, call, Request([BODY], "id"), abandon_after_s)
        return call

    def send_with_retries(self, retry_policy, first):
        """Gives the last attempt."""
        step = Step(0, NO_HEAD, prompt_tokens=8, output_tokens=4, inputs=(8,))
        dialogue = self.client.dialogue("test", Agent(MAIN, (step,)), TextKeys(0, None))
        return send_with_retries(self.context, retry_policy, dialogue, first, SessionId("s0", None))
