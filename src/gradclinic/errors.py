"""Defines ClinicError, and turns any exception into a short message for users."""

import linecache
import traceback


class ClinicError(Exception):
    """The job could not be done. The message is one line: the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:  # IPython shows this instead of a traceback
        return [str(self)]


def describe(error: BaseException) -> str:
    """Returns the error's text, and the innermost line of the notebook's own code that led to it."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg}\nAt line {error.lineno}: `{(error.text or '').strip()}`"
    return f"{type(error).__name__}: {str(error)[:700]}".removesuffix(": ") + where(error)


def where(error: BaseException) -> str:
    lines = [
        linecache.getline(frame.f_code.co_filename, number or 0).strip()
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == "__main__" and "__file__" not in frame.f_globals
    ]
    return f"\nAt the line `{lines[-1]}`" if lines and lines[-1] else ""
