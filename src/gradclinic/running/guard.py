"""Runs a block of someone else's code under a time limit, and turns its failure into a message."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from gradclinic.errors import describe, where
from gradclinic.running.timelimit import Interrupted, time_limit


@dataclass
class Ending:
    error: BaseException | None = None
    message: str = ""
    report: Any = None  # what the watcher yielded

    @property
    def was_stopped(self) -> bool:
        return isinstance(self.error, Interrupted)


@contextmanager
def guarded(seconds: float, watcher: AbstractContextManager[object] | None = None) -> Iterator[Ending]:
    """Catches every error but Ctrl-C. `watcher` sees the error, and is not interrupted while it starts or ends."""
    ending = Ending()
    try:
        with watcher or nullcontext() as ending.report, time_limit(seconds):
            yield ending
    except KeyboardInterrupt:
        raise
    except Interrupted as error:
        ending.error = error
        ending.message = f"Your code was stopped after {seconds:g} s. Look for a loop that never ends.{where(error)}"
    except BaseException as error:
        ending.error, ending.message = error, describe(error)
