"""Tables of calls to judge SLOs on."""

from dataclasses import asdict

from loadgen.analysis.latency.slo import judge
from loadgen.analysis.window import Window
from loadgen.config.slo import parse_slos
from loadgen.store.call import Call
from loadgen.store.run import _table


def call(number, **changes):
    place = {"session": f"s{number}", "agent": "main", "phase": "measure", "measured": True, "workload": "chat"}
    whole = {"starts_turn": True, "ends_turn": True, "last": True, "due_s": number / 10, "start_s": number / 10}
    seen = {"outcome": "ok", "ttft_s": 0.1, "tpot_s": 0.01, "duration_s": 1, "prompt_tokens": 10, "cached_tokens": 9}
    return asdict(Call(**place | whole | seen | {"output_tokens": 5} | changes))


def judged(rule, bad=0, calls=100, **changes):
    rows = [call(number, **(changes if number < bad else {})) for number in range(calls)]
    return judge(_table(iter(rows)), parse_slos([rule]), Window(0, 20, 20))
