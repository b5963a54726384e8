"""Tells the failures that may be the machine's or the grader's from those that are the answer's."""

import re
from collections.abc import Collection, Iterable, Set
from importlib.util import find_spec
from pathlib import PurePosixPath

from gradclinic.checking.saved.session import ENDED, Trouble
from gradclinic.checking.verdict import Verdict
from gradclinic.devices import CPU, MACHINE_ERROR, SIMULATED

MISSING = {
    r"No module named '(\w+)'": "it needs `{}`, which is neither installed here nor handed in",
    r"FileNotFoundError(?!.*: '/(?!content/))|File `.*` not found": "it needs a file that is not here",
    r"not compiled with CUDA|No CUDA GPUs|no NVIDIA driver|support for mps": "it asks for a GPU that is not here",
    r"URLError|ConnectionError|gaierror|Network is unreachable": "it needs the network",
    r"EOFError: EOF when reading a line": "it asks for typed input",
    r"It was cut short": "it needs a statement that was cut short, after others had used up the time",
}
UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")
NOT_IN_MODULE = re.compile(r"(?:cannot import name '\w+' from|AttributeError: module) '(\w+)'")


def needs_retry(verdict: Verdict) -> bool:
    """Whether load, a kill from outside or a failing GPU could have decided it."""
    if verdict.note or verdict.state == "passed":
        return bool(verdict.note)
    stopped = verdict.mistake == "too-slow" or verdict.message == ENDED
    on_gpu_alone = verdict.devices.get(CPU.name) and SIMULATED.name not in verdict.devices
    return bool(stopped or on_gpu_alone or MACHINE_ERROR.search(verdict.message))


def missing_for(
    name: str, verdicts: list[Verdict], troubles: list[Trouble], uses: Set[str], untouched: bool, files: Collection[str]
) -> str:
    """What the second try lacked, if that could explain why every one of `verdicts` is a failure."""
    unset: dict[str, str] = {}
    stale: dict[str, str] = {}

    def cause_of(message: str) -> str:
        if undefined := UNDEFINED.search(message):
            return unset.get(undefined[1]) or unset.get("*", "")
        return _missing(message, files)

    for trouble in troubles:
        if cause := cause_of(trouble.message):
            unset |= dict.fromkeys(trouble.unset, cause)
            stale |= dict.fromkeys(trouble.stale, cause)
    causes = [cause_of(verdict.message) for verdict in verdicts] + [stale[used] for used in sorted(uses & stale.keys())]
    if name in uses or untouched or not verdicts:
        causes += [unset.get(name, ""), unset.get("*", "")]
    return next(filter(None, causes), "")


def _missing(message: str, files: Iterable[str]) -> str:
    for pattern, cause in MISSING.items():
        if found := re.search(pattern, message):
            return cause.format(*found.groups())
    modules = {part.removesuffix(".py") for file in files if file.endswith(".py") for part in PurePosixPath(file).parts}
    if (found := NOT_IN_MODULE.search(message)) and found[1] in modules - {"__main__"} and find_spec(found[1]):
        return f"its own `{found[1]}` has the name of an installed module, which is used instead"
    return ""
