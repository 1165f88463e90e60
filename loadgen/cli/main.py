"""The entry point of the `loadgen` command. Whatever goes wrong, exit status 1 comes only from a verdict."""

import signal
import sys

from loadgen.process import faults

try:
    import typer

    from loadgen.cli import output
    from loadgen.cli.app import app
    from loadgen.cli.streams import Streams
    from loadgen.errors import BadInput
    from loadgen.process.signals import treat_hangup_as_sigterm
    from loadgen.report.words import plain
except Exception as broken_install:
    sys.exit(faults.report(broken_install))


def _chosen_status(ending: SystemExit) -> int:
    """Typer and other libraries exit with 1 for errors of their own. A command does so through `typer.Exit`."""
    status = ending.code or output.FINE
    if isinstance(status, int) and (status != output.REGRESSION or isinstance(ending.__context__, typer.Exit)):
        return status
    raise RuntimeError("The command was ended before it had a result.") from ending


def _run_command() -> int:
    try:
        app(prog_name="loadgen")
    except SystemExit as ending:
        return _chosen_status(ending)
    except BadInput as error:
        print(f"loadgen: {plain(error)}", file=sys.stderr)
        return output.BAD_INPUT
    return output.FINE


def main() -> None:
    streams = Streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    treat_hangup_as_sigterm()
    try:
        status = _run_command()
        if status not in (output.BAD_INPUT, output.INTERRUPTED):
            faults.raise_for_children()
            if failure := streams.lost_output():
                status = faults.report_lost_output(failure)
    except KeyboardInterrupt:
        status = output.INTERRUPTED
    except BaseException as error:  # a cancelled task or a panic in an extension is no Exception
        status = faults.report(error)
    sys.exit(status)
