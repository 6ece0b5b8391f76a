"""Whether a step conflicts with those since the last barrier."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, TypeAlias

from ._steps import WHOLE, Spans, Step, Use

Bounds: TypeAlias = tuple[int, ...]
"""Where disjoint ranges start and end, in order."""

_EVERYTHING: Bounds = WHOLE[0]


class Batch:
    """What has been read and written, of each resource, by steps with no barrier between them."""

    def __init__(self, resources: dict[Any, bool]) -> None:
        """`resources` gathers every resource that is used, and whether it may be written."""
        self._tables: tuple[dict[Any, Bounds], dict[Any, Bounds], dict[Any, bool]] = {}, {}, resources

    def add(self, step: Step) -> bool:
        """Take in a step, and say whether it needs a barrier first. If so, it starts the next batch."""
        read, written, resources = self._tables
        uses, reads, writes = step.uses, list[Any](), list[Any]()
        for operand in writes:
            if hazard := (record := operand._record) in written or record in read:
                break
        else:
            hazard = _conflict(read, written, reads, uses)
        if hazard:
            read.clear()
            written.clear()
        for operand in reads:
            read[operand._record] = _EVERYTHING
            resources.setdefault(operand._record, False)
        for operand in writes:
            written[operand._record] = _EVERYTHING
            resources[operand._record] = True
        for operand, _, is_write, spans in uses:
            table, record = written if is_write else read, operand._record
            table[record] = _joined(table.get(record, ()), spans)
            resources[record] = is_write or resources.get(record, False)
        return hazard


def _conflict(read: dict[Any, Bounds], written: dict[Any, Bounds], reads: Sequence[Any], uses: Sequence[Use]) -> bool:
    for operand in reads:
        if operand._record in written:
            return True
    for operand, _, is_write, spans in uses:
        record = operand._record
        if _overlap(written.get(record), spans) or (is_write and _overlap(read.get(record), spans)):
            return True
    return False


def _overlap(bounds: Bounds | None, spans: Spans) -> bool:
    if bounds:
        for start, end in spans:
            index = bisect_right(bounds, start)
            if index % 2 or (index < len(bounds) and bounds[index] < end):
                return True
    return False


def _joined(bounds: Bounds, spans: Spans) -> Bounds:
    for start, end in spans:
        first, last = bisect_left(bounds, start), bisect_right(bounds, end)
        bounds = bounds[:first] + (start, end)[first % 2 : 2 - last % 2] + bounds[last:]
    return bounds
