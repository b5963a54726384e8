"""Plots an autograd graph: parameters on the left, the program's tensors from top to bottom on the right."""

from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from gradclinic.common.display import BLUE, GREY, RED
from gradclinic.gradients.graph import Graph, Node
from gradclinic.widgets.drawing import sheet

WIDTH, TOP = 450, 30
LAYER_X, LAYER_WIDTH, LAYER_ROW = 2, 128, 25
TENSOR_X, TENSOR_WIDTH, TENSOR_HEIGHT, TENSOR_ROW = 172, 200, 32, 50
TAKEN: dict[str, Any] = {"color": BLUE, "linewidth": 2.4}
NOT_TAKEN: dict[str, Any] = {"color": GREY, "linewidth": 0.8}


def plot_graph(graph: Graph) -> Figure:
    heights, bottom = _lay_out(graph)
    axes = sheet(WIDTH, bottom + 26, "Autograd graph")
    tensors = [node.name for node in graph.nodes if node.kind != "parameter"]
    for source, target in sorted(graph.edges, key=lambda edge: (edge in graph.taken, edge)):
        route = _route(source, target, tensors, heights)
        style = TAKEN if (source, target) in graph.taken else NOT_TAKEN
        axes.add_artist(FancyArrowPatch(path=route, arrowstyle="->", mutation_scale=11, **style))
    for node in graph.nodes:
        _draw_node(axes, node, heights[node.name])
    taken = "the failed backward went this way" if graph.has_failed else "backward went this way"
    for x, style, words in ((2, TAKEN, taken), (240, NOT_TAKEN, "recorded, but not taken")):
        axes.plot([x, x + 22], [bottom + 12] * 2, **style)
        axes.text(x + 28, bottom + 12, words, va="center", size=10.5)
    return cast(Figure, axes.figure)


def _lay_out(graph: Graph) -> tuple[dict[str, float], float]:
    """Returns each node's height, and the total. A layer stands beside the first tensor that it feeds, or last."""
    layers = [node.name for node in graph.nodes if node.kind == "parameter"]
    heights: dict[str, float] = {}
    y = free = float(TOP)  # the next free height in the right and in the left column
    for node in graph.nodes[len(layers) :]:
        y += 14 if node.kind == "cut" else 0
        heights[node.name] = y + TENSOR_HEIGHT / 2
        for layer in layers:
            if layer not in heights and (layer, node.name) in graph.edges:
                heights[layer] = max(free + LAYER_ROW / 2, heights[node.name])
                free = heights[layer] + LAYER_ROW / 2
        y += TENSOR_ROW
    for layer in layers:
        if layer not in heights:
            heights[layer] = free + LAYER_ROW / 2
            free += LAYER_ROW
    return heights, max(y - 12, free)


def _route(source: str, target: str, tensors: list[str], heights: dict[str, float]) -> Path:
    """Returns an arrow's path from the target back to its source, as backward goes. It crosses no box."""
    start, end = heights[target], heights[source]
    if source not in tensors:
        return Path([(TENSOR_X, start), (LAYER_X + LAYER_WIDTH + 1, end)])
    rows = tensors.index(target) - tensors.index(source)
    if rows == 1:
        middle = TENSOR_X + TENSOR_WIDTH / 2
        return Path([(middle, start - TENSOR_HEIGHT / 2), (middle, end + TENSOR_HEIGHT / 2)])
    side = TENSOR_X + TENSOR_WIDTH
    bend = side + min(98, 8 + 17 * abs(rows))
    corners = [(side, start - 4), (bend, start - 4), (bend, end + 4), (side + 1, end + 4)]
    return Path(corners, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])


def _draw_node(axes: Axes, node: Node, y: float) -> None:
    if node.kind == "parameter":
        box = (LAYER_X, y - 10), LAYER_WIDTH, 20
        axes.add_artist(FancyBboxPatch(*box, "square,pad=0", facecolor=GREY + "30", edgecolor=GREY))
        size = min(11, 215 / len(node.name))
        axes.text(LAYER_X + LAYER_WIDTH / 2, y, node.name, ha="center", va="center", size=size)
        return
    colour, width, dashes = {"computed": (BLUE, 1.2, "-"), "constant": (GREY, 1.2, ":"), "cut": (RED, 2.4, "--")}[
        node.kind
    ]
    outline = FancyBboxPatch(
        (TENSOR_X, y - TENSOR_HEIGHT / 2), TENSOR_WIDTH, TENSOR_HEIGHT, "round,pad=0,rounding_size=7"
    )
    outline.set(facecolor=colour + "1c", edgecolor=colour, linewidth=width, linestyle=dashes)
    axes.add_artist(outline)
    middle = TENSOR_X + TENSOR_WIDTH / 2
    axes.text(middle, y - 2, node.name, ha="center", weight="bold")
    axes.text(middle, y + 11, node.detail, ha="center", size=min(10, 330 / max(1, len(node.detail))))
    if node.kind == "cut":
        top = y - TENSOR_HEIGHT / 2 - 9
        axes.text(middle, top, "✂ gradient cut", ha="center", color=RED, weight="bold", size=13)
