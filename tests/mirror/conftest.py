import pytest
from support.mirror import InProcessMirror


@pytest.fixture
def quick_mirror():
    """Starts mirrors in this process."""
    started = []

    def start(**settings):
        started.append(InProcessMirror(**settings))
        return started[-1]

    yield start
    for mirror in started:
        mirror.stop()
