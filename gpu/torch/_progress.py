"""A line on the terminal that says what a long compile is doing."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from typing import Self

_TICK = 0.5
"""Seconds between updates, and before the first: what ends sooner shows nothing."""


class Progress:
    """Silent unless standard error is a terminal. The line is erased at the end of the `with` block."""

    def __init__(self, name: str) -> None:
        self._name, self._stage = name, ""
        self._terminal = sys.stderr
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, name="vkcuda progress", daemon=True)

    def __enter__(self) -> Self:
        if self._terminal is not None and self._terminal.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def say(self, stage: str) -> None:
        """Name what is being done now."""
        self._stage = stage

    def _show(self) -> None:
        began, width = time.monotonic(), 0
        while not self._done.wait(_TICK):
            line = f"Compiling {self._name}, {time.monotonic() - began:.0f} s: {self._stage}"
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{width}}", end="", file=self._terminal, flush=True)
            width = len(line)
        if width:
            print(f"\r{'':{width}}\r", end="", file=self._terminal, flush=True)
