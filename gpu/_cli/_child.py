"""Running a probe in a child process, so that a driver which crashes or hangs takes only that child with it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

# The child gets this process's search path, so that it examines the same packages whatever folder it runs in.
_START = (
    "import importlib, json, sys; sys.path[:0] = json.loads(sys.argv[1]); "
    "importlib.import_module(sys.argv[2]).serve(*sys.argv[3:])"
)
_GRACE = 2.0


class Answer(NamedTuple):
    """What a probe found before it ended. `problem` is None if it ended well."""

    facts: dict[str, Any]
    problem: str | None
    died: bool = False
    """Whether it crashed or hung, as opposed to raising an error."""


class Children(ExitStack):
    """Starts probes, and on exit ends any that still run."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout

    def start(self, probe: str, *arguments: str, environment: Mapping[str, str] | None = None) -> Child:
        """Start the function `probe` of `_probes`, with additions to the environment. Does not block."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="vkcuda-", ignore_cleanup_errors=True)))
        child = Child(folder, [probe, *arguments], {**os.environ, **(environment or {})}, self._timeout)
        self.callback(child.stop)
        return child


class Child:
    """One probe. It writes to files, since a pipe would block its reader for as long as any grandchild lived."""

    def __init__(self, folder: Path, words: list[str], environment: Mapping[str, str], timeout: float) -> None:
        self._report, self._log = folder / "report", folder / "log"
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._report.touch()
        path = json.dumps([str(entry) for entry in sys.path])
        command = [sys.executable, "-P", "-c", _START, path, f"{__package__}._probes", str(self._report), *words]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    def answer(self) -> Answer:
        """Block until the child ends or its time is up."""
        try:
            status = self._process.wait(max(0, self._deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            status = None
            self.stop()
        facts: dict[str, Any] = {"stage": "starting Python"}
        for line in self._report.read_text().split("\n")[:-1]:
            facts |= json.loads(line)
        if "error" in facts or (status == 0 and facts.get("finished")):
            return Answer(facts, facts.get("error"))
        ending = f"hung for {self._timeout:g} s" if status is None else f"crashed with {_cause(status)}"
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:200]
        return Answer(facts, f"{ending} while {facts['stage']}" + f" ({last_words})" * bool(last_words), died=True)

    def stop(self) -> None:
        """Kill the child and what it started. One that is stuck inside the kernel is not waited for."""
        if self._process.poll() is None:
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE)


def _cause(status: int) -> str:
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"status {status}"
