"""The one way out of this package: lessons' names and the drawing in a notebook, loaded on first use."""

from importlib import import_module
from typing import Protocol, cast


class Presentation(Protocol):
    def lesson_for(self, kind: str) -> str | None: ...

    def render(self, report: object) -> str: ...

    def display(self, report: object) -> None: ...


def presentation() -> Presentation:
    return cast(Presentation, import_module("gradclinic.widgets.report_view"))
