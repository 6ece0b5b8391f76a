"""How much of its buffers a draw takes."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._dtypes import whole_number
from ..._errors import ArgumentError
from ...code._packed import Late, Param
from ...work._drawing import Commands, Geometry
from ..driver._core import Core
from ..memory._storage import BufferRange, require_usage
from ._counts import MOST, Count, Gathered, as_count

INDEX_TYPES = {"uint16": 0, "uint32": 1, "int32": 1}
DRAW_COUNTS = struct.Struct("<2I")


class Counts(NamedTuple):
    """The numbers of vertices and instances as the host gives them, and where a `gpu.param` goes among them."""

    data: bytes
    late: Sequence[Late]


def check_indices(indices: BufferRange) -> BufferRange:
    """Raise unless a buffer can be drawn as indices."""
    require_usage(indices, "INDEX_BUFFER")
    if not indices.nbytes:
        raise ArgumentError(f"{indices!r} has no indices to draw")
    if indices.dtype.name not in INDEX_TYPES or indices.offset % indices.dtype.itemsize:
        raise ArgumentError(f"indices must be aligned {' or '.join(INDEX_TYPES)}, unlike {indices!r}")
    return indices


def counts_of(geometry: Geometry, count: object, instance_count: object) -> Counts | Gathered:
    """How many vertices and instances. A count of None is taken from the buffers."""
    rows = [geometry.indices.size] if geometry.indices else [len(buffer) for buffer in geometry.vertices]
    instances = [len(buffer) for buffer in geometry.instances]
    counts = _count(count, rows, "count", None), _count(instance_count, instances, "instance_count", 1)
    most = min(rows, default=MOST), min(instances, default=MOST)
    if any(isinstance(each, BufferRange) for each in counts):
        return Gathered(counts, most)
    late = [
        Late(each.name, offset, partial(_word, name, limit))
        for each, offset, name, limit in zip(counts, (0, 4), ("count", "instance_count"), most, strict=True)
        if isinstance(each, Param)
    ]
    return Counts(DRAW_COUNTS.pack(*(0 if isinstance(each, Param) else each for each in counts)), late)


def commands_in(core: Core, buffer: BufferRange, indexed: bool, count: object, instance_count: object) -> Commands:
    """Check a buffer of whole commands, of which `count` are drawn."""
    words, kind = (5, "VkDrawIndexedIndirectCommand") if indexed else (4, "VkDrawIndirectCommand")
    if instance_count is not None or isinstance(count, Param):
        raise ArgumentError("with commands=, each has its own instance count, and count= is a number or a buffer")
    require_usage(buffer, "INDIRECT_BUFFER")
    row = buffer.shape[-1:] if not buffer.dtype.names else ()
    stride = math.prod(row) * buffer.dtype.itemsize
    is_words = buffer.dtype in (np.uint32, np.int32) and row == (words,)
    if not (is_words or (buffer.dtype.names and stride >= 4 * words)) or (buffer.offset | stride) % 4:
        raise ArgumentError(
            f"commands= takes rows of {words} uint32, or records that start with them, as in {kind}, unlike {buffer!r}"
        )
    rows = min(buffer.nbytes // stride, MOST)
    chosen = rows if count is None else as_count(count, "count", rows)
    counter = chosen if isinstance(chosen, BufferRange) else None
    most = chosen if isinstance(chosen, int) else rows
    if counter:
        require_usage(counter, "INDIRECT_BUFFER")
        core.require("drawIndirectCount", "a buffer as the count of commands")
    if most > 1:
        core.require("multiDrawIndirect", "more than one command")
    if most > core.limits.maxDrawIndirectCount:
        raise ArgumentError(f"this device draws at most {core.limits.maxDrawIndirectCount:,} commands at once")
    return Commands(buffer, most, stride, counter)


def signed_counter(commands: Commands) -> Gathered | None:
    """What makes a negative number of commands 0, where Vulkan would read it as a very large one."""
    counter = commands.counter
    return Gathered([counter], [commands.most]) if counter is not None and counter.dtype.kind == "i" else None


def _count(given: object, rows: list[int], name: str, default: int | None) -> Count:
    if given is None:
        if len(set(rows)) > 1:
            raise ArgumentError(f"the buffers have {rows} rows: make them equal, or give {name}=")
        given = rows[0] if rows else default
    return as_count(given, name, min(rows, default=MOST))


def _word(name: str, most: int, count: object) -> bytes:
    return whole_number(count, name, 0, most).to_bytes(4, "little")
