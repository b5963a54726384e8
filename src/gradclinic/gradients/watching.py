"""Takes names of variables, and records their values while a program runs. The program needs no change for this."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor, nn

from gradclinic.devices.placement import tensors_in


class Watcher:
    """Records the values of local variables, or of their attributes, such as `actor.std`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.values: dict[str, list[Any]] = {name: [] for name in names}  # every value that a name took
        self.reached: set[str] = set()  # the names that a backward pass went through
        self.models: dict[str, nn.Module] = {}  # the modules among the outermost function's variables
        self._hooked: set[tuple[str, int]] = set()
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

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        variables = frame.f_locals
        if frame is self._outermost:
            self.models.update({k: v for k, v in variables.items() if isinstance(v, nn.Module)})
        for name, values in self.values.items():
            variable, *attributes = name.split(".")
            value = variables.get(variable)
            for attribute in attributes:
                value = getattr(value, attribute, None)
            if value is not None and not any(value is earlier for earlier in values):
                values.append(value)
            for tensor in tensors_in(value):
                if (name, id(tensor)) not in self._hooked and tensor.requires_grad:
                    self._hooked.add((name, id(tensor)))
                    tensor.register_hook(partial(self._note_backward, name))
        return self._on_line

    def _note_backward(self, name: str, gradient: Tensor) -> None:
        self.reached.add(name)
