"""Narrow 16-bit products whose factors go from the cache straight into the tensor cores' registers.

They use no shared memory, of which a queue has little, and no warp waits for another.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise

from .._symbols import always, hint
from ._fragments import ROWS, as_input, columns_of, in_order, masked, rows_of, variant, weight_indices, zeros
from ._operands import Operands, Window
from ._source import AMPERE, Machine, Variant, below, cleared, coordinate, load, several, text, tile_size, tiles

_WIDEST = 128
"""Columns. With more, it pays for warps to share their input."""
_TALLEST = 5
"""Taps. Those in one column of a filter are in registers at once."""
_MOST_WEIGHTS = 7 << 10
"""Those that a warp's registers hold beside a tile."""
_MOST_SUMS = 192
"""Lines times columns. With more, a convolution overflows the registers."""
_BANDS = ((4, 168), (3, 128), (6, 255), (2, 128))
"""Heights, each with the registers that let a multiprocessor hold a whole number of blocks."""
_UNROLLED = 4
"""The turns of a loop that are written out, so that the loads of one can start during another."""


def direct_variants(of: Operands, machine: Machine) -> list[Variant]:
    """The likeliest first. There are none for a product that these kernels do not suit, or that is too small."""
    problem, weights, window = of.problem, of.weights, of.window
    if machine.target < AMPERE or problem.itemsize != 2 or problem.depthwise or several(of.out.shape[0]):
        return []
    if not all(isinstance(size, int) for weight in weights for size in weight.shape) or max(problem.widths) > _WIDEST:
        return []
    if not all(always(each.stride(-1) == 1) for each in (of.x, *weights)):
        return []
    widths = [*map(tile_size, problem.widths)]
    later = sum(map(math.prod, pairwise(widths)))
    # The most tiles that a block can take if nearly all multiprocessors are to have two blocks.
    share = tiles(problem.rows, ROWS) / (1.8 * machine.multiprocessors)
    if not window or of.is_pointwise:
        fits = 0 < later <= _MOST_WEIGHTS - tile_size(problem.depth) * widths[0]
        return [_resident(of, count) for count in (16, 8, 4) if fits and count <= share][:2]
    *taps, channels = weights[0].shape[2:]
    if len(taps) != 2 or taps[0] > _TALLEST or channels % 8 or (window.transposed and max(window.stride) > 1):
        return []
    columns = widths[0] if later else min(widths[0], 32)
    tallest = min(_MOST_SUMS // columns, hint(of.out.shape[2]), share * tiles(of.width, columns))
    bands = [each for each in _BANDS if each[0] <= tallest and later <= _MOST_WEIGHTS // 2][:3]
    is_light = taps[0] <= 3 and not later
    return [_Bands(of, window, height, columns).variant(most if is_light else None) for height, most in bands]


class _Bands:
    """A convolution in bands of `height` lines. A line of the input is loaded once for all the taps that need it.

    A tile's rows are places, each the top of a strip of pixels. They are counted through the bands of all the images.
    """

    def __init__(self, of: Operands, window: Window, height: int, columns: int) -> None:
        self._of, self._window, self._height, self._columns = of, window, height, columns
        images, lines, pixels = of.out.shape[1:-1]
        self._places, self._across = (images, tiles(lines, height), pixels), tiles(of.width, columns)

    def variant(self, registers: int | None) -> Variant:
        of, columns = self._of, self._columns
        lines = [f"first = tl.program_id(0) % {self._across} * {columns}"]
        lines += [*(f"total{line} = {zeros(columns)}" for line in range(self._height)), *self._sum()]
        lines += (layers := _Layers(of, columns, None, "first")).shared
        for line in range(self._height):
            lines += layers.lines(f"total{line}", partial(self._rows, line))
        blocks = tiles(math.prod(self._places), ROWS) * self._across
        return variant("bands", len(of.tensors), lines, blocks, registers)

    def _place(self, columns: int) -> Iterator[str]:
        image, band, left = (coordinate("place", self._places, axis) for axis in range(3))
        yield f"place = tl.program_id(0) // {self._across} * {ROWS} + {rows_of(columns)}"
        yield f"image, top, left = {image if several(self._places[0]) else 0}, {band} * {self._height}, {left}"

    def _rows(self, line: int, columns: int) -> Iterator[str]:
        """What lies outside the pictures gets the row after their last."""
        lines, pixels = map(text, self._of.out.shape[2:4])
        yield from self._place(columns)
        yield f"inside = (place < {text(math.prod(self._places))}) & (top + {line} < {lines})"
        yield f"row = tl.where(inside, (image * {lines} + top + {line}) * {pixels} + left, {text(self._of.rows)})"

    def _sum(self) -> Iterator[str]:
        """A loop over a line of the filter, with its channels. The filter's lines are unrolled inside it."""
        of, x, weight = self._of, self._of.x[0], self._of.weights[0]
        (stride, padding, dilation), sideways = zip(*self._window[:3], strict=True)
        sign, depth = -1 if self._window.transposed else 1, math.prod(weight.shape[3:])
        step, users = 16 if depth % 32 == 16 else 32, defaultdict(list)
        for line in range(self._height):
            for tap in range(weight.shape[2]):
                users[line * stride + sign * (tap * dilation - padding)].append((line, tap))
        body = weight_indices(step, self._columns, "start", "first")
        body += (f"w{i} = {of.load_weight(0, step, self._columns, i)}" for i in range(weight.shape[2]))
        body += [f"k = start + {columns_of(step)}", of.tap_and_channel(step, columns_of(step))]
        body += ["at = left * {0} + {sign} * (tap * {2} - {1})".format(*sideways, sign=sign)]
        conditions = ["(at >= 0)", f"(at < {text(x.shape[2])})", *below("k", depth, step)]
        conditions += below("place", math.prod(self._places), ROWS)
        for shift, pairs in sorted(users.items()):
            y = f"(top * {stride} + {shift})"
            pixel = " + ".join(f"{index} * {text(x.stride(axis))}" for axis, index in enumerate(("image", y, "at")))
            body += [
                f"inside = {' & '.join(conditions)} & ({y} >= 0) & ({y} < {text(x.shape[1])})",
                f"x = tl.load(p0 + (tl.where(inside, {pixel}, 0) + channel))",
                f"x = {as_input(masked('x', 'inside'), step)}",
            ]
            body += (f"total{line} = mma_v2(x, w{tap}, total{line})" for line, tap in pairs)
        yield from self._place(step)
        yield from _loop(f"start in {'tl.static_' * (depth <= _UNROLLED * step)}range(0, {depth}, {step})", body)


def _resident(of: Operands, count: int) -> Variant:
    """Layers whose weights stay in registers for `count` tiles. Each tile is loaded while the one before is in use."""
    depth, width = tile_size(of.depth), tile_size(of.width)

    def rows(tile: str, columns: int) -> list[str]:
        return [f"row = (tl.program_id(0) * {count} + {tile}) * {ROWS} + {rows_of(columns)}"]

    def fetch(tile: str) -> list[str]:
        place = of.elements(of.x, ROWS * count, depth, whole=True)
        return [*rows(tile, depth), f"column = {columns_of(depth)}", f"coming = {load(0, *place)}"]

    layers = _Layers(of, width, ROWS * count)
    body = [f"x = {as_input('coming', depth)}", *fetch(f"tl.minimum(tile + 1, {count - 1})")]
    body += layers.lines(f"mma_v2(x, weight0, {zeros(width)})", partial(rows, "tile"))
    # A variable from before a loop would have to keep its shape inside it.
    before = (*fetch("0"), *_whole_weight(of, 0), *layers.shared)
    lines = [re.sub(r"\b(row|column)\b", r"first_\1", line) for line in before]
    body = _loop(f"turn in tl.static_range({_UNROLLED})", ["tile = start + turn", *body])
    lines += _loop(f"start in range(0, {count}, {_UNROLLED})", body)
    return variant("resident", len(of.tensors), lines, tiles(of.rows, ROWS * count))


class _Layers:
    """What follows the first layer's sums, for several tiles. `step` is as `below` takes it, for their rows."""

    def __init__(self, of: Operands, columns: int, step: int | None, first: str = "0") -> None:
        self._of, self._step, self._first = of, step, first
        self._columns = [columns, *map(tile_size, of.problem.widths[1:])]
        self._sides = [[*of.load_sides(index, step, columns)] for index, columns in enumerate(self._columns)]
        self.shared: list[str] = []
        """Loads what is the same for every tile: the later weights, and sides such as biases."""
        for index, (columns, sides) in enumerate(zip(self._columns, self._sides, strict=True)):
            self.shared += [*(_whole_weight(of, index) if index else ()), f"column = {first} + {columns_of(columns)}"]
            for number, side in enumerate(sides):
                if "row" not in side:
                    sides[number] = f"side{index}_{number}"
                    self.shared.append(f"{sides[number]} = {side}")

    def lines(self, total: str, rows: Callable[[int], Iterable[str]]) -> Iterator[str]:
        """For one tile, up to its store. `rows` sets `row` for some number of columns."""
        of = self._of
        for index, columns in enumerate(self._columns):
            if index:
                x = cleared("value", "column", of.problem.widths[index - 1], of.dtype)
                total = f"mma_v2({as_input(x, self._columns[index - 1])}, weight{index}, {zeros(columns)})"
            yield f"total = {in_order(total, columns)}"
            yield from rows(columns)
            yield f"column = {self._first} + {columns_of(columns)}"
            yield from of.finish(index, self._step, columns, self._sides[index])


def _whole_weight(of: Operands, index: int) -> list[str]:
    depth, columns = tile_size(of.weights[index].shape[-1]), tile_size(of.problem.widths[index])
    return [*weight_indices(depth, columns), f"weight{index} = {of.load_weight(index, depth, columns)}"]


def _loop(head: str, body: Iterable[str]) -> list[str]:
    return [f"for {head}:", *(f"    {line}" for line in body)]
