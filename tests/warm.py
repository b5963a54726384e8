"""Kernels, workers and nbgrader's commands as forks of one process that has imported torch and Jupyter.

A new Python spends 5 to 10 s on those imports, and the tests start over a hundred. gradclinic itself is imported anew
in each fork. A test that asks for the fixture `new_processes` gets them as a user does.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import sys
import time
from functools import cache
from multiprocessing.context import ForkServerContext, ForkServerProcess

import torch
from jupyter_client.provisioning import local_provisioner
from nbgrader import api

PRELOADED = ["torch._dynamo", "ipykernel.kernelapp", "ipywidgets", "nbgrader.apps"]
_real = multiprocessing.get_context
_alembic_version = cache(api.get_alembic_version)  # or each new gradebook starts a Python to ask


class Process(ForkServerProcess):
    """Has the environment and the exit handlers that a spawned process would."""

    def start(self):
        self.environment = dict(os.environ)
        super().start()

    def run(self):
        gc.freeze()  # a collection would copy every page that it visits
        torch.set_num_threads(1)
        os.environ.clear()
        os.environ.update(self.environment)
        atexit._clear()
        try:
            super().run()
        finally:
            atexit._run_exitfuncs()


class Context(ForkServerContext):
    Process = Process


class Popen:
    """As much of subprocess.Popen as jupyter_client needs, for a command that begins with `python -m`."""

    stdin = stdout = stderr = None

    def __init__(self, command, env=None, cwd=None, log=None, **_):
        assert command[1] == "-m"
        self._process = Process(target=_run_module, args=(command[2:], dict(env or os.environ), cwd or ".", log))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate
        while self.poll() is None and os.getpgid(self.pid) != self.pid:  # jupyter_client signals the whole group
            time.sleep(0.01)

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()


def _run_module(words, environment, folder, log):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(os.open(log or os.devnull, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = words
    sys.path.insert(0, os.getcwd())
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


def use(patch):
    multiprocessing.set_forkserver_preload(PRELOADED)
    patch.setattr(multiprocessing, "get_context", lambda method=None: Context() if method == "spawn" else _real(method))
    patch.setattr(local_provisioner, "launch_kernel", Popen)
    patch.setattr(api, "get_alembic_version", _alembic_version)
