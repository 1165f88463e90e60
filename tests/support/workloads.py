"""Sessions of the built-in profiles."""

from loadgen.traces.source import load_workload


def sessions(name, count, **changes):
    """Of seed 0. A change is written as for --set, with `__` in place of a dot."""
    workload = load_workload(name, {key.replace("__", "."): value for key, value in changes.items()})
    return [workload.session(0, index) for index in range(count)]
