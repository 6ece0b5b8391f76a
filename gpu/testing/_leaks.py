"""Telling what a test made from what it found, and what it leaked from what the bridge keeps for later."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._lifetime import Record, records, trim


class Ledger:
    """The records made since this was."""

    def __init__(self) -> None:
        self._since = _next_serial()
        self._exempt: list[range] = []

    @contextmanager
    def exempting(self) -> Iterator[None]:
        """What is made in this block belongs to something that outlives the test."""
        start = _next_serial()
        try:
            yield
        finally:
            self._exempt.append(range(start, _next_serial()))

    def close_group(self, group: Record) -> None:
        """Close what the test made through a bridge."""
        for record in reversed(records()):
            if record.group is group and not record.kept and self._is_new(record):
                record.disown()

    def leaks(self) -> list[Record]:
        """What is left of the test's records, newest first. Blocks, to free those that only wait for that."""
        trim()
        live = records()
        left = {record for record in live if self._is_new(record)}
        # Slabs are cached, and older objects grow: a bridge gains timelines, and a shared module further routes.
        for record in live:
            if left and (not self._is_new(record) or (record.kind == "slab" and record.owned)):
                left -= record.ancestry()
        return [record for record in reversed(live) if record in left and record.kind != "guard bands"]

    def _is_new(self, record: Record) -> bool:
        return record.serial > self._since and not any(record.serial in span for span in self._exempt)


def _next_serial() -> int:
    record = Record("ledger")
    record.disown()
    return record.serial
