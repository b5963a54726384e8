"""The sandbox's main process: it imports torch once, receives a socket for each job, and forks to serve it.

Each job comes on a socket of its own that only the fork reads, so no student's code is ever in this process's memory.
"""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from gradclinic.classroom.sandbox import jail
from gradclinic.classroom.sandbox.client import DONE, PRELOADS, SEPARATE, SHARED


def main(confined: bool, limits: dict[str, int]) -> None:
    control = socket.socket(fileno=os.dup(0))
    if confined:
        jail.stop_being_root()
    gc.disable()  # imports make many objects and no garbage
    import_module("gradclinic.checking.saved.interpreter")
    separate = confined and os.waitpid(_fork(lambda: jail.enter_namespaces(1)), 0)[1] == 0
    control.sendall(SEPARATE if separate else SHARED)
    while True:
        preloads, descriptors, *_ = socket.recv_fds(control, 256, 1)
        if not descriptors:
            return
        for name in (name for group in preloads.decode().split()[1:] for name in PRELOADS[group]):
            with suppress(ImportError):  # the process that needs it will say so
                import_module(name)
        gc.freeze()  # a collection in a fork would copy every page that it visits
        keeper = _fork(partial(_keep, control, descriptors[0], confined, separate, limits))
        os.close(descriptors[0])
        if os.waitpid(keeper, 0)[1]:
            return
        control.sendall(DONE)


def _fork(work: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def _keep(control: socket.socket, channel: int, confined: bool, separate: bool, limits: dict[str, int]) -> None:
    """Starts the answer's process, and ends it when the grader says so, or goes away."""
    if separate:
        jail.enter_namespaces(limits["disk_mb"])
    os.chdir(folder := tempfile.mkdtemp(dir=os.environ["HOME"]))

    def work() -> None:
        if separate:
            jail.become_process_one()
        os.setsid()
        control.close()
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        jail.set_limits(limits["memory_mb"], limits["disk_mb"], limits["processes"] if confined else None)
        from gradclinic.checking.saved.interpreter import serve

        gc.enable()
        serve(socket.socket(fileno=channel))

    child = _fork(work)
    os.close(channel)
    with suppress(OSError):
        control.recv(1)
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
