"""Contenders: child processes that run one case at a time, and can fail without ending the run.

The protocol is a line each way. A child replies once when it is ready, and then to each request: a case's name starts
it, `next` asks for a figure, `profile` for a profile of making one, and `end` ends the case. A reply is `=> ` and
JSON, where null means that the case failed and has ended. All other output is kept for the error message.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPLY = "=> "
BASELINE_VARIABLE = "VKCUDA_BENCHMARK_BASELINE"
"""The checkout from which a worker that is given `--baseline` imports the library."""
_START_TIMEOUT = 90


class Failure(Exception):
    """A contender failed. The message ends with its output."""


@dataclass(frozen=True)
class Contender:
    """How to start one. Equal contenders share a process, so the cases of one row need different ones."""

    name: str
    arguments: tuple[str, ...] = ("benchmarks.worker",)
    """What follows `python -m`."""
    requires: tuple[str, ...] = ()
    """Packages without which its cases are skipped."""
    timeout: float = 30
    """Seconds for one request."""

    def python(self, function: Callable[..., Iterator[Any]], *arguments: object) -> Case:
        """A generator function as a case. Its arguments must suit JSON."""
        return Case(self, json.dumps([function.__module__, function.__name__, arguments]))


@dataclass(frozen=True)
class Case:
    contender: Contender
    request: str


class Process:
    """A contender's process, started without waiting for it."""

    def __init__(self, contender: Contender) -> None:
        self._contender = contender
        self._folder = tempfile.TemporaryDirectory(prefix="vkcuda-benchmark-")
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._ready = False
        self._start_failure: Failure | None = None
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        path = os.pathsep.join(map(os.path.abspath, [str(Path(__file__).parent.parent), *inherited]))
        self._child = subprocess.Popen(
            [sys.executable, "-m", *contender.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder.name,
            env=os.environ | {"PYTHONPATH": path},
            errors="replace",
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def crashed(self) -> bool:
        """Whether it ended after a good start, so that starting it again may help."""
        return self._ready and self._child.poll() is not None

    def await_start(self) -> None:
        """Wait until it is ready or has failed. `ask` raises that failure."""
        if not self._ready and not self._start_failure:
            try:
                self._receive(_START_TIMEOUT)
                self._ready = True
            except Failure as failure:
                self._start_failure = failure

    def ask(self, request: str) -> Any:
        self.await_start()
        if self._start_failure:
            raise self._start_failure
        assert self._child.stdin
        with contextlib.suppress(BrokenPipeError):  # its last words are more useful
            os.write(self._child.stdin.fileno(), f"{request}\n".encode())
        return self._receive(self._contender.timeout)

    def run_on(self, cores: set[int]) -> None:
        """Confine its main thread."""
        if self._child.poll() is None:
            os.sched_setaffinity(self._child.pid, cores)

    def close(self) -> None:
        self._kill()
        assert self._child.stdin
        self._child.stdin.close()
        self._folder.cleanup()

    def _kill(self) -> int:
        if self._child.poll() is None:
            os.killpg(self._child.pid, signal.SIGKILL)  # its compilers too
        return self._child.wait()

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    def _receive(self, timeout: float) -> Any:
        output = ""
        timer = threading.Timer(timeout, self._lines.put, [""])
        timer.start()
        try:
            while (line := self._lines.get()) and not line.startswith(REPLY):
                output += line
        finally:
            timer.cancel()
        if line and (reply := json.loads(line.removeprefix(REPLY))) is not None:
            return reply
        if line:
            raise Failure(output.strip())
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        status = self._kill()
        reason = f"it ended with status {status}" if line is None else f"it gave no answer in {timeout} s"
        raise Failure(f"{output.strip()}\n({reason})".strip())


class Field:
    """The running contenders."""

    def __init__(self) -> None:
        self._processes: dict[Contender, Process] = {}

    def start(self, contenders: Iterable[Contender]) -> None:
        """Start those that are not running, all at once, and wait, so that no start disturbs a measurement."""
        for contender in contenders:
            if contender in self._processes and self._processes[contender].crashed:
                self._processes.pop(contender).close()
            if contender not in self._processes:
                self._processes[contender] = Process(contender)
        for process in self._processes.values():
            process.await_start()

    def ask(self, case: Case, request: str) -> Any:
        return self._processes[case.contender].ask(request)

    def keep_off(self, cores: set[int], contenders: Iterable[Contender]) -> set[int]:
        """Give these contenders every core but `cores`, if any is left. Returns the cores that they lack."""
        allowed = os.sched_getaffinity(0)
        left = allowed - cores or allowed
        for contender in self._processes.keys() & set(contenders):
            self._processes[contender].run_on(left)
        return allowed - left

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()
