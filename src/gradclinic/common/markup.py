"""Messages are plain text with `code` in backticks; this shows them as HTML."""

import html
import re
import sys


def to_html(text: str) -> str:
    escaped = html.escape(text).replace("$", "<span>$</span>")  # a bare pair of $ would start MathJax
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escaped).replace("\n", "<br>")


def card(body: str, colour: str) -> str:
    """A box that reads on light and dark themes. Its colour only repeats what its words say."""
    style = f"border-left:5px solid {colour};background:{colour}1c;padding:8px 14px;margin:4px 0"
    return f'<div style="{style};line-height:1.5;max-width:60em">{body}</div>'


def show(bundle: dict[str, str]) -> None:
    """A MIME bundle: in a notebook as HTML or Markdown, and elsewhere as its plain text."""
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        ipython.display.display(bundle, raw=True)
    else:
        print(bundle["text/plain"])


BLUE, GREEN, ORANGE, RED, PURPLE, GREY = "#3388cc", "#009e73", "#e69f00", "#e0601a", "#cc79a7", "#888888"
