"""Helpers for the files of commands: one declares a command, and one reads a number within limits."""

import argparse
from collections.abc import Callable
from typing import Any

Command = Callable[[argparse.Namespace], int]


def number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return parse


def declare(commands: Any, run: Command, summary: str) -> argparse.ArgumentParser:
    """Adds a command that is named after the function `run`, and returns its parser, to add options to."""
    parser: argparse.ArgumentParser = commands.add_parser(run.__name__.rstrip("_"), help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser
