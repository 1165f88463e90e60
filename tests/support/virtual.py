"""Run folders made in virtual time: the simulator's engines under a closed loop, with their true figures beside them.

Minutes of load take about a second, and the result does not depend on the machine.
"""

import heapq
import math
from dataclasses import asdict, dataclass, replace
from itertools import count
from random import Random

import numpy as np

from loadgen.analysis.summary import analyse
from loadgen.config.settings import Settings
from loadgen.protocols.chat import Dialect
from loadgen.sim import metrics
from loadgen.sim.gpus import Exporter
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Job
from loadgen.store.run import load as load_run
from loadgen.telemetry.prometheus import parse
from loadgen.twin.engine import Request
from loadgen.twin.replica import Replica
from loadgen.twin.settings import SimSettings
from loadgen.workload.scaling import PromptScaling

REST_S, WARMUP_S = 4, 3
SOURCES = {"http://fleet/metrics": "metrics", "http://fleet/gpu/metrics": "gpu"}


@dataclass(frozen=True)
class Load:
    users: int = 8
    duration_s: float = 60
    drain_s: float = 10
    prompt_tokens: float = 1500  # the medians of a spread of lengths
    output_tokens: float = 200
    think_s: float = 0.3
    swing_s: float | None = None  # the period over which the users at work go from few to all, and back
    long_prompt_every: int | None = None  # calls, one of which has 120,000 tokens
    hidden_share: float = 0.0  # of replies, whose tokens a tool parser hid behind LiteLLM
    named: bool = True  # whether responses name their replica
    seed: int = 0


