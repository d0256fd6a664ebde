"""Line charts as SVG. They are redrawn while a model trains, so they must cost next to nothing."""

import math
from collections.abc import Sequence

import numpy as np

from funcnet.reports.figures import Chart, Line
from funcnet.reports.markup import Html, tag

_WIDTH, _HEIGHT = 360, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 14, 8, 36
_MOST_POINTS, _MOST_DOTS = 400, 25
COLOURS = 8


def draw_chart(chart: Chart) -> Html:
    lines = [(n, line, _points(line)) for n, line in enumerate(chart.lines)]
    lines = [line for line in lines if len(line[2])]
    if not lines:
        return Html()
    every = np.concatenate([points for _, _, points in lines])
    low, high = every.min(0), every.max(0)
    margin = np.where(
        high - low > 1e-9 * np.abs(high), (high - low) * [0, 0.04], np.where(high, np.abs(high) / 10, 1)
    )
    low, high = low - margin, high + margin

    def placed(points: np.ndarray) -> np.ndarray:
        size = np.array([_WIDTH - _LEFT - _RIGHT, _TOP + _BOTTOM - _HEIGHT])
        return (np.array([_LEFT, _HEIGHT - _BOTTOM]) + (points - low) / (high - low) * size).round(1)

    parts = [tag("text", chart.x_name, x=(_LEFT + _WIDTH - _RIGHT) / 2, y=_HEIGHT - 3, text_anchor="middle")]
    for value, label in _ticks(low[0], high[0]):
        parts.append(
            tag(
                "text",
                label,
                x=placed(np.array([value, 0]))[0],
                y=_HEIGHT - _BOTTOM + 16,
                text_anchor="middle",
            )
        )
    for value, label in _ticks(low[1], high[1]):
        y = placed(np.array([0, value]))[1]
        parts += [
            tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y),
            tag("text", label, x=_LEFT - 6, y=y + 4, text_anchor="end"),
        ]
    for n, _, points in lines:
        dots = [
            tag("circle", tag("title", f"{chart.x_name} {x:g}: {y:.5g}"), cx=at[0], cy=at[1], r=2.5)
            for (x, y), at in zip(points, placed(points), strict=True)
            if len(points) <= _MOST_DOTS
        ]
        path = tag("polyline", points=" ".join(f"{x},{y}" for x, y in placed(points)))
        parts.append(tag("g", path, *dots, class_=f"c{n % COLOURS}"))
    legend = [tag("span", tag("i", class_=f"c{n % COLOURS}"), line.name) for n, line, _ in lines if line.name]
    picture = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=chart.title)
    return tag("figure", tag("h3", chart.title), picture, tag("p", *legend, class_="legend"))


def _points(line: Line) -> np.ndarray:
    """The finite ones. Of many, each stretch's lowest and highest, so that no spike is lost."""
    points = np.array(list(zip(line.x, line.y, strict=False)), float).reshape(-1, 2)
    points = points[(np.abs(points) < 1e100).all(1)]
    if len(points) <= _MOST_POINTS:
        return points
    stretches = np.array_split(points, _MOST_POINTS // 2)
    return np.concatenate([part[sorted({part[:, 1].argmin(), part[:, 1].argmax()})] for part in stretches])


def _ticks(low: float, high: float) -> Sequence[tuple[float, str]]:
    rough = max((high - low) / 5, 1e-300)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    values = [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    unit, suffix = next(
        ((u, s) for u, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if u <= 2 * step < 1e12), (1, "")
    )
    return [(value, f"{value / unit:.6g}{suffix}" if value else "0") for value in values]
