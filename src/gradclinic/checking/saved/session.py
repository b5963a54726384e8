"""Sends a notebook's code to another process (interpreter.py), and returns its replies, which are not trusted."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

MAX_REPLY = 32 * 2**20
START_SECONDS = 300
ENDED = "Your code ended the Python process: a crash, an exit, or too much memory."
NOT_A_RESULT = "unexpected-result", "Your code interfered with the check: what came back is not a result."


class NoReply(Exception):
    """The process gave nothing usable, and has been ended. The arguments are the mistake's kind and its message."""


class CannotStart(Exception):
    """The process failed before it ran any of the notebook's code."""


@dataclass(frozen=True)
class Trouble:
    """A statement that failed."""

    cell: int
    message: str
    unset: frozenset[str] = frozenset()  # the names that it would have made; "*" if only running it could tell
    stale: frozenset[str] = frozenset()  # those that it would have changed


Failure = tuple[str, list[str], list[str]]  # a Trouble as it is sent: message, unset, stale


class Session:
    def __init__(self, connect: Callable[[], AbstractContextManager[socket.socket]], seconds: float) -> None:
        self.seconds = seconds  # of processor time, for a statement or for one run of an answer
        self.patience = 3 * seconds + 5  # on the clock, for code that the process itself cannot stop
        self.waited = 0.0
        self._connect, self._process = connect, ExitStack()
        self._channel: socket.socket | None = None

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    def begin(self, probes: str, seed: int, files: dict[str, str] | None = None, folder: str = "") -> None:
        """Starts a new namespace in the open process, or in a new process if none is open."""
        terms = {"probes": probes, "seed": seed, "seconds": self.seconds, "files": files, "folder": folder}
        was_open = self.is_open
        self._channel = self._channel or self._process.enter_context(self._connect())
        try:
            cause = json.loads(self._exchange({"begin": terms}, 0, self.patience if was_open else START_SECONDS))
        except (NoReply, ValueError):
            cause = "its process was ended"
        if cause:
            self.close()
            if not was_open:
                raise CannotStart(cause)
            self.begin(probes, seed, files, folder)  # an earlier answer has damaged that process

    def run(self, sources: list[str], cell: int = 0) -> list[Trouble]:
        reply = self.ask(len(sources), run={"sources": sources})
        try:
            found = json.loads(reply)
            return [Trouble(cell, str(text)[:2000], frozenset(unset), frozenset(stale)) for text, unset, stale in found]
        except (ValueError, TypeError, RecursionError):
            self.close()
            raise NoReply(*NOT_A_RESULT) from None

    def ask(self, runs: int, **request: Any) -> bytes:
        """Sends a request, and returns the reply. An empty line before each of its `runs` restarts the timeout."""
        return self._exchange(request, runs, self.patience)

    def close(self) -> None:
        self._channel = None
        self._process.close()

    def _exchange(self, request: dict[str, Any], runs: int, patience: float) -> bytes:
        assert self._channel is not None
        try:
            self._channel.settimeout(START_SECONDS)
            self._channel.sendall(json.dumps(request).encode() + b"\n")
            return self._read_line(self._channel, runs, patience)
        except OSError:
            self.close()
            raise NoReply("crashed", ENDED) from None
        except NoReply:
            self.close()
            raise

    def _read_line(self, channel: socket.socket, runs: int, patience: float) -> bytes:
        reply, deadline = bytearray(), self.waited + patience
        channel.settimeout(1)
        while not reply.endswith(b"\n"):
            if self.waited > deadline:
                raise NoReply("too-slow", f"Your code was ended after {patience:.0f} s. Does a loop never end?")
            if len(reply) > MAX_REPLY:
                raise NoReply("unexpected-result", f"Your code returned over {MAX_REPLY // 2**20} MB.")
            began = time.monotonic()
            try:
                if not (part := channel.recv(2**20)):
                    raise ConnectionResetError
            except TimeoutError:
                part = b""
            self.waited += min(1, time.monotonic() - began)  # any more was spent suspended, as after Ctrl-Z
            reply += part
            while runs and reply.startswith(b"\n"):
                runs, deadline, reply = runs - 1, self.waited + patience, reply[1:]
        return bytes(reply)
