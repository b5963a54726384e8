"""Turns the histories of training runs into a figure: one plot for each measure, one line for each run."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from gradclinic.common.display import BLUE, GREEN, GREY, PURPLE, RED
from gradclinic.widgets.drawing import canvas

History = list[dict[str, float]]  # one dict for each step; the x axis is one of its keys
LINES = ((RED, "--"), (BLUE, "-"), (GREEN, "-."), (PURPLE, ":"))
MAX_POINTS = 500


@dataclass(frozen=True)
class Scales:
    x: str = "update"  # the key that holds the x values
    span: tuple[float, ...] = ()  # values that every y axis includes


def plot_curves(histories: Mapping[str, History], scales: Scales) -> Figure:
    x = scales.x
    measures = list(dict.fromkeys(key for history in histories.values() for key in history[0] if key != x))
    width = 620 if len(measures) == 1 else 900
    figure = canvas(width, 270)
    margins = {"left": 62 / width, "right": 1 - 14 / width, "bottom": 0.17, "top": 0.8, "wspace": 0.22}
    plots = figure.subplots(1, len(measures), squeeze=False, gridspec_kw=margins)[0]
    lines = {}
    for axes, measure in zip(plots, measures, strict=True):
        for (label, history), (colour, dashes) in zip(histories.items(), cycle(LINES)):
            shown = [*history[:: 1 + len(history) // MAX_POINTS], history[-1]]
            points = [(step[x], step[measure]) for step in shown if measure in step]
            style = {"color": colour, "linestyle": dashes, "linewidth": 2, "zorder": 2 + (dashes != "-")}
            (lines[label],) = axes.plot([p[0] for p in points], [p[1] for p in points], **style)
        axes.update_datalim([(0, y) for y in scales.span], updatex=False)
        axes.set_xlabel(x)
        axes.set_title(measure, loc="left", weight="bold", size=12, y=1)
        axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
        axes.yaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]), major_formatter="{x:g}")
        axes.grid(color=GREY, alpha=0.25)
    figure.legend(lines.values(), list(lines), loc="upper center", ncols=len(lines), frameon=False, handlelength=3)
    return figure
