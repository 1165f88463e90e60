"""What a command line means, without running it."""

import shlex
from pathlib import Path

from loadgen.cli.ab import read_ab_flags
from loadgen.cli.app import load_command
from loadgen.cli.flags import read_flags
from loadgen.config.settings import resolve
from loadgen.experiments.ab.design import design_ab

# YAML alone would read each of these as something other than text.
WORDS = ["007", "no", "1.10", "1e3", "true", "True", "off", "7", "0x1F", "1_0", "2026-03-01", "1:30", ".inf", "1.000"]

_COMMANDS = {name: load_command(name) for name in ("run", "ab")}


def _parse(command, args, config):
    if config:
        Path("c.yaml").write_text(config)
        args = (*args, "--config", "c.yaml")
    values = _COMMANDS[command].make_context(command, [str(arg) for arg in args]).params
    return {name: value for name, value in values.items() if name not in ("as_json", "resume")}


def settings_of(*args, config=None):
    """Of `loadgen run`."""
    flags = _parse("run", args, config)
    workload = flags.pop("workload")
    return resolve(read_flags(flags, workload))


def design_of(*args, config=None):
    """Of `loadgen ab`."""
    flags = _parse("ab", args, config)
    workload = flags.pop("workload")
    return design_ab(read_ab_flags(flags, workload))


def arguments_of(command):
    """Without `loadgen run`."""
    return shlex.split(command)[2:]


def repeated(settings):
    return settings_of(*arguments_of(settings.command()))


def each_with(flag, values):
    return [word for value in values for word in (flag, value)]
