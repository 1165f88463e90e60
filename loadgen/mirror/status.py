"""A mirror's exit status, and how the recorder passes it to the proxy."""

FINE = 0
NO_RESULT = 3
_STATUSES = (FINE, 1, NO_RESULT)
# Python and some libraries exit with 1 when they fail, which must not be taken for a regression.
_RECORDER_OFFSET = 80


def recorder_exit_code(status: int) -> int:
    return _RECORDER_OFFSET + status


def status_of_recorder(exit_code: int) -> int:
    status = exit_code - _RECORDER_OFFSET
    return status if status in _STATUSES else NO_RESULT
