"""Run folders written by hand, in milliseconds. Nothing is simulated, so every figure is known beforehand.

    run = Synthetic(duration_s=60, slo=["ttft.p95<2s"])
    run.add_calls(100, ttft_s=lambda number: 3 if number < 6 else 0.1)
    run.add_engine(**run.counters(), waiting=0, queue_s=lambda at_s: 0.5 * at_s)
    run.add_gpu(watts=300)
    summary = run.analyse(tmp_path / "run").figures

The measured window runs from 0 to `duration_s`. For a fleet that reacts to its load, see virtual.py.
"""

import json
import math
import tempfile
from collections import Counter
from dataclasses import fields
from pathlib import Path

import numpy as np

from loadgen.analysis.summary import analyse
from loadgen.store.call import Call
from loadgen.store.calls_table import read_calls
from loadgen.store.run import load

TARGET = "http://fleet"
_RELEASED_RUN_JSON = Path(__file__).parents[1] / "fixtures" / "released" / "run" / "run.json"


def _value_at(value, argument):
    return value(argument) if callable(value) else value


def call(number=0, **changes):
    """A good, measured call that is a whole session. Its duration follows from its TTFT, TPOT and output tokens."""
    values = {
        "session": f"s{number}",
        "agent": "main",
        "phase": "measure",
        "workload": "chat",
        "outcome": "ok",
        "starts_turn": True,
        "ends_turn": True,
        "last": True,
        "start_s": number / 10,
        "ttft_s": 0.1,
        "tpot_s": 0.01,
        "prompt_tokens": 1000,
        "cached_tokens": 0,
        "output_tokens": 21,
    } | changes
    answered = values["ttft_s"] is not None
    output_tokens = values["output_tokens"] or 1
    decode_s = (values["tpot_s"] or 0) * (output_tokens - 1)
    implied = {
        "measured": values["phase"] == "measure",
        "due_s": values["start_s"],
        "duration_s": (values["ttft_s"] or 0) + decode_s,
        "chunks": output_tokens if answered else 0,
        "planned_prompt_tokens": values["prompt_tokens"],
        "planned_output_tokens": values["output_tokens"],
    }
    return Call(**implied | values)


def failure(outcome="server_error", error="HTTP 500: no", duration_s=0.01):
    """The changes that make a call one that got no answer."""
    nothing = dict.fromkeys(["ttft_s", "tpot_s", "prompt_tokens", "cached_tokens", "output_tokens"])
    return nothing | {"outcome": outcome, "error": error, "duration_s": duration_s}


def _json_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def _row(record):
    return {field.name: getattr(record, field.name) for field in fields(record)}


