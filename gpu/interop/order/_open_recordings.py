"""The recordings whose `with` block is open, and the refusal of work that would overtake their steps.

A recorded step runs at `submit()`. A call such as `write` runs at once, so inside the block it would run before the
steps that stand above it in the program.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from threading import get_ident

from ..._errors import ArgumentError
from ..._lifetime import Record, Watch, record_of
from ...work._hazards import Batch
from ...work._steps import Step, Use
from ._track import Track

_REMEDY = "end the `with` block and submit it first"


class _Open:
    """One recording. `held` and `steps` are its own, and go on growing."""

    def __init__(self, record: Record, held: Collection[Record], steps: Sequence[Step]) -> None:
        self.thread, self.record = get_ident(), record
        self._held, self._steps = held, steps
        self._touched, self._seen = Batch({}), 0

    def conflict(self, uses: Iterable[Use]) -> Use | None:
        """The first of `uses` whose order against the steps so far matters. Each step is looked at only once."""
        shared = [use for use in uses if record_of(use.operand) in self._held and not _is_transient(use)]
        if shared:
            for step in self._steps[self._seen :]:
                self._touched.note(step.uses)
                self._seen += 1
        return self._touched.conflict(shared)


class OpenRecordings(dict[Watch, _Open]):
    """Each is listed under the watch of its block. Callers on a hot path first test whether there are any."""

    def add(self, watch: Watch, record: Record, held: Collection[Record], steps: Sequence[Step]) -> None:
        """List a recording, with the records that it holds and its steps."""
        for stale in [each for each in list(self) if each() is None]:
            self.pop(stale, None)
        self[watch] = _Open(record, held, steps)

    def running(self) -> list[_Open]:
        """Those whose block has not ended. An interrupt can end one without its being taken off the list."""
        return [entry for watch, entry in list(self.items()) if watch() is not None]

    def check(self, call: str, uses: Sequence[Use], instead: str | None = None) -> None:
        """Raise if `call`, which makes `uses` now, conflicts with a step that this thread has recorded before it.

        `instead` names a step that could take the call's place.
        """
        for entry in self.running():
            if entry.thread == get_ident() and (use := entry.conflict(uses)):
                raise ArgumentError(
                    f"{call} runs now, so it would overtake the steps that the open {entry.record} has for "
                    f"{record_of(use.operand)}, which run at submit(): {_REMEDY}" + f", or {instead}" * bool(instead)
                )

    def check_submit(self, steps: Iterable[Step]) -> None:
        """`check`, for the submit of another recording."""
        if any(entry.thread == get_ident() for entry in self.running()):
            uses = [use for step in steps for use in step.uses]
            self.check("this submit", uses, "record its steps in the open recording")


def _is_transient(use: Use) -> bool:
    return isinstance(track := record_of(use.operand), Track) and track.transient
