"""Plots each parameter's gradient as a bar. The states differ in shape and in words, never in colour alone."""

import math
from collections.abc import Sequence
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gradclinic.common.display import BLUE, GREY, ORANGE, PURPLE, RED
from gradclinic.gradients.readings import Reading, Status
from gradclinic.widgets.drawing import sheet

WIDTH, TOP, ROW = 450, 30, 24
SYMBOLS = {
    Status.NONE: ("✘", RED, "None"),
    Status.ZERO: ("0", ORANGE, "zero"),
    Status.FROZEN: ("❄", GREY, "frozen: requires_grad=False"),
}
HISTORIES = {
    (Status.NONE, "never arrived"): ": backward never got here",
    (Status.NONE, "arrived"): ": it arrived, and was cleared",
    (Status.NONE, "arrived as zero"): ": it arrived, and was cleared",
    (Status.ZERO, "arrived"): ": changed after it arrived",
    (Status.ZERO, "arrived as zero"): ": backward got here with 0",
}
BANDS: dict[Status, tuple[str, dict[str, Any]]] = {
    Status.NOT_FINITE: ("NaN or inf", {"edgecolor": RED, "hatch": "xxx", "linewidth": 1.5}),
    Status.NOT_A_PARAMETER: ("not a parameter", {"edgecolor": PURPLE, "linestyle": "--", "linewidth": 2}),
}


def plot_gradients(readings: Sequence[Reading]) -> Figure:
    bottom = TOP + ROW * len(readings)
    axes = sheet(WIDTH, bottom + 40, "Gradient of each parameter")
    left = min(210, 14 + 6.8 * max((len(reading.name) for reading in readings), default=0))
    right = WIDTH - 62
    powers = [math.log10(reading.norm) for reading in readings if reading.norm]
    # The usual range stays put, so that bars can be compared from one switch to the next.
    low, high = math.floor(min([-3, *powers]) - 0.5), math.ceil(max([2, *powers]))

    def position(power: float) -> float:
        return left + (right - left) * (power - low) / (high - low)

    if powers:
        ticks = range(low, high + 1, math.ceil((high - low) / 4))
        axes.vlines([position(tick) for tick in ticks], TOP, bottom, color=GREY, alpha=0.35, linewidth=0.7)
        for tick in ticks:
            axes.text(position(tick), bottom + 14, f"{10.0**tick:g}", ha="center", size=10)
        axes.text((left + right) / 2, bottom + 31, "norm of .grad (log scale)", ha="center", size=10.5)
    for row, reading in enumerate(readings):
        y = TOP + ROW * (row + 0.5)
        axes.text(left - 8, y, reading.name, ha="right", va="center")
        end = position(math.log10(reading.norm)) if reading.norm else left
        _draw_state(axes, reading, left, end, y)
    return cast(Figure, axes.figure)


def _draw_state(axes: Axes, reading: Reading, left: float, end: float, y: float) -> None:
    if reading.same_as:
        axes.text(left, y, f"the same tensor as {reading.same_as}", va="center", style="italic")
    elif reading.status is Status.FLOWING:
        axes.add_artist(Rectangle((left, y - 8), end - left, 16, color=BLUE, linewidth=0))
        axes.text(end + 5, y, f"{reading.norm:.3g}", va="center")
    elif reading.status in SYMBOLS:
        symbol, colour, words = SYMBOLS[reading.status]
        axes.text(left + 7, y, symbol, color=colour, size=17, weight="bold", ha="center", va="center")
        axes.text(left + 20, y, words + HISTORIES.get((reading.status, reading.history), ""), va="center")
    else:
        words, style = BANDS[reading.status]
        axes.add_artist(Rectangle((left + 1, y - 8), 70, 16, fill=False, **style))
        axes.text(left + 79, y, words, va="center", weight="bold")
