"""Playing one session: each agent waits, calls, hears the reply, and starts its subagents."""

import math
import uuid
from dataclasses import replace
from functools import partial
from random import Random

import gevent
from gevent.event import AsyncResult

from loadgen.drive.connection import Connection
from loadgen.drive.context import WorkerContext
from loadgen.drive.retries import backoff_s
from loadgen.protocols.outcome import OK
from loadgen.protocols.prompt import Conversation
from loadgen.protocols.reply import Reply
from loadgen.protocols.timing import visible_tokens
from loadgen.store.call import Call, Phase
from loadgen.workload.session import MAIN, Agent, key
from loadgen.workload.sharing import Ledger, new_tokens
from loadgen.workload.steady import NOMINAL_TPOT_S, NOMINAL_TTFT_S, Entry, Resume
from loadgen.workload.text import Segment

FAILURE_PAUSE_S = 0.5  # an SDK backs off too, and without it a dead server would be called in a tight loop
LONG_PAUSE_S = 10.0
MIN_STAGGER_S = 0.25


class SessionRunner:
    """`plan` numbers the session in its workload. `name` is unique in the run, and makes its text its own."""

    def __init__(
        self, stage: WorkerContext, name: str, plan: int, connection: Connection, entry: Entry | None = None
    ) -> None:
        job = stage.job
        self._stage, self._name, self._connection = stage, name, connection
        self._session = (stage.joined_session if entry else stage.session)(plan)
        self._resumes = entry.agents if entry else {}
        # Each round of a trace has text of its own, and so has a session joined midway, which others may join too.
        alone, recorded = bool(entry) and not job.speed, len(stage.workload.recorded)
        trace = key(job.seed, "round", plan // recorded) if recorded and not alone else None
        self._ledger, self._client = Ledger(len(job.dialect.models), alone), stage.workload.client(self._session.kind)
        voice, scope = stage.voice(self._session.kind), key(job.seed, name)
        self._conversations = {agent.name: Conversation(voice, scope, agent, trace) for agent in self._session.agents}
        self._ended = {agent.name: AsyncResult() for agent in self._session.agents}
        self.gap_s = self._session.gap_s

    def primers(self) -> list[tuple[float, partial[None]]]:
        """For a session joined midway: each live agent's idle time, and the call that caches its context."""
        return [
            (resume.idle_s, partial(self._prime, agent, resume.call - 1))
            for agent in self._session.agents
            if (resume := self._resumes.get(agent.name)) and resume.call < len(agent.steps)
        ]

    def _prime(self, agent: Agent, call: int) -> None:
        connection = self._connect(agent)
        try:
            self._call(agent, call, connection, self._record(agent, call, "prime", self._stage.clock()))
        finally:
            self._conversations[agent.name].rest()
            if agent.name != MAIN:
                connection.close()

    def run(self, ready_s: float, rest_s: float = 0.0) -> float:
        """Play to the end, and say when that was. The user has been free since `ready_s`, and rests first."""
        root, *others = self._session.agents
        for agent in others:
            parent = self._resumes.get(agent.parent or MAIN)
            if agent.name in self._resumes or (parent and agent.after < parent.call):
                self._stage.subagents.spawn(self._act, agent, ready_s)
        self._act(root, ready_s, rest_s)
        return max(ended.get() for ended in self._ended.values())

    def _connect(self, agent: Agent) -> Connection:
        return self._connection if agent.name == MAIN else Connection(self._stage.caller.endpoint)

    def _stagger_s(self, agent: Agent, resume: Resume) -> float:
        """What remains of the call that was running when we joined, brought within the warm-up."""
        nominal_s = NOMINAL_TTFT_S + agent.steps[resume.call - 1].output_tokens * NOMINAL_TPOT_S
        return resume.busy_share * min(nominal_s, max(self._stage.job.warmup_s, MIN_STAGGER_S))

    def _act(self, agent: Agent, free_s: float, rest_s: float = 0.0) -> None:
        stage, connection, resume = self._stage, self._connect(agent), self._resumes.get(agent.name)
        first, idle_s, pause_s, took_s = 0, 0.0, 0.0, 0.0
        if resume:
            first, idle_s, free_s = resume.call, resume.idle_s, free_s + self._stagger_s(agent, resume)
        else:
            self._start_subagents(agent, -1, free_s + min(rest_s, stage.job.idle_cap_s))
        try:
            for call in range(first, len(agent.steps)):
                step = agent.steps[call]
                free_s = max([free_s, *(self._ended[name].get() for name in step.joins)])
                planned_s = max(0.0, step.wait_s - took_s * step.from_start) + rest_s
                wait_s = min(planned_s, stage.job.idle_cap_s)
                due_s = free_s + max(wait_s - idle_s, pause_s)
                if due_s - free_s > LONG_PAUSE_S:
                    self._conversations[agent.name].rest()
                stage.wait_until(due_s)
                record = self._record(agent, call, "measure" if stage.clock() >= stage.measure_s else "warmup", due_s)
                record.wait_s, record.wait_cut_s = max(wait_s, pause_s), planned_s - wait_s
                record = self._call(agent, call, connection, record)
                free_s, idle_s, rest_s = record.start_s + record.duration_s, 0.0, 0.0
                took_s = free_s - due_s
                pause_s = 0.0 if record.outcome == OK else FAILURE_PAUSE_S
                del record  # or every waiting user would hold one
                self._start_subagents(agent, call, free_s)
            self._ended[agent.name].set(free_s + pause_s)
        finally:
            if agent.name != MAIN:
                self._conversations[agent.name].rest()
                connection.close()

    def _start_subagents(self, parent: Agent, call: int, ready_s: float) -> None:
        for agent in self._session.agents:
            if agent.after == call and agent.parent == parent.name:
                self._stage.subagents.spawn(self._act, agent, ready_s)

    def _record(self, agent: Agent, call: int, phase: Phase, due_s: float) -> Call:
        steps, step, shared = agent.steps, agent.steps[call], self._ledger.send(agent, call)
        opens, last = call == 0 or steps[call - 1].turn != step.turn, call == len(steps) - 1
        return Call(
            session=self._name,
            agent=agent.name,
            turn=step.turn,
            call=call,
            phase=phase,
            measured=phase == "measure",
            workload=self._session.kind,
            parent=f"{agent.parent}/{agent.after}" if agent.parent and call == 0 else None,
            joins=list(step.joins),
            starts_turn=agent.name == MAIN and opens,
            ends_turn=agent.name == MAIN and (last or steps[call + 1].turn != step.turn),
            last=last,
            wait_kind="start" if call == 0 else "think" if opens else "tool",
            due_s=due_s,
            start_s=due_s,
            planned_prompt_tokens=step.prompt_tokens,
            planned_output_tokens=1 if phase == "prime" else step.output_tokens,
            prefix=self._conversations[agent.name].prefix(call),
            prefix_tokens=step.head.tokens,
            shares_with=f"{shared.call[0]}/{shared.call[1]}" if shared.call else None,
            shared_tokens=shared.tokens,
            shared_reply_tokens=shared.reply_tokens,
            new_tokens=new_tokens(agent, call),
            rewrite=shared.rewrite,
        )

    def _session_id(self, agent: Agent, call: int) -> str:
        """With affinity off each call gets a fresh id: given no header at all, some routers pin everything."""
        job = self._stage.job
        owner = (agent.name, call) if not job.affinity else agent.name if agent.own_session_id else None
        identity = key(job.salt, self._name, owner)
        return str(uuid.UUID(int=identity << 64 | key(identity), version=4))

    def _attempts(
        self, connection: Connection, record: Call, body: list[Segment], session_id: str, with_tools: bool
    ) -> tuple[Call, Reply]:
        """Each has a record. Only the first starts a turn, and only the last ends one."""
        stage, client, tokens = (
            self._stage,
            self._client,
            (record.planned_prompt_tokens or 0) + (record.planned_output_tokens or 0),
        )
        if record.phase == "prime" or not (client.retries or client.abandon_after):
            stage.spend(tokens)
            return record, stage.caller.call(connection, record, body, session_id, with_tools)
        rng, first, blank = Random(key(stage.job.seed, self._name, record.agent, record.call)), record, replace(record)
        while True:
            stage.spend(tokens)
            patience_s = client.abandon_after.draw(rng) if client.abandon_after else math.inf
            reply = stage.caller.call(connection, record, body, session_id, with_tools, patience_s)
            if (pause_s := backoff_s(client, record, rng)) is None:
                return record, reply
            record.retried, record.ends_turn, record.last = True, False, False  # it is sent on at the next flush
            due_s, stage.backing_off = record.start_s + record.duration_s + pause_s, stage.backing_off + 1
            try:
                gevent.sleep(max(0.0, due_s - stage.clock()))
            finally:
                stage.backing_off -= 1
            again = {"attempt": record.attempt + 1, "retry_s": due_s - first.start_s, "due_s": due_s, "start_s": due_s}
            record = replace(blank, starts_turn=False, joins=[], wait_s=pause_s, wait_cut_s=0.0, **again)  # type: ignore[arg-type]

    def _call(self, agent: Agent, call: int, connection: Connection, record: Call) -> Call:
        """The record of its last attempt."""
        step, conversation = agent.steps[call], self._conversations[agent.name]
        body = conversation.body(call, record.planned_output_tokens)
        with_tools = step.head.catalogue is not None
        record, reply = self._attempts(connection, record, body, self._session_id(agent, call), with_tools)
        if record.outcome != OK:
            return record
        reply_tokens, wanted = 0, not record.last and not 0 < agent.steps[call + 1].reply_tokens < step.output_tokens
        if agent.live_replies and record.phase != "prime" and wanted and reply.parts:
            reply_tokens = record.output_tokens or record.chunks
            if record.hidden_tokens:  # filler stands in for the text that we never saw
                reply_tokens = visible_tokens(reply, reply_tokens, self._stage.job.traits.stream)
            conversation.heard(call, reply.text, reply_tokens)
        self._ledger.answered(agent, call, record.prompt_tokens or step.prompt_tokens, reply_tokens)
        return record
