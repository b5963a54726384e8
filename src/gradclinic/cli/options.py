"""What the files of commands share: declaring a command, and the types of its options."""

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
    """The command has its function's name. Add its options to the parser that is returned."""
    parser: argparse.ArgumentParser = commands.add_parser(run.__name__.rstrip("_"), help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser
