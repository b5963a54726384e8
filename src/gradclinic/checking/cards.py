"""How a verdict looks, in a notebook and in returned feedback."""

import html

from gradclinic.checking.verdict import Verdict
from gradclinic.common.markup import BLUE, GREEN, RED, card, to_html
from gradclinic.common.progress import SIGNS

COLOURS = {"passed": GREEN, "failed": RED, "not-attempted": BLUE}


def verdict_card(verdict: Verdict, title: str, text: str) -> dict[str, str]:
    """A MIME bundle."""
    devices = [f"{'✔' if ok else '✘'}&nbsp;{html.escape(name)}" for name, ok in verdict.devices.items()]
    heading = f"<b>{SIGNS[verdict.state]} {title}</b> &ensp; {html.escape(verdict.exercise)}"
    heading += f'<span style="float:right">{" &ensp; ".join(devices)}</span>'
    body = card(f"<div>{heading}</div><div>{to_html(text)}</div>", COLOURS[verdict.state])
    return {"text/plain": f"{title}: {text}", "text/html": body}
