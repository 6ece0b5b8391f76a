"""Tables of pointers, which are right on every route and lead the tracker to the buffers that they name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NoReturn

import numpy as np

from ..._errors import ArgumentError
from ..._lifetime import creation, holding, record_of
from ...code._scalars import refuse
from ...vk.memory._storage import device_address
from ..order._track import tracks_of
from ._buffer import Buffer, place
from ._pool import Pool
from ._shared import cuda_address, is_shared, track_of

_POINTER = 8


class Table:
    """What a table and its slices share. The first of `halves` has Vulkan's addresses, and the second CUDA's."""

    def __init__(self, halves: Buffer, entries: tuple[Buffer | None, ...]) -> None:
        self.halves, self.entries = halves, entries
        self._sides: set[bool] = set()
        self._may_change = False

    def reached(self) -> Iterator[Buffer]:
        """The buffers that it points to, and those that tables among them point to."""
        for entry in filter(None, self.entries):
            yield entry
            if isinstance(entry, Pointers):
                yield from entry._table.reached()

    def note_use(self, name: str, *, far: bool, writes: bool) -> None:
        """Raise if the table would be used from both sides while one of them may change its own half."""
        sides, may_change = self._sides | {far}, self._may_change or writes
        if may_change and len(sides) > 1:
            raise ArgumentError(
                f"a step may write to {name}, and the queue and the stream each have their own copy of a table: "
                "declare it const or readonly, or give its launches the same route="
            )
        self._sides, self._may_change = sides, may_change


class Pointers(Buffer):
    """A table of addresses, for a kernel's `T**` or a shader's array of references. Made by `Bridge.pointers`.

    A step that is given a table may read and write all the buffers in it, and is ordered accordingly. The table keeps
    their memory alive, even after they are closed. It cannot be written to: make a new one. `numpy` gives the
    addresses that shaders see.
    """

    _why_constant = "is a table, so it cannot be written to: make another with bridge.pointers()"

    def __init__(self, pool: Pool, halves: Buffer, entries: tuple[Buffer | None, ...]) -> None:
        super().__init__(pool, len(entries), "u8")
        self._table = Table(halves, entries)
        shared = all(map(is_shared, [halves, *filter(None, entries)]))
        pointer = cuda_address(halves[1]) - halves.offset if shared else 0
        place(self, track_of(halves), pointer, halves.offset, listed=False)

    @property
    def targets(self) -> tuple[Buffer | None, ...]:
        """What its entries point to."""
        first = self.offset - self._table.halves.offset
        return self._table.entries[first // _POINTER : -(-(first + self.nbytes) // _POINTER)]

    def write(self, data: object, *, stream: object = None, timeout: float | None = None) -> NoReturn:
        """Always raises."""
        raise ArgumentError(f"{self._name()} {self._why_constant}")

    def _check_exposure(self, call: str) -> None:
        raise ArgumentError(f"{self._name()} is a table, which only recorded steps can follow in order: record one")


def table_of(operand: object) -> Table | None:
    """What an operand points to, if it is a table or a part of one."""
    return operand._table if isinstance(operand, Pointers) else None


@creation
def new_table(pool: Pool, buffers: Iterable[Buffer | None], label: str | None) -> Pointers:
    """See `Bridge.pointers`."""
    if isinstance(buffers, Buffer) or not isinstance(buffers, Iterable):
        refuse(buffers, "pointers", "a list of buffers")
    entries = tuple(buffers)
    targets = [each for each in entries if each is not None]
    for each in targets:
        if not isinstance(each, Buffer):
            refuse(each, "an entry of a table", "a buffer or None")
    tracks_of(pool.tracker.record, targets, "pointers")
    with holding(*targets):
        near = [device_address(each) if each else 0 for each in entries]
        far = [cuda_address(each) if each and is_shared(each) else 0 for each in entries]
        halves = pool.scratch((2, len(entries)), "u8", "vulkan", label)
        record_of(halves).need(*targets)
    halves.write(np.array([near, far], "u8"))
    return Pointers(pool, halves, entries)
