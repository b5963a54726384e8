"""Takes a template's name and its values, and returns HTML in which the values are escaped."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from gradclinic.common.display import BLUE, GREEN, GREY, ORANGE, RED


def render(name: str, /, **values: Any) -> str:
    """Renders `name`.html.j2. A template stands beside the module that uses it, so a name is like "widgets/panel"."""
    return TEMPLATES.get_template(f"{name}.html.j2").render(values)


def literal(text: str) -> Markup:
    """Escapes text for a notebook, where a bare pair of $ would start MathJax."""
    return escape(text).replace("$", Markup("<span>$</span>"))


def message(text: str) -> Markup:
    """Does what `literal` does, keeps the line breaks, and shows what stands in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(literal(text))).replace("\n", "<br>"))


TEMPLATES = Environment(
    loader=PackageLoader("gradclinic", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(literal=literal, message=message)
TEMPLATES.globals.update(BLUE=BLUE, GREEN=GREEN, GREY=GREY, ORANGE=ORANGE, RED=RED)
