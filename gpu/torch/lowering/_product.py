"""One kernel for every product: linear layers, matrix products and convolutions, and short chains of them.

Each is `out[group, row, column] = Σ x[group, row, k] · w[group, column, k]`. A convolution's rows are its pixels, and
its k runs over taps and channels. Shapes and strides are compiled in, so any layout works without a copy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._symbols import always, formula, hint
from ._source import (
    TYPES,
    KernelCall,
    Machine,
    Variant,
    below,
    coordinate,
    dot,
    function,
    load,
    offset,
    own_call,
    several,
    store,
    text,
    tile_size,
    tiles,
)
from ._tiles import Problem, Tile, choices
from ._turing import AMPERE, from_ampere


class Window(NamedTuple):
    """How a convolution's filter moves over its input."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    groups: int


class Layer(NamedTuple):
    """A product and what follows it, by the numbers of their operands."""

    weight: int
    shape: tuple[int, ...]
    """Of its result."""
    dtype: Any
    """Of its result, after `lines`."""
    sides: tuple[tuple[int, int], ...]
    """The other tensors that `lines` use, each with the number of axes to add behind it."""
    lines: tuple[str, ...]
    """From `total`, and the sides as s0, s1 and so on, to `value`."""


@dataclass(frozen=True)
class Product:
    """Operand 0 goes through the layers. Those after the first are linear, or convolutions of one tap."""

    op: str
    kind: str
    """"linear", "matmul" or "convolution"."""
    window: Window | None
    layers: tuple[Layer, ...]

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        writer = _Writer(self, tensors, machine)
        candidates, tries = choices(writer.problem, machine)
        amperes = [] if writer.depthwise else choices(writer.problem, machine._replace(target=AMPERE))[0]
        variants = from_ampere(map(writer.variant, amperes), writer.dtype, machine)
        return own_call(self.op, tensors, [*variants, *map(writer.variant, candidates)], tries)


