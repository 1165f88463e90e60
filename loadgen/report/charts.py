"""What the charts of every report share.

A chart is a Plotly figure as plain data. Each holds a bounded number of points, however long the run.
"""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loadgen.analysis.stats.percentiles import MIN_BEYOND, percentile_curve
from loadgen.report.words import plain

Chart = dict[str, Any]  # a Plotly figure: `data` and `layout`
Plotly = dict[str, Any]  # a part of one, such as a trace, an axis or a shape

COLOURS = ["#2b6cb0", "#d9622b", "#2f855a", "#805ad5", "#b7791f", "#319795", "#b83280", "#718096"]
TEXT_COLOUR = "#3c4654"
MAX_LINES = len(COLOURS)
SECONDS_TICKS = {"tickformat": "~s", "ticksuffix": "s"}
_MAX_LABEL_LENGTH = 60
_DRAWN_SHARES = np.concatenate([np.linspace(0, 0.98, 99), [0.99, 0.995, 0.999]])
_LOG_SCALE_SPAN = 200  # times, from the shortest to the longest


def label(text: object) -> str:
    """Plotly reads some HTML, and %{...}, in its labels."""
    return html.escape(plain(text)[:_MAX_LABEL_LENGTH], quote=False).replace("%{", "%&#123;")


def points(values: ArrayLike) -> list[float | None]:
    """Rounded, to keep the page small. None leaves a gap."""
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in np.asarray(values, float)]


def chart(traces: list[Plotly], height: int, **layout: Any) -> Chart:
    common = {
        "height": height,
        "margin": {"l": 48, "r": 12, "t": 28, "b": 40},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": TEXT_COLOUR},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "colorway": COLOURS,
    }
    return {"data": traces, "layout": common | layout}


def full_height(shape: str, left: float, right: float, **style: Any) -> Plotly:
    """A `rect` or a `line` from the bottom of a chart to its top."""
    return {"type": shape, "x0": left, "x1": right, "yref": "paper", "y0": 0, "y1": 1, **style}


def _distribution_line(name: str, samples: ArrayLike) -> Plotly | None:
    times_s = np.asarray(samples, float)
    times_s = times_s[times_s > 0]
    if len(times_s) < 2 * MIN_BEYOND:
        return None
    samples_beyond = (1 - _DRAWN_SHARES) * len(times_s)
    shares = _DRAWN_SHARES[samples_beyond >= MIN_BEYOND - 1e-9]
    return {"name": label(name), "x": points(percentile_curve(times_s, shares)), "y": points(shares), "mode": "lines"}


def distribution(samples: Mapping[str, ArrayLike], title: str) -> Chart | None:
    """For each name, the share of its samples within each time, as far into the tail as they support."""
    lines = [_distribution_line(name, samples[name]) for name in list(samples)[:MAX_LINES]]
    traces = [line for line in lines if line]
    if not traces:
        return None
    times_s = np.concatenate([np.array(trace["x"], float) for trace in traces])
    if times_s.max() > _LOG_SCALE_SPAN * times_s.min():
        scale = {"type": "log", "dtick": 1}
    else:
        scale = {"rangemode": "tozero", "nticks": 5}
    return chart(
        traces,
        height=250,
        showlegend=len(traces) > 1,
        xaxis={"title": {"text": title}, **SECONDS_TICKS, **scale},
        yaxis={"tickformat": ".0%", "range": [0, 1.02]},
    )
