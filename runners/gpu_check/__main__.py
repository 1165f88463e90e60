"""`python -m gpu_check run` makes the check, and `python -m gpu_check show FOLDER` prints its table again."""

import argparse
import signal
import sys
from pathlib import Path

from gpu_check.check import Check
from gpu_check.comparison import compare_stage
from gpu_check.folder import read_check
from gpu_check.records import Device
from gpu_check.server import ServerFailed
from gpu_check.stages import Stage
from gpu_check.table import Table, table_of
from loadgen.errors import BadInput, ExitStatus
from loadgen.experiments.output import output_folder

_LEAST_SCALE = 0.2
_MOST_SCALE = 10


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gpu-check")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run")
    run.add_argument("--device", type=Device, choices=list(Device), default=Device.CUDA)
    run.add_argument("--out", help="A new or empty folder. Default: one under results/.")
    run.add_argument("--only", choices=list(map(str, Stage)), nargs="+", default=list(Stage), help="These stages.")
    run.add_argument("--scale", type=float, default=1.0, help="A factor on the time of every stage.")
    run.add_argument("--nvml", type=int, metavar="INDEX", help="The GPU whose energy is read. Default: the model's.")
    commands.add_parser("show").add_argument("folder")
    return parser


def _run(options: argparse.Namespace) -> Table:
    if not _LEAST_SCALE <= options.scale <= _MOST_SCALE:
        raise BadInput(f"--scale must be from {_LEAST_SCALE} to {_MOST_SCALE}.")
    out = output_folder(options.out, "gpu-check")
    print(f"The results go to {out}, as each stage ends.", file=sys.stderr)
    stages = [stage for stage in Stage if stage in options.only]
    return Check(options.device, stages, options.scale, options.nvml, out).run()


def _show(folder: str) -> Table:
    if not folder:
        raise BadInput("Name the check's folder: make gpu-check-table OUT=FOLDER")
    out = Path(folder)
    check = read_check(out)
    return table_of(check, {stage: compare_stage(out, check, stage) for stage in check.stages if stage != Stage.FIT})


def main(args: list[str]) -> ExitStatus:
    options = _parser().parse_args(args)
    try:
        table = _run(options) if options.command == "run" else _show(options.folder)
    except BadInput as error:
        print(error, file=sys.stderr)
        return ExitStatus.BAD_INPUT
    except ServerFailed as error:
        print(f"The check could not start: {error}. Its own message, if any, is above.", file=sys.stderr)
        return ExitStatus.INCONCLUSIVE
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    print(table.text, end="")
    return table.status


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends what it started
    sys.exit(main(sys.argv[1:]))
