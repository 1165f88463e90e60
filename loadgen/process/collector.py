"""Python's garbage collector, around work that makes millions of objects and few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARE_THRESHOLD = 200_000  # allocations between collections, in place of 700


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """The collector would search the new objects for cycles again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_RARE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
