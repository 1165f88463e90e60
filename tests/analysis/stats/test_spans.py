import numpy as np

from loadgen.analysis.stats.spans import Spans


def test_spans_that_overlap_count_once():
    spans = Spans(np.array([8.0, 0, 1]), np.array([9.0, 2, 4]))
    assert list(spans.starts) == [0, 8]
    assert list(spans.within(np.array([-1.0, 3, 5]), np.array([10.0, 8.5, 6]))) == [5, 1.5, 0]


def test_no_span_covers_nothing():
    assert list(Spans(np.empty(0), np.empty(0)).before(np.array([1.0]))) == [0]
