"""What the sanitizer is told of the memory that a launch may touch."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..code.cuda.kernels._kernel import Kernel
from . import _abi
from .translate._kernel import Needs, pointers_in


class Poisoned:
    """The state of a buffer that was made empty and filled with `pattern`, over and over. Keep it with the buffer."""

    def __init__(self, nbytes: int, pattern: bytes, telling_run: int) -> None:
        self.pattern = pattern
        self.telling_run = telling_run
        """So many bytes of the pattern in a row are no coincidence."""
        self.written = np.zeros(nbytes, bool)
        """The bytes that sanitized kernels have written."""


@dataclass(frozen=True, eq=False)
class Allocation:
    """A whole buffer or variable."""

    address: int
    nbytes: int
    name: str
    poisoned: Poisoned | None = None


class Region(NamedTuple):
    """A buffer, or a slice of one, that a launch was given."""

    allocation: Allocation
    address: int
    nbytes: int


def describe(
    given: Sequence[Region],
    kernel: Kernel,
    data: bytes,
    needs: Needs,
    variables: Sequence[Allocation],
    shared_bytes: int,
) -> tuple[list[_abi.Memory], list[_abi.View]]:
    """The launch's memories, and its views in the order of `Unit.origin_number`.

    `variables` are those that the kernel names, in its order, and then the module's others.
    """
    memories: list[_abi.Memory] = []
    numbers: dict[object, int] = {}

    def number(key: object, memory: _abi.Memory) -> int:
        if key not in numbers:
            numbers[key] = len(memories)
            memories.append(memory)
        return numbers[key]

    def view(region: Region, argument: str = "") -> _abi.View:
        allocation, offset = region.allocation, region.address - region.allocation.address
        part = f"the slice from byte {offset} of " * (region.nbytes != allocation.nbytes)
        name = _text(f"{part}{allocation.name}{argument}")
        return _abi.View(region.address, region.nbytes, name, number(allocation, _memory(allocation)))

    shared = []
    for name, offset, size in needs.shared:
        shown = _text(f"the shared variable `{name}`" if size else f"the dynamic shared memory `{name}`")
        memory = _abi.Memory(offset, size or shared_bytes, shown, True)
        shared.append(_abi.View(offset, memory.size, shown, number(offset, memory)))
    pointers: list[_abi.View] = []
    null = set()
    for parameter in kernel.parameters:
        for offset in pointers_in(parameter):
            (address,) = struct.unpack_from("<Q", data, parameter.offset + offset)
            regions = [region for region in given if region.address == address]
            largest = max(regions, key=lambda region: region.nbytes, default=None)
            argument = kernel.argument_at(parameter.offset + offset)
            pointers.append(view(largest, f" ({argument})") if largest else _abi.View(memory=-1))
            if not address:
                null.add(len(pointers))
    whole = (Region(each, each.address, each.nbytes) for each in variables)
    views = [*pointers, *shared, *map(view, (*whole, *given))]
    written = {views[origin - 1].memory if origin else -1 for origin in needs.written if origin not in null}
    for index, memory in enumerate(memories):
        memory.is_only_read = not memory.is_shared and written.isdisjoint({index, -1})
    return memories, views


def _memory(allocation: Allocation) -> _abi.Memory:
    memory = _abi.Memory(allocation.address, allocation.nbytes, _text(allocation.name))
    if poisoned := allocation.poisoned:
        memory.poison, memory.poison_bytes = poisoned.pattern, len(poisoned.pattern)
        memory.written, memory.telling_run = poisoned.written.ctypes.data, poisoned.telling_run
    return memory


def _text(name: str) -> bytes:
    return name[:500].encode(errors="replace")