class VirtualFleet:
    def __init__(self, load, settings):
        self.load, self.settings, self.now_s, self.rng = load, settings, 0.0, Random(load.seed)
        self.replicas = {
            n: Replica(f"replica-{n}", settings.for_replica(n), self.clock) for n in range(settings.replicas)
        }
        self.exporter = Exporter(settings, self.replicas, self.clock)
        self.due, self.order, self.blocks, self.stepping = [], count(), count(), set()
        self.calls, self.chunks, self.samples, self.truth = [], [], [], []

    def clock(self):
        return self.now_s

    def at(self, due_s, action):
        if due_s < math.inf:
            heapq.heappush(self.due, (due_s, next(self.order), action))

    def run_until(self, end_s):
        while self.due and self.due[0][0] <= end_s:
            self.now_s, _, action = heapq.heappop(self.due)
            action()
        self.now_s = end_s

    def step(self, replica):
        if batch := replica.batch:
            replica.batch = None
            for request in replica.engine.finish(batch):
                replica._listeners[request]()
        if replica.thawed_s(self.now_s) > self.now_s:
            self.at(replica.thawed_s(self.now_s), lambda: self.step(replica))
        elif batch := replica.engine.begin(self.now_s):
            replica.batch = batch
            self.at(batch.end_s, lambda: self.step(replica))
        else:
            self.stepping.remove(replica)

    def send(self, call, replica, then=lambda: None):
        prompt, output = call.planned_prompt_tokens, call.planned_output_tokens
        hashes = [next(self.blocks) for _ in range((prompt + output) // self.settings.block_tokens + 1)]
        request, times = Request(prompt, output, hashes, self.now_s), []
        hidden = call.phase != "calibration" and self.rng.random() < self.load.hidden_share
        self.calls.append(call)
        self.chunks.append([] if hidden else times)

        def heard():
            if len(request.chunk_ends) > len(times):
                times.append(self.now_s - call.start_s + self.rng.uniform(0.0002, 0.0006))
            call.ttft_s, call.replica = times[0], replica.name if self.load.named else None
            call.hidden_tokens, call.chunks = ("bracketed", 0) if hidden else (None, len(times))
            if request.finished:
                call.outcome, call.duration_s, call.tpot_s = "ok", times[-1], (times[-1] - times[0]) / (output - 1)
                call.prompt_tokens, call.cached_tokens, call.output_tokens = prompt, request.cached_tokens, output
                then()

        replica.submit(request, heard)
        if replica not in self.stepping:
            self.stepping.add(replica)
            self.at(self.now_s, lambda: self.step(replica))

    def call(self, name, number, phase, prompt, output):
        place = {
            "session": name,
            "agent": "main",
            "call": number,
            "turn": number,
            "starts_turn": True,
            "ends_turn": True,
        }
        plan = {"planned_prompt_tokens": prompt, "planned_output_tokens": output, "workload": "virtual"}
        return Call(**place, **plan, phase=phase, measured=phase == "measure", due_s=self.now_s, start_s=self.now_s)

    def calibrate(self):
        """As a run does: streams that start together, and end one by one."""
        streams = max(2, min(64, self.load.users // len(self.replicas)))
        for context in (64, round(self.load.prompt_tokens)):
            for replica in self.replicas.values():
                for n in range(streams):
                    output = 6 + self.settings.stream_interval + streams * context // 2048 + 100 * (n + 1) // streams
                    self.send(self.call("calibration", len(self.calls), "calibration", context, output), replica)
            while self.stepping:
                self.run_until(self.now_s + 0.1)

    def work(self, user, number=0):
        load, rng = self.load, self.rng
        if self.now_s >= self.end_s:
            return
        at_work = 1 if not load.swing_s else (0.55 - 0.45 * math.cos(2 * math.pi * self.now_s / load.swing_s)) ** 2
        if user >= max(1, at_work * load.users):
            self.at(self.now_s + rng.uniform(0.5, 1), lambda: self.work(user, number))
            return
        prompt, output = (
            max(2, round(rng.lognormvariate(0, 0.6) * n)) for n in (load.prompt_tokens, load.output_tokens)
        )
        if load.long_prompt_every and len(self.calls) % load.long_prompt_every == 0:
            prompt = 120_000
        call = self.call(f"s{user}", number, "measure" if self.now_s >= self.start_s else "warmup", prompt, output)
        pause_s = 0.001 + rng.expovariate(1) * load.think_s
        replica = self.replicas[user % len(self.replicas)]
        self.send(call, replica, lambda: self.at(self.now_s + pause_s, lambda: self.work(user, number + 1)))

    def every(self, period_s, action):
        def again():
            action()
            self.at(self.now_s + period_s, again)

        return again

    def sample(self):
        pages = (metrics.engine_page(self.replicas), self.exporter.page(list(self.replicas)))
        for source, page in zip(SOURCES, pages, strict=True):
            self.samples += [
                {
                    "at_s": self.now_s,
                    "source": source,
                    "kind": r.kind,
                    "unit": r.unit,
                    "values": r.values,
                    "info": r.info,
                }
                for r in parse(page)
            ]

    def play(self):
        self.at(0.01, self.every(1, self.sample))
        if refresh_s := self.settings.gpu_refresh:
            self.at(0.4 * refresh_s, self.every(refresh_s, self.exporter.collect))
        self.run_until(REST_S)
        self.calibrate()
        self.start_s = self.now_s + WARMUP_S
        self.end_s = self.start_s + self.load.duration_s
        for user in range(self.load.users):
            self.at(self.now_s + self.rng.random(), lambda user=user: self.work(user))
        for at_s in (self.start_s, self.end_s):
            self.run_until(at_s)
            self.truth.append([replica.truth() for replica in self.replicas.values()])
        self.run_until(self.end_s + self.load.drain_s)
        self.sample()
        for call in self.calls:
            call.duration_s = call.duration_s or self.now_s - call.start_s


def _description(load, slo):
    limits = {"warmup_s": WARMUP_S, "duration_s": load.duration_s, "drain_s": load.drain_s, "timeout_s": 600}
    unset = dict.fromkeys(("rate", "sessions", "max_idle_s", "token_budget"))
    headers = {"headers": {}, "session_header": "x-session", "replica_header": "x-replica", "affinity": True}
    basics = {"workload": {"name": "virtual"}, "seed": load.seed, "salt": "", "epoch": 0, "max_failure_rate": 1}
    job = Job(
        **limits,
        **unset,
        **headers,
        **basics,
        fit=PromptScaling(),
        dialect=Dialect(["sim"]),
        users=load.users,
        workers=1,
    )
    return {
        "started": "2026-01-01T00:00:00+00:00",
        "command": "loadgen run",
        "simulated": True,
        "settings": Settings(slo=list(slo), duration=load.duration_s).public(),
        "server": {"url": "http://fleet"} | dict.fromkeys(("version", "fingerprint", "litellm")),
        "versions": {"loadgen": "0"},
        "sources": [{"name": name, "flag": flag} for name, flag in SOURCES.items()],
        "warnings": [],
        "job": job,
    }


@dataclass(frozen=True)
class Truth:
    """Over the measured window."""

    prefill_share: float
    prefill_energy_share: float
    mean_watts: float


def virtual_run(path, load=None, slo=(), freeze_s=None, edit_samples=lambda samples: None, **fleet):
    """Write a run folder. `fleet` has the simulator's settings, and `freeze_s` counts from the window's start."""
    load = load or Load()
    settings = SimSettings(**{"replicas": 1} | fleet)
    if freeze_s is not None:
        rehearsal = VirtualFleet(replace(load, duration_s=0.001, drain_s=0), settings)
        rehearsal.play()
        settings = settings.model_copy(update={"freeze_after": rehearsal.start_s - REST_S + freeze_s})
    run = VirtualFleet(load, settings)
    run.play()
    edit_samples(run.samples)
    folder.create(path, _description(load, slo))
    writer = folder.CallWriter(path)
    writer.write([asdict(call) for call in run.calls], b"".join(map(folder.pack_chunks, run.chunks)))
    writer.close()
    window = {
        "event": "window",
        "at_s": 0,
        "load_s": run.start_s - WARMUP_S,
        "start_s": run.start_s,
        "end_s": run.end_s,
    }
    for name, lines in (("events", [window, {"event": "finished", "at_s": run.now_s}]), ("samples", run.samples)):
        file = folder.Appender(path / f"{name}.jsonl")
        file.lines(lines)
        file.close()
    spent = {name: np.diff([sum(each[name] for each in at) for at in run.truth])[0] for name in run.truth[0][0]}
    return Truth(
        spent["prefill_s"] / (spent["prefill_s"] + spent["decode_s"] or 1),
        spent["prefill_j"] / (spent["prefill_j"] + spent["decode_j"] or 1),
        (spent["prefill_j"] + spent["decode_j"] + spent["idle_j"]) / load.duration_s,
    )


def analysed(tmp_path, load, **options):
    """The summary of a virtual run, and the truth."""
    truth = virtual_run(tmp_path / "virtual", load, **options)
    return analyse(load_run(tmp_path / "virtual")).summary, truth
