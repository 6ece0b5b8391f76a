"""The recordings whose `with` block is open, and the warning for work that overtakes their steps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from threading import get_ident
from typing import NamedTuple

from ..._callers import warn
from ..._lifetime import Record, Watch
from ...work._steps import Step


class _Open(NamedTuple):
    thread: int
    record: Record
    held: Collection[Record]
    steps: Sequence[Step]


class OpenRecordings(dict[Watch, _Open]):
    """Each is listed under the watch of its block."""

    def add(self, watch: Watch, record: Record, held: Collection[Record], steps: Sequence[Step]) -> None:
        """List a recording. `held` and `steps` are its own, which go on growing."""
        for stale in [each for each in list(self) if each() is None]:
            self.pop(stale, None)
        self[watch] = _Open(get_ident(), record, held, steps)

    def running(self) -> list[_Open]:
        """Those whose block has not ended, noticed or not."""
        return [entry for watch, entry in list(self.items()) if watch() is not None]

    def warn_of(self, call: str, tracks: Iterable[Record], remedy: str, *, writes: bool = True) -> None:
        """Warn if `call`, which runs now, conflicts with a step that this thread has recorded before it."""
        for thread, record, held, steps in self.running():
            for track in tracks if thread == get_ident() else ():
                touched = (each for step in (steps if track in held else ()) for each in step.touched())
                if any(operand._record is track and (writes or written) for operand, written in touched):
                    warn(
                        f"{call} runs now, before the steps that the open {record} has for {track}, which run at "
                        f"submit(). To run it after them, {remedy}"
                    )
                    return
