"""Takes a program's named tensors and its parameters, and returns the autograd graph between them.

The operations between two names are folded into one edge: a real graph has hundreds of nodes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from gradclinic.devices.placement import tensors_in

UNREGISTERED = "unregistered Parameter"


@dataclass(frozen=True)
class Node:
    name: str
    kind: Literal["parameter", "computed", "constant", "cut"]
    detail: str


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]  # parameters first, then the named tensors in the order given
    edges: set[tuple[str, str]]  # (a, b): backward can go from b to a

    @property
    def cut(self) -> Node | None:
        return next((node for node in self.nodes if node.kind == "cut"), None)


def trace_graph(held: Mapping[str, Tensor], named: Mapping[str, Sequence[Any]], is_cut: Callable[[Any], bool]) -> Graph:
    """Builds the graph from every value that each name took. Marks the first without history that `is_cut` accepts."""
    # What backward meets, by name: a leaf by its id, and any other tensor by its grad_fn.
    names: dict[Any, str] = {id(t): _layer(name) for name, t in held.items() if isinstance(t, nn.Parameter)}
    layers = list(dict.fromkeys(names.values()))
    nodes: list[Node] = []
    edges: set[tuple[str, str]] = set()
    for name, values in named.items():
        if id(values[-1]) in names and isinstance(values[-1], nn.Parameter):  # it has its node already
            continue
        is_first_cut = not any(node.kind == "cut" for node in nodes)
        nodes.append(_describe(name, values[-1], is_cut if is_first_cut else lambda _: False))
        for tensor in (tensor for tensor in tensors_in(list(values)) if tensor.requires_grad):
            key = tensor.grad_fn or id(tensor)
            edges.update((source, name) for source in ([names[key]] if key in names else _sources(tensor, names)))
            names[key] = name
    layers += [UNREGISTERED] * any(source == UNREGISTERED for source, _ in edges)
    return Graph([Node(layer, "parameter", "") for layer in layers] + nodes, {(a, b) for a, b in edges if a != b})


def _layer(parameter: str) -> str:
    owner, _, last = parameter.rpartition(".")
    return owner if owner and last.startswith(("weight", "bias")) else parameter


def _describe(name: str, value: Any, is_cut: Callable[[Any], bool]) -> Node:
    while isinstance(value, (list, tuple)) and value:
        value = value[-1]
    if isinstance(value, nn.Parameter):
        return Node(name, "computed", "a Parameter")
    if not isinstance(value, Tensor):
        detail = f"{type(value).__name__}, not a tensor"
    elif value.grad_fn is None:
        detail = "a new leaf" if value.requires_grad else "no grad_fn"
    else:
        return Node(name, "computed", value.grad_fn.name().rpartition("::")[2])
    return Node(name, "cut" if is_cut(value) else "constant", detail)


def _sources(tensor: Tensor, names: Mapping[Any, str]) -> Iterator[str]:
    """Yields the names that a backward pass from `tensor` reaches first."""
    waiting: list[Any] = [tensor.grad_fn] if tensor.grad_fn else []
    seen = set(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is None or node in seen:
                continue
            seen.add(node)
            leaf = getattr(node, "variable", None)
            if name := names.get(node if leaf is None else id(leaf)):
                yield name
            elif isinstance(leaf, nn.Parameter):
                yield UNREGISTERED
            else:
                waiting.append(node)
