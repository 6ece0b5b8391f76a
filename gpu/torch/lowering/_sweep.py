"""The kernel of a sweep: narrow layers, forward and backward, through which a block takes its own rows of the batch.

Each value is a tile with all the columns of those rows, so it goes from one layer to the next in registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._source import (
    TYPES,
    KernelCall,
    Machine,
    Variant,
    below,
    cleared,
    dot,
    function,
    load,
    offset,
    own_call,
    store,
    tile_size,
    tiles,
)

_TILES = ((64, 4), (128, 8), (32, 2), (16, 1))
"""The rows and warps of a block. Tensor cores take 16 rows at a time from each warp."""
_WORTH_TUNING = 1 << 12
"""Rows."""


class Load(NamedTuple):
    """Sets a variable to the tile of an operand that is broadcast to `shape`."""

    name: str
    tensor: int
    shape: tuple[int, ...]


class Multiply(NamedTuple):
    """Sets `total` to the product of a variable and a matrix."""

    name: str
    tensor: int


class Store(NamedTuple):
    """Writes a variable to a result. Those count back from the end of the tensors."""

    name: str
    tensor: int


@dataclass(frozen=True)
class Sweep:
    """`lines` are in order, and those that need no strides are source already."""

    op: str
    rows: int
    lines: tuple[Load | Multiply | Store | str, ...]

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        filling = [tile for tile in _TILES if tiles(self.rows, tile[0]) >= machine.multiprocessors]
        variants = [self._variant(tensors, machine, *tile) for tile in dict.fromkeys([*filling, *_TILES])]
        results = sum(isinstance(line, Store) for line in self.lines)
        return own_call(self.op, tensors, variants, 2 if self.rows >= _WORTH_TUNING else 1, results=results)

    def _variant(self, tensors: Sequence[Any], machine: Machine, rows: int, warps: int) -> Variant:
        lines = [f"row = tl.program_id(0) * {rows} + tl.arange(0, {rows})[:, None]"]
        for line in self.lines:
            match line:
                case Load(name, number, shape):
                    place = _tile(tensors[number].expand(shape), "row", rows)
                    lines.append(f"{name} = {load(number, *place)}.to(tl.float32)")
                case Multiply(name, number):
                    lines += _multiply(name, number, tensors[number], rows, machine)
                case Store(name, number):
                    result = tensors[number]
                    value = f"{name}.to({TYPES[result.dtype]})" if result.dtype in TYPES else name
                    lines.append(store(number % len(tensors), *_tile(result, "row", rows), value))
                case _:
                    lines.append(line)
        return Variant(function("sweep", len(tensors), lines), (tiles(self.rows, rows), 1, 1), warps)


def _multiply(name: str, number: int, matrix: Any, rows: int, machine: Machine) -> Iterator[str]:
    depth, columns = map(tile_size, matrix.shape)
    yield f"x = {cleared(name, _columns(depth), matrix.shape[0], matrix.dtype)}"
    yield f"k = tl.arange(0, {depth})[:, None]"
    yield f"w = {load(number, *_tile(matrix, 'k', depth))}"
    zeros = f"tl.zeros(({rows}, {columns}), tl.float32)"
    yield f"total = {dot('x', 'w', zeros, matrix.dtype, machine.tf32_products, machine.target)}"


def _tile(tensor: Any, row: str, rows: int) -> tuple[list[str], list[str]]:
    """The offsets and conditions of some whole rows. The last axis gives the columns, and the others the rows."""
    *leading, width = tensor.shape
    column = _columns(tile_size(width))
    terms = [*(offset(row, leading, tensor.stride()[:-1]) or [f"{row} * 0"]), f"{column} * {tensor.stride(-1)}"]
    return terms, below(row, math.prod(leading), rows) + below(column, width, tile_size(width))


def _columns(count: int) -> str:
    return f"tl.arange(0, {count})[None, :]"
