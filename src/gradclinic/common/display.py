"""Shows a message in a notebook, or prints it in a terminal. Also the colours that pages and plots share."""

import sys

BLUE, GREEN, ORANGE, RED, PURPLE, GREY = "#3388cc", "#009e73", "#e69f00", "#e0601a", "#cc79a7", "#888888"


def in_notebook() -> bool:
    return "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None


def show(bundle: dict[str, str]) -> None:
    """Shows a MIME bundle as HTML or Markdown in a notebook. Elsewhere, prints its plain text."""
    if in_notebook():
        sys.modules["IPython"].display.display(bundle, raw=True)
    else:
        print(bundle["text/plain"])
