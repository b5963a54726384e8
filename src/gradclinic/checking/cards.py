"""Turns a verdict into a card, for a notebook or for returned feedback."""

from gradclinic.checking.verdict import Verdict
from gradclinic.common.progress import SIGNS
from gradclinic.common.templates import render


def verdict_card(verdict: Verdict, title: str, text: str) -> dict[str, str]:
    """Returns the card as a MIME bundle, with plain text and HTML."""
    card = render("checking/cards", verdict=verdict, sign=SIGNS[verdict.state], title=title, text=text)
    return {"text/plain": f"{title}: {text}", "text/html": card}
