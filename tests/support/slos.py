"""Tables of calls to judge SLOs on."""

from loadgen.analysis.latency.slo import judge
from loadgen.analysis.window import Window
from loadgen.config.slo import parse_slos
from support.synthetic import call, table


def judged(rule, bad=0, calls=100, **changes):
    """One rule, over 20 seconds of calls of which the first `bad` have the changes."""
    usual = {"duration_s": 1, "prompt_tokens": 10, "cached_tokens": 9, "output_tokens": 5}
    rows = [call(number, **usual | (changes if number < bad else {})) for number in range(calls)]
    return judge(table(rows), parse_slos([rule]), Window(0, 20, 20))
