"""A line on the terminal that says what a long compile is doing."""

from __future__ import annotations

import sys
import threading

from tqdm import tqdm


class Progress(tqdm):  # type: ignore[type-arg]
    """Silent unless standard error is a terminal. The line is erased at the end of the `with` block."""

    monitor_interval = 0  # otherwise tqdm starts a thread that outlives the line

    def __init__(self, name: str) -> None:
        silent = not (sys.stderr and sys.stderr.isatty())
        super().__init__(desc=f"Compiling {name}", bar_format="{desc}{postfix}", leave=False, disable=silent)

    def say(self, stage: str) -> None:
        """Name what is being done now."""
        self.set_postfix_str(stage)


Progress.set_lock(threading.RLock())  # in place of one from multiprocessing, which can start a helper process
