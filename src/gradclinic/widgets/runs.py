"""Runs a training function one step at a time, with its own random generators, and keeps its history and replay."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from PIL import Image

from gradclinic.devices import Device
from gradclinic.errors import where
from gradclinic.running.guard import guarded
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.curves import History

# A generator function. Each step yields {measure: number}; under "replay" it may add a function
# that yields the RGB frames of the agent at play.
Training = Callable[[torch.device], Iterable[Mapping[str, Any]]]

STEP_SECONDS = 60
MAX_FRAMES = 1000


class Run:
    def __init__(self, training: Training, device: Device, seed: int, x: str) -> None:
        self.history: History = []
        self.finished = False
        self.error = ""
        self._training, self._x = training, x
        self._isolation = Isolation(seed, device)
        self._steps: Iterator[Mapping[str, Any]] | None = None
        self._replay: Callable[[], Iterable[Any]] | None = None

    def advance(self) -> None:
        def step(place: torch.device) -> None:
            self._steps = self._steps or iter(self._training(place))
            if (yielded := next(self._steps, None)) is None:
                self.finished = True
                return
            self._replay = yielded.get("replay", self._replay)
            numbers = {name: float(value) for name, value in yielded.items() if name != "replay"}
            self.history.append({self._x: len(self.history) + 1, **numbers})

        self._attempt(step)

    def film(self) -> list[Image.Image]:
        frames: list[Image.Image] = []
        if replay := self._replay:
            self._attempt(lambda _: frames.extend(map(Image.fromarray, islice(replay(), MAX_FRAMES))))
        return frames

    def _attempt(self, action: Callable[[torch.device], None]) -> None:
        with self._isolation.turn() as place, guarded(STEP_SECONDS) as ending:
            action(place)
        if ending.error is not None:  # the Stop button interrupts too
            stopped = f"Stopped in the middle of a step.{where(ending.error)}"
            self.finished, self.error = True, stopped if ending.was_stopped else ending.message


def as_gif(frames: list[Image.Image]) -> bytes:
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=50, loop=0)
    return buffer.getvalue()


def as_strip(frames: list[Image.Image], count: int = 5) -> bytes:
    """Returns one PNG with evenly spaced frames side by side."""
    width, height = frames[0].size
    strip = Image.new("RGB", ((width + 6) * count, height), "white")
    for index in range(count):
        strip.paste(frames[(len(frames) - 1) * (index + 1) // count], ((width + 6) * index, 0))
    buffer = io.BytesIO()
    strip.save(buffer, "PNG")
    return buffer.getvalue()
