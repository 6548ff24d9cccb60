"""The geometry of the report's plots, which its template draws as SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gramtable.storage.sizes import format_size
from gramtable_pipeline.inspection.caching import Curves
from gramtable_pipeline.inspection.phrases import Zipf
from gramtable_schemas.arrays import Array

WIDTH, HEIGHT = 480, 320
LEFT, RIGHT, TOP, BOTTOM = 62, 446, 12, 270
_MOST_TICKS = 5


class Axis(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    place: Callable[[ArrayLike], Array]


class Line(NamedTuple):
    name: str
    points: str
    is_dashed: bool = False


class Plot(NamedTuple):
    about: str
    x: Axis
    y: Axis
    lines: list[Line]
    legend_at: tuple[int, int]


def zipf_plot(zipf: Zipf) -> Plot:
    x = _logarithmic("Rank", 10, [1, zipf.ranks[-1]], (LEFT, RIGHT), _short)
    ends = np.array([1, zipf.ranks[-1]], float)
    fitted = zipf.scale * ends**-zipf.exponent
    y = _logarithmic("Count", 10, [*zipf.counts, *fitted], (BOTTOM, TOP), _short)
    lines = [
        Line("Phrases", _points(x, y, zipf.ranks, zipf.counts)),
        Line(f"Fit, exponent {zipf.exponent:.2f}", _points(x, y, ends, fitted), is_dashed=True),
    ]
    return Plot("Each phrase's count against its rank, on logarithmic axes", x, y, lines, (RIGHT - 180, TOP + 22))


def hit_rate_plot(curves: Curves) -> Plot:
    budgets = [point.budget for point in curves.dram + curves.gpu]
    x = _logarithmic("Budget", 2, budgets, (LEFT, RIGHT), lambda size: format_size(size).replace(".0", ""))

    def place(rates: ArrayLike) -> Array:
        return np.asarray(BOTTOM + (TOP - BOTTOM) * np.asarray(rates, float))

    y = Axis("Hit rate", [(float(place(rate)), f"{rate:.0%}") for rate in np.linspace(0, 1, 5)], place)
    tiers = (("DRAM, of blocks", curves.dram), ("GPU, of vectors", curves.gpu))
    lines = [Line(name, _points(x, y, *np.array(curve).T)) for name, curve in tiers if curve]
    return Plot("The share of lookups that each budget serves", x, y, lines, (RIGHT - 160, BOTTOM - 36))


def _logarithmic(
    title: str, base: int, values: Sequence[float], ends: tuple[int, int], label: Callable[[float], str]
) -> Axis:
    low = math.floor(math.log(min(values), base) + 1e-9)
    high = max(low + 1, math.ceil(math.log(max(values), base) - 1e-9))

    def place(numbers: ArrayLike) -> Array:
        return np.asarray(np.interp(np.log(numbers) / math.log(base), (low, high), ends))

    ticks = [float(base) ** power for power in range(low, high + 1, -(-(high - low) // _MOST_TICKS))]
    return Axis(title, [(round(float(place(tick)), 1), label(tick)) for tick in ticks], place)


def _points(x: Axis, y: Axis, xs: ArrayLike, ys: ArrayLike) -> str:
    return " ".join(
        dict.fromkeys(f"{across:.1f},{down:.1f}" for across, down in zip(x.place(xs), y.place(ys), strict=True))
    )


def _short(number: float) -> str:
    thousands = max(0, min(4, int(math.log10(number) + 1e-9) // 3))
    return f"{number / 1000**thousands:g}{['', 'k', 'M', 'B', 'T'][thousands]}"
