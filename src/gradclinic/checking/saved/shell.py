"""Runs a cell under IPython, and returns its failures. Unlike in a kernel, the cell goes on after an error.

A failed statement may have worked for the student: it could need the network, a GPU, or a missing package.
"""

import dis
import os
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from gradclinic.checking.saved.session import Failure
from gradclinic.errors import describe
from gradclinic.running.guard import guarded

PATIENT_STOPS = 2
FILLING = {"add", "append", "extend", "insert", "setdefault", "update"}


def start_shell(main: ModuleType, seed: int, seconds: float) -> Callable[[str], list[Failure]]:
    for set_seed in (torch.manual_seed, np.random.seed, random.seed):
        set_seed(seed)
    os.environ["PIP_NO_INDEX"] = "1"  # `%pip install` ends at once, and changes nothing
    sys.meta_path.insert(0, InstalledFirst())
    sys.path.append("")
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"ast_node_interactivity": "last_expr"}})
    shell: Shell = Shell.instance(config=config, user_module=main, ipython_dir=tempfile.gettempdir())
    shell.seconds = seconds
    return shell.troubles_in


class InstalledFirst:
    """Finds installed packages before files beside the notebook, whatever the notebook does to sys.path."""

    def __init__(self) -> None:
        self._installed = [entry for entry in sys.path if os.path.abspath(entry) != os.getcwd()]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None or BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return None
        return PathFinder.find_spec(name, self._installed)


class Shell(InteractiveShell):
    seconds: float
    _stops = 0

    def troubles_in(self, source: str) -> list[Failure]:
        self._troubles: list[Failure] = []
        if error := self.run_cell(source, store_history=True).error_before_exec:  # type: ignore[no-untyped-call]
            self._troubles.append((describe(error), [], []))
        return self._troubles

    async def run_code(self, code_obj: CodeType, result: Any = None, *, async_: bool = False) -> bool:
        hurried = self._stops >= PATIENT_STOPS  # a notebook may hold many long experiments
        with guarded(self.seconds / 10 if hurried else self.seconds) as ending:
            value = eval(code_obj, self.user_global_ns, self.user_ns)
            if async_:
                await value
        if ending.error is not None:
            self._stops += ending.was_stopped
            message = "It was cut short." if hurried and ending.was_stopped else ending.message
            frames = [frame for frame, _ in traceback.walk_tb(ending.error.__traceback__)]
            codes = [frame.f_code for frame in frames if frame.f_globals is self.user_global_ns]
            names = {name for code in codes for name in self._set_by(code)}
            self._troubles.append((message, sorted(names - self.user_ns.keys()), sorted(names & self.user_ns.keys())))
        return False

    def _set_by(self, code: CodeType) -> Iterator[str]:
        """Yields the global names that this code would have set or changed, and "*" if it could be any name."""
        steps = list(dis.get_instructions(code))
        yield from (step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL"))
        owners = [owner.argval for owner, step in pairwise(steps) if step.opname == "STORE_ATTR"]
        yield from (name for name in owners if not isinstance(self.user_ns.get(name, sys), ModuleType))
        if FILLING.intersection(code.co_names) or any(step.opname == "STORE_SUBSCR" for step in steps):
            yield from (name for name in code.co_names if isinstance(self.user_ns.get(name), (dict, list, set)))
        if ("*",) in code.co_consts or ("run_line_magic" in code.co_names and "run" in code.co_consts):
            yield "*"

    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib` calls this. There is no window."""
