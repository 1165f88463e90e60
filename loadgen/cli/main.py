"""The entry point of the `loadgen` command. Whatever goes wrong, exit status 1 comes only from a verdict."""

import signal
import sys

from loadgen.process import faults

try:
    import typer

    from loadgen.cli.app import app
    from loadgen.cli.streams import Streams
    from loadgen.errors import BadInput, ExitStatus
    from loadgen.process.signals import treat_hangup_as_sigterm
except Exception as broken_install:
    sys.exit(faults.report(broken_install))


def _chosen_status(ending: SystemExit) -> int:
    """Typer and other libraries exit with 1 for errors of their own. A command does so through `typer.Exit`."""
    status = ending.code or ExitStatus.OK
    is_from_command = isinstance(ending.__context__, typer.Exit)
    if isinstance(status, int) and (status != ExitStatus.REGRESSION or is_from_command):
        return status
    raise RuntimeError("The command was ended before it had a result.") from ending


def run_command(args: list[str] | None = None) -> int:
    """Gives the exit status. Without `args`, this process's own are taken."""
    try:
        app(args, prog_name="loadgen")
    except SystemExit as ending:
        return _chosen_status(ending)
    except BadInput as error:
        from loadgen.report.words import plain

        print(f"loadgen: {plain(error)}", file=sys.stderr)
        return ExitStatus.BAD_INPUT
    return ExitStatus.OK


def main() -> None:
    streams = Streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    treat_hangup_as_sigterm()
    try:
        status = run_command()
        if status not in (ExitStatus.BAD_INPUT, ExitStatus.INTERRUPTED):
            faults.raise_for_children()
            if failure := streams.lost_output():
                status = faults.report_lost_output(failure)
    except KeyboardInterrupt:
        status = ExitStatus.INTERRUPTED
    except BaseException as error:  # a cancelled task or a panic in an extension is no Exception
        status = faults.report(error)
    sys.exit(int(status))
