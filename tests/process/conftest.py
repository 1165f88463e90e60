import pytest
from support.command import COMMAND
from support.forking import Forked


@pytest.fixture
def begin():
    """Starts commands whose output goes to a descriptor."""
    started = []

    def start(*args, stdout=2, stderr=2):
        started.append(Forked([*COMMAND, *map(str, args)], stdout=stdout, stderr=stderr))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
