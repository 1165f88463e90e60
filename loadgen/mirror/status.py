"""How the recorder passes the mirror's exit status to the proxy."""

from loadgen.errors import ExitStatus

_STATUSES = (ExitStatus.OK, ExitStatus.REGRESSION, ExitStatus.INCONCLUSIVE)
# Python and some libraries exit with 1 when they fail, which must not be taken for a regression.
_RECORDER_OFFSET = 80


def recorder_exit_code(status: int) -> int:
    return _RECORDER_OFFSET + status


def status_of_recorder(exit_code: int) -> ExitStatus:
    status = exit_code - _RECORDER_OFFSET
    return ExitStatus(status) if status in _STATUSES else ExitStatus.INCONCLUSIVE