def table(calls):
    """The calls as an analysis gets them, for a function that needs no more of a run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "calls.jsonl").write_text(_json_lines(map(_row, calls)))
        return read_calls(Path(folder), Counter())


class Synthetic:
    """`settings` and `job` change keys of those parts of run.json. Each `add_` method returns the run."""

    def __init__(self, duration_s=60, users=8, slo=(), settings=None, job=None):
        self.duration_s = duration_s
        self.calls = []
        self.samples = []
        self.events = [{"event": "window", "at_s": 0, "load_s": 0, "start_s": 0, "end_s": duration_s}]
        self.run_json = json.loads(_RELEASED_RUN_JSON.read_text())
        self.run_json |= {"command": "loadgen run", "simulated": False, "sources": [], "warnings": []}
        self.run_json["server"]["url"] = TARGET
        load_shape = {"users": users, "rate": None, "sessions": None}
        prices = {"gpu_hour_price": None, "kwh_price": None}
        self.run_json["settings"] |= load_shape | prices | {"target": TARGET, "duration": duration_s, "slo": list(slo)}
        self.run_json["settings"] |= settings or {}
        self.run_json["job"] |= load_shape | {"workload": {"name": "synthetic"}, "traits": {}, "calibration": None}
        self.run_json["job"] |= {"warmup_s": 0, "duration_s": duration_s, "max_idle_s": None, "affinity": True}
        self.run_json["job"] |= job or {}

    def add_call(self, **changes):
        self.calls.append(call(len(self.calls), **changes))
        return self

    def add_calls(self, count, **changes):
        """Calls that start evenly through the window. A change is a value, or a function of 0, 1, ... count - 1."""
        for number in range(count):
            values = {name: _value_at(value, number) for name, value in changes.items()}
            self.add_call(**{"start_s": self.duration_s * number / count} | values)
        return self

    def add_sessions(self, count, **second_call):
        """Sessions of two calls. The second repeats the 1,024 tokens of the first, adds 512, and by default hits.

        A change to the second call is a value, or a function of 0, 1, ... count - 1.
        """
        for number in range(count):
            start_s = self.duration_s * number / count
            both = {"session": f"session-{number}", "prefix": f"head-{number}", "replica": "a"}
            self.add_call(**both, start_s=start_s, prompt_tokens=1024, ends_turn=False, last=False)
            place = {"call": 1, "start_s": start_s + 0.5, "starts_turn": False, "wait_kind": "tool"}
            tokens = {"prompt_tokens": 1536, "cached_tokens": 1024, "shares_with": "main/0", "shared_tokens": 1024}
            changes = {name: _value_at(value, number) for name, value in second_call.items()}
            self.add_call(**both | place | tokens | changes)
        return self

    def counters(self, replica=None):
        """For `add_engine`: the counters of an engine that served the good calls so far, or one replica's."""
        served = [each for each in self.calls if each.outcome == "ok" and replica in (None, each.replica)]

        def counter(column):
            return lambda at_s: sum(getattr(each, column) or 0 for each in served if each.start_s < at_s)

        return {
            "prompt_tokens": counter("prompt_tokens"),
            "output_tokens": counter("output_tokens"),
            "cache_queries": counter("prompt_tokens"),
            "cache_hits": counter("cached_tokens"),
        }

    def add_event(self, event, at_s, **values):
        """A line of events.jsonl. `finished` is added for you, unless you add it or `stopped`."""
        self.events.append({"event": event, "at_s": at_s} | values)
        return self

    def add_engine(self, name="0", source=f"{TARGET}/metrics", info=None, **metrics):
        """A vLLM engine, sampled each second. A metric has our name for it, and is a value or a function of time."""
        info = {"engine": "vllm", "settings": {"enable_prefix_caching": "True"}} | (info or {})
        return self._add_samples(source, "metrics", "engine", name, info, metrics)

    def add_gpu(self, index=0, watts=300, source=f"{TARGET}/gpu/metrics", **metrics):
        """A GPU that holds a model and draws steady power."""
        steady = {"power_w": watts, "energy_j": lambda at_s: watts * (at_s + 2), "memory_bytes": 7e10, "utilisation": 1}
        info = {"name": "H100", "index": str(index)}
        return self._add_samples(source, "gpu", "gpu", f"GPU-{index}", info, steady | metrics)

    def _add_samples(self, source, flag, kind, name, info, metrics):
        if (listed := {"name": source, "flag": flag}) not in self.run_json["sources"]:
            self.run_json["sources"].append(listed)
        for at_s in range(-1, math.ceil(self._last_s()) + 2):
            values = {metric: _value_at(value, at_s) for metric, value in metrics.items()}
            place = {"at_s": at_s, "source": source, "kind": kind, "unit": name}
            self.samples.append(place | {"values": values, "info": info})
        return self

    def _last_s(self):
        return max([self.duration_s, *(each.start_s + each.duration_s for each in self.calls)])

    def write(self, path):
        """Each call's chunks come evenly from its first token to its end."""
        path = Path(path)
        path.mkdir(parents=True)
        rows = []
        chunks = bytearray()
        for each in self.calls:
            rows.append(_row(each) | {"chunk_offset": len(chunks) // 4})
            arrivals_s = np.linspace(each.ttft_s or 0, each.duration_s, each.chunks)
            chunks += (arrivals_s * 1e6).round().astype("<u4").tobytes()
        events = list(self.events)
        if not any(event["event"] in ("finished", "stopped") for event in events):
            events.append({"event": "finished", "at_s": self._last_s()})
        samples = sorted(self.samples, key=lambda sample: sample["at_s"])
        (path / "run.json").write_text(json.dumps(self.run_json))
        (path / "chunks.bin").write_bytes(chunks)
        for name, lines in (("calls", rows), ("events", events), ("samples", samples)):
            (path / f"{name}.jsonl").write_text(_json_lines(lines))
        return path

    def analyse(self, path):
        return analyse(load(self.write(path)))
