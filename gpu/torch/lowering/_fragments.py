"""Gluon source for tiles that lie in registers as `mma.sync` takes and gives them.

Gluon is the part of Triton in which a kernel says which thread holds which element. Here a thread holds up to 8
neighbouring columns of a row, so that one instruction loads or stores them.
"""

from __future__ import annotations

from collections.abc import Iterable

from .._symbols import formula
from ._source import Variant, function

WARPS = 4
ROWS = 16 * WARPS
"""Of a tile. Tensor cores take 16 from each warp."""

_HEAD = """from triton.experimental.gluon import jit, language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2
"""


def variant(name: str, count: int, lines: Iterable[str], blocks: int, registers: int | None = None) -> Variant:
    """A kernel as `function` makes one, whose lines may use all that is written here, and `mma_v2`."""
    layout = f"SUMS: tl.constexpr = gl.NVMMADistributedLayout([2, 0], [{WARPS}, 1], [16, 8])"
    return Variant(
        function(name, count, [layout, *lines], head=_HEAD), (formula(blocks), 1, 1), WARPS, registers=registers
    )


def zeros(columns: int) -> str:
    """What a sum starts from."""
    return f"gl.zeros(({ROWS}, {columns}), tl.float32, SUMS)"


def rows_of(columns: int) -> str:
    """The row of each element in a tile of that many columns."""
    return _down(ROWS, _tile(columns))


def columns_of(columns: int) -> str:
    """The column of each."""
    return _across(columns, _tile(columns))


def weight_indices(depth: int, columns: int, first_k: str = "0", first_column: str = "0") -> list[str]:
    """Sets `k` and `column` for a tile of a weight.

    A product gives each thread 2 columns of every 8. The weight's columns are taken in such an order that those are
    neighbours, and `in_order` then renames the registers without moving any.
    """
    held, layout = _held(columns), _factor(1, depth)
    within = f"n % 8 // 2 * {held} + n % {4 * held} // 8 * 2 + n % 2"
    return [
        f"k, n = {first_k} + {_down(depth, layout)}, {_across(columns, layout)}",
        f"column = {first_column} + n // {4 * held} * {4 * held} + {within}",
    ]


def in_order(total: str, columns: int) -> str:
    """A product as a tile."""
    held = _held(columns)
    parts = f"{total}.reshape({ROWS}, {columns // (4 * held)}, {held // 2}, 4, 2).permute(0, 1, 3, 2, 4)"
    return f"gl.convert_layout({parts}.reshape({ROWS}, {columns}), {_tile(columns)}, assert_trivial=True)"


def as_input(tile: str, columns: int) -> str:
    """A tile as `mma_v2` takes it."""
    return f"gl.convert_layout({tile}, {_factor(0, columns)}, assert_trivial=True)"


def masked(tile: str, condition: str) -> str:
    """The tile where a condition holds, and zero elsewhere.

    A product takes the registers of two rows in turns. After a masked load the assembler would copy them into that
    order for every use, and this instruction puts them there once.
    """
    mask = f"tl.where({condition}, -1, 0).to(tl.int16)"
    return f'tl.inline_asm_elementwise("and.b32 $0, $1, $2;", "=r,r,r", [{tile}, {mask}], {tile}.dtype, True, 2)'


def _held(columns: int) -> int:
    """How many neighbouring columns a thread has. Four threads share a row."""
    return min(8, columns // 4)


def _factor(factor: int, depth: int) -> str:
    return f"gl.DotOperandLayout({factor}, SUMS, {_held(depth)})"


def _tile(columns: int) -> str:
    """As `_factor`, which counts some registers of a narrow tile twice, and would store them twice.

    Each bit in the number of a register, a lane and a warp moves an element by some rows and columns.
    """
    held, steps = _held(columns), [1 << bit for bit in range(columns.bit_length() - 1)]
    near, far = ([0, each] for each in steps if each < held), ([0, each] for each in steps if each >= 4 * held)
    registers = [*near, [8, 0], *far]
    lanes = [[0, held], [0, 2 * held], [1, 0], [2, 0], [4, 0]]
    return f"gl.DistributedLinearLayout({registers}, {lanes}, [[16, 0], [32, 0]], [], [{ROWS}, {columns}])"


def _down(count: int, layout: str) -> str:
    return f"gl.arange(0, {count}, gl.SliceLayout(1, {layout}))[:, None]"


def _across(count: int, layout: str) -> str:
    return f"gl.arange(0, {count}, gl.SliceLayout(0, {layout}))[None, :]"
