"""Whether a step conflicts with those since the last barrier."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ._steps import WHOLE, Spans, Step, Use

_Table: TypeAlias = dict[Any, Sequence[int]]
"""For each resource's record, the starts and ends of its disjoint ranges, in ascending order."""

_EVERYTHING = WHOLE[0]


class Batch:
    """What has been read and written, of each resource, by steps with no barrier between them."""

    def __init__(self, resources: dict[Any, bool]) -> None:
        """`resources` gathers every resource that is used, and whether it may be written."""
        self._read: _Table = {}
        self._written: _Table = {}
        self._resources = resources

    def add(self, step: Step) -> bool:
        """Take in a step, and say whether it needs a barrier first. If so, it starts the next batch."""
        if hazard := self.conflict(step.uses) is not None:
            self._read.clear()
            self._written.clear()
        self.note(step.uses)
        return hazard

    def conflict(self, uses: Iterable[Use]) -> Use | None:
        """The first of `uses` that touches what the batch has written, or writes what it has read."""
        read, written = self._read, self._written
        for use in uses:
            operand, _, writes, spans = use
            record = operand._record
            if record in written and (spans is WHOLE or _overlap(written[record], spans)):
                return use
            if writes and record in read and (spans is WHOLE or _overlap(read[record], spans)):
                return use
        return None

    def note(self, uses: Iterable[Use]) -> None:
        """Take in `uses`, whether or not they conflict."""
        for operand, _, writes, spans in uses:
            table, record = self._written if writes else self._read, operand._record
            self._resources[record] = writes or self._resources.get(record, False)
            if spans is WHOLE:
                table[record] = _EVERYTHING
            elif isinstance(bounds := table.setdefault(record, []), list):  # otherwise it has everything already
                for start, end in spans:
                    first, last = bisect_left(bounds, start), bisect_right(bounds, end)
                    bounds[first:last] = (start, end)[first % 2 : 2 - last % 2]


def _overlap(bounds: Sequence[int], spans: Spans) -> bool:
    for start, end in spans:
        index = bisect_right(bounds, start)  # which is odd inside a range
        if index % 2 or (index < len(bounds) and bounds[index] < end):
            return True
    return False
