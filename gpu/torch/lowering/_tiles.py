"""Which tiles to try for a product.

A queue gives a whole multiprocessor 48 KiB of shared memory, so the deep pipelines that suit a stream leave it with a
single block. Here a large product hides its loads behind other blocks, each with one small stage. A small one is spread
over every multiprocessor, and its blocks take as much of the sum in one step as there is room for.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ._source import AMPERE, Machine, tile_size, tiles

_SHAPES = ((128, 128), (128, 64), (64, 64), (64, 32), (32, 32), (16, 32), (16, 16))
_RESERVED = 1024
"""Shared memory that the driver adds to each block."""
_WORTH_TUNING = 1 << 25
"""Multiplications. With fewer, any tile takes about as long as the launch itself."""


class Problem(NamedTuple):
    """The sizes of a product."""

    groups: int
    rows: int
    widths: tuple[int, ...]
    """The columns of each layer."""
    depth: int
    itemsize: int
    depthwise: bool

    def blocks(self, rows: int, columns: int) -> int:
        """How many tiles of this shape cover the result."""
        return self.groups * tiles(self.rows, rows) * tiles(self.widths[0], columns)


class Tile(NamedTuple):
    """What one block computes, and how."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def choices(problem: Problem, machine: Machine) -> tuple[list[Tile], int]:
    """The likeliest tiles first and the smallest last, and how many are worth timing."""
    width, chained = tile_size(problem.widths[0]), len(problem.widths) > 1
    work = problem.groups * problem.rows * (problem.depth * problem.widths[0] + _chained_weights(problem))
    if problem.depthwise:
        found = [Tile(rows, min(width, columns), 1, 4, 1) for rows, columns in ((16, 128), (64, 32), (16, 32))]
    elif machine.target < AMPERE:  # without tensor cores, larger tiles overflow the registers
        found = [Tile(16, width, 16, 4, 1) if chained else Tile(64 if width <= 32 else 32, min(width, 64), 16, 4, 1)]
    else:
        shapes = [(rows, width) for rows in (128, 64, 32, 16)] if chained else _shapes(problem, width)
        filling = (i for i, shape in enumerate(shapes) if problem.blocks(*shape) * 3 >= machine.multiprocessors * 2)
        first = next(filling, len(shapes) - 1)
        best, *others = (list(_fill(problem, machine, *shape)) for shape in shapes[first : first + 3])
        found = [best[0], *(each[0] for each in others[:1]), *best[1:], *(each[0] for each in others[1:])]
        if work >= _WORTH_TUNING and problem.depth % 16 == 0:  # stages hide only loads that are aligned
            found.sort(key=lambda tile: tile.stages == 1)
    found.append(Tile(16, width if chained else 16, 16, 4, 1))
    return list(dict.fromkeys(found)), 4 if work >= _WORTH_TUNING else 1


def _chained_weights(problem: Problem) -> int:
    return sum(map(math.prod, zip(problem.widths, problem.widths[1:], strict=False)))


def _shapes(problem: Problem, width: int) -> list[tuple[int, int]]:
    shapes = [(256, width), *_SHAPES] if width <= 32 else _SHAPES
    most = 128 * 128 if problem.itemsize == 2 else 128 * 64  # float32 needs more registers
    clipped = ((min(rows, tile_size(problem.rows)), min(columns, width)) for rows, columns in shapes)
    return [shape for shape in dict.fromkeys(clipped) if math.prod(shape) <= most]


def _fill(problem: Problem, machine: Machine, rows: int, columns: int) -> Iterator[Tile]:
    """Tiles of one shape, with their steps and stages."""
    neighbours = min(tiles(problem.blocks(rows, columns), machine.multiprocessors), 2)
    room, line = (machine.shared + _RESERVED) // neighbours - _RESERVED, (rows + columns) * problem.itemsize
    deepest = min(tile_size(problem.depth), 512 // problem.itemsize)
    depth = next((each for each in (256, 128, 64, 32) if each <= deepest and each * line <= room), 16)
    yield Tile(rows, columns, depth, 4, 1)
    if depth < problem.depth:
        yield Tile(rows, columns, max(depth // 2, 16), 4, 3 if rows < 64 or neighbours == 1 else 1)
    if rows >= 128:
        yield Tile(rows, columns, min(2 * depth, deepest) if rows == 128 else depth, 8, 1)