class _Writer:
    """Sees every operand as [group, rows..., column], and every weight as [group, column, k...]."""

    def __init__(self, product: Product, tensors: Sequence[Any], machine: Machine) -> None:
        self.product, self.tensors, self.window = product, tensors, product.window
        first, window = product.layers[0], product.window
        self.depthwise = bool(window and 1 < window.groups == tensors[0].shape[1] == first.shape[1])
        self.x, self.out = self._as_rows(tensors[0]), self._as_rows(tensors[-1])
        self.weights = [self._as_weight(tensors[layer.weight], not i) for i, layer in enumerate(product.layers)]
        self.dtype, self.target = tensors[0].dtype, machine.target
        self.tf32 = machine.tf32_convolutions if window else machine.tf32_products
        self.rows, self.depth = math.prod(self.out.shape[1:-1]), math.prod(self.weights[0].shape[2:])
        self.width, widths = self.weights[0].shape[1], tuple(hint(weight.shape[1]) for weight in self.weights)
        groups, rows, depth = map(hint, (self.out.shape[0], self.rows, self.depth))
        self.problem = Problem(groups, rows, widths, depth, self.dtype.itemsize, self.depthwise)

    def variant(self, tile: Tile) -> Variant:
        across, down = tiles(self.width, tile.columns), tiles(self.rows, tile.rows)
        blocks = (self.out.shape[0], down, across)
        lines = [
            f"group = {coordinate('tl.program_id(0)', blocks, 0)}",
            f"row = {coordinate('tl.program_id(0)', blocks, 1)} * {tile.rows} + tl.arange(0, {tile.rows})[:, None]",
            f"column = {f'tl.program_id(0) % {text(across)} * {tile.columns} + ' * several(across)}"
            f"tl.arange(0, {tile.columns})[None, :]",
            f"total = tl.zeros(({tile.rows}, {tile.columns}), tl.float32)",
            *(self._sum_taps(tile) if self.depthwise else self._sum_products(tile)),
        ]
        columns = tile.columns
        for index, layer in enumerate(self.product.layers):
            if index:
                lines += self._next_layer(index, columns, tile)
                columns = tile_size(self.problem.widths[index])
            for number, (operand, behind) in enumerate(layer.sides):
                side = self.tensors[operand]
                side = self._as_rows(side[(..., *[None] * behind)].expand(layer.shape))
                lines.append(f"s{number} = {load(operand, *self._elements(side, tile.rows, columns))}.to(tl.float32)")
            lines += layer.lines
        terms, conditions = self._elements(self.out, tile.rows, columns, whole=True)
        lines.append(store(len(self.tensors) - 1, terms, conditions, f"value.to({TYPES[self.out.dtype]})"))
        source = function(self.product.kind, len(self.tensors), lines)
        return Variant(source, (formula(math.prod(blocks)), 1, 1), tile.warps, tile.stages)

    def _as_rows(self, tensor: Any) -> Any:
        if self.window:
            groups = 1 if self.depthwise else self.window.groups
            return tensor.movedim(1, -1).unflatten(-1, (groups, -1)).movedim(-2, 0)
        return tensor if self.product.kind == "matmul" and tensor.dim() == 3 else tensor[None]

    def _as_weight(self, tensor: Any, first: bool) -> Any:
        if not self.window:
            return self._as_rows(tensor).mT if self.product.kind == "matmul" else tensor[None]
        if self.depthwise:
            return tensor.movedim(1, -1)[None]
        grouped = tensor.unflatten(0, (self.window.groups, -1))
        return grouped.movedim(1 if self.window.transposed and first else 2, -1)

    def _elements(self, tensor: Any, rows: int, columns: int, whole: bool = False) -> tuple[list[str], list[str]]:
        """The offsets and conditions of a tile. Unless `whole`, it has no axis along which the tensor is broadcast."""
        terms, conditions = offset("group", tensor.shape[:1], tensor.stride()[:1]), []
        for index, axes, step in (("row", slice(1, -1), rows), ("column", slice(-1, None), columns)):
            if (along := offset(index, tensor.shape[axes], tensor.stride()[axes])) or whole:
                terms += along or [f"{index} * 0"]
                conditions += below(index, math.prod(tensor.shape[axes]), step)
        return terms, conditions

    def _sum_products(self, tile: Tile) -> Iterator[str]:
        channels, step = self.x.shape[-1], tile.depth
        yield f"for start in range(0, {text(self.depth)}, {step}):"
        yield f"    k = start + tl.arange(0, {step})[None, :]"
        if always(self.depth == channels):
            yield "    tap, channel = 0, k"
        elif not isinstance(channels, int) or channels % step:
            yield f"    tap, channel = k // {text(channels)}, k % {text(channels)}"
        else:  # Triton widens a load only if it can see that the first channel is a multiple of the step
            yield f"    tap = start // {channels}"
            yield f"    channel = start // {step} % {channels // step} * {step} + tl.arange(0, {step})[None, :]"
        yield from self._load_input(tile, "channel", below("k", self.depth, step))
        yield f"    k = start + tl.arange(0, {step})[:, None]"
        yield f"    w = {self._load_weight(0, step, tile.columns)}"
        yield f"    total = {dot('x', 'w', 'total', self.dtype, self.tf32, self.target)}"

    def _sum_taps(self, tile: Tile) -> Iterator[str]:
        """Each channel of a depthwise convolution has a filter of its own, which leaves tensor cores nothing to do."""
        weight, inside = self.weights[0], below("column", self.width, tile.columns)
        terms = [f"column * {text(weight.stride(1))}", *offset("tap", weight.shape[2:], weight.stride()[2:])]
        yield f"for tap in range({text(self.depth)}):"
        yield from self._load_input(tile, "column", inside)
        yield f"    total += x.to(tl.float32) * {load(self.product.layers[0].weight, terms, inside)}.to(tl.float32)"

    def _load_input(self, tile: Tile, channel: str, conditions: list[str]) -> Iterator[str]:
        x, window = self.x, self.window
        terms = [*offset("group", x.shape[:1], x.stride()[:1]), f"{channel} * {text(x.stride(-1))}"]
        conditions = conditions + below("row", self.rows, tile.rows)
        pixels, taps = self.out.shape[1:-1], self.weights[0].shape[2:-1]
        is_pointwise = window and always(math.prod(taps) == 1) and max(window.stride) == 1 > max(window.padding)
        if not window or (is_pointwise and all(always(a == b) for a, b in zip(x.shape[1:-1], pixels, strict=True))):
            terms += offset("row", x.shape[1:-1], x.stride()[1:-1]) or ["row * 0"]
        else:
            terms += [f"{coordinate('row', pixels, 0)} * {text(x.stride(1))}"] * several(pixels[0])
            for axis, (stride, padding, dilation) in enumerate(zip(*window[:3], strict=True)):
                at, pixel = f"at{axis}", coordinate("row", pixels, axis + 1)
                tap, size = coordinate("tap", taps, axis), text(x.shape[axis + 2])
                shift = f"({tap} * {dilation} - {padding})" if several(taps[axis]) else -padding
                if window.transposed:
                    yield f"    {at} = {pixel} - {shift}"
                    conditions += [f"({at} >= 0)", f"({at} % {stride} == 0)", f"({at} < {size} * {stride})"]
                    at = f"({at} // {stride})"
                else:
                    yield f"    {at} = {pixel} * {stride} + {shift}"
                    conditions += [f"({at} >= 0)", f"({at} < {size})"] * (padding > 0)
                terms.append(f"{at} * {text(x.stride(axis + 2))}")
        yield f"    x = {load(0, terms, conditions)}"

    def _load_weight(self, index: int, depth: int, columns: int) -> str:
        weight = self.weights[index]
        terms = [*offset("group", weight.shape[:1], weight.stride()[:1]), f"column * {text(weight.stride(1))}"]
        terms += offset("k", weight.shape[2:], weight.stride()[2:]) or ["k * 0"]
        conditions = below("k", math.prod(weight.shape[2:]), depth) + below("column", weight.shape[1], columns)
        return load(self.product.layers[index].weight, terms, conditions)

    def _next_layer(self, index: int, depth: int, tile: Tile) -> Iterator[str]:
        """The last layer's result stays in registers. Its padding is cleared, since zero times NaN is not zero."""
        before, columns = self.problem.widths[index - 1], tile_size(self.problem.widths[index])
        x = f"tl.where(column < {before}, value, 0.0)" if before < depth else "value"
        yield f"x = {x}.to({TYPES[self.dtype]})"
        yield f"k, column = tl.arange(0, {depth})[:, None], tl.arange(0, {columns})[None, :]"
        yield f"w = {self._load_weight(index, depth, columns)}"
        zeros = f"tl.zeros(({tile.rows}, {columns}), tl.float32)"
        yield f"total = {dot('x', 'w', zeros, self.dtype, self.tf32, self.target)}"


def can_chain(width: int, next_width: int, dtype: Any) -> bool:
    """Whether a block has room for whole rows of two layers' results, and for the weight between them."""
    most = 64 if dtype == torch.float32 else 128
    return all(isinstance(each, int) and each <= most for each in (width, next_width))
