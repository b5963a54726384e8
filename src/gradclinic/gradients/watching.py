"""Takes names of variables, and records their values while a program runs. The program needs no change for this."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor, nn

from gradclinic.devices.placement import tensors_in
from gradclinic.gradients.flow import Flow


class Watcher:
    """Records the values of local variables, or of their attributes, such as `actor.std`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.values: dict[str, list[Any]] = {name: [] for name in names}  # every value that a name took
        self.reached: set[int] = set()  # the ids of those at which a gradient arrived
        self.flow = Flow()
        self.failed_pass: list[tuple[Any, int]] = []  # what a backward pass sent before it raised
        self._sent_before_line = 0
        self.models: dict[str, nn.Module] = {}  # the modules among the outermost function's variables
        self._hooked: dict[int, Tensor] = {}
        self._outermost: FrameType | None = None

    @contextmanager
    def watching(self, namespace: dict[str, Any]) -> Iterator[None]:
        """Watches the functions that were defined in `namespace`."""

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_globals is not namespace:
                return None
            self._outermost = self._outermost or frame
            return self._on_line

        previous = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(previous)
            self._outermost = None
            self.flow.close()

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            self.failed_pass = self.failed_pass or self.flow.completed_since(self._sent_before_line)
        elif frame.f_code.co_name != "backward":  # a custom Function's lines run in the middle of a pass
            self._sent_before_line = len(self.flow.sent)
        variables = frame.f_locals
        if frame is self._outermost:
            self.models.update({k: v for k, v in variables.items() if isinstance(v, nn.Module)})
            for parameter in (each for model in self.models.values() for each in model.parameters()):
                self.flow.follow(parameter)
        for name, values in self.values.items():
            variable, *attributes = name.split(".")
            value = variables.get(variable)
            for attribute in attributes:
                value = getattr(value, attribute, None)
            if value is not None and not any(value is earlier for earlier in values):
                values.append(value)
            for tensor in tensors_in(value):
                self.flow.follow(tensor)
                if id(tensor) not in self._hooked and tensor.requires_grad:
                    self._hooked[id(tensor)] = tensor
                    tensor.register_hook(partial(_note_arrival, self.reached, id(tensor)))
        return self._on_line


def _note_arrival(reached: set[int], key: int, gradient: Tensor | None) -> None:
    if gradient is not None:
        reached.add(key)
