"""A kernel that takes every product: linear layers, matrix products and convolutions, and short chains of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._symbols import formula
from ._direct import direct_variants
from ._operands import Layer, Operands, Window
from ._source import (
    AMPERE,
    KernelCall,
    Machine,
    Variant,
    below,
    cleared,
    coordinate,
    dot,
    function,
    load,
    offset,
    own_call,
    several,
    text,
    tile_size,
    tiles,
)
from ._tiles import Tile, choices
from ._turing import borrows_from_ampere, from_ampere


@dataclass(frozen=True)
class Product:
    """Operand 0 goes through the layers. Those after the first are linear, or convolutions of one tap."""

    op: str
    kind: str
    """"linear", "matmul" or "convolution"."""
    window: Window | None
    layers: tuple[Layer, ...]

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        operands = Operands(self.kind, self.window, self.layers, tensors)
        variants, tries = _variants(operands, machine)
        if borrows_from_ampere(machine, operands.dtype) and not operands.depthwise:
            amperes, _ = _variants(operands, machine._replace(target=AMPERE))
            variants[:0] = (from_ampere(each) for each in amperes if each.stages == 1)
        return own_call(self.op, tensors, variants, tries)


def _variants(operands: Operands, machine: Machine) -> tuple[list[Variant], int]:
    """The likeliest first, and how many are worth timing."""
    candidates, tries = choices(operands.problem, machine)
    direct = direct_variants(operands, machine)
    return [*direct, *map(_Writer(operands, machine).variant, candidates)], tries + len(direct) * (tries > 1)


class _Writer:
    """Its factors go through shared memory, as Triton arranges it."""

    def __init__(self, operands: Operands, machine: Machine) -> None:
        self._of, self._target = operands, machine.target
        self._tf32 = machine.tf32_convolutions if operands.window else machine.tf32_products

    def variant(self, tile: Tile) -> Variant:
        of = self._of
        across, down = tiles(of.width, tile.columns), tiles(of.rows, tile.rows)
        blocks = (of.out.shape[0], down, across)
        lines = [
            f"group = {coordinate('tl.program_id(0)', blocks, 0)}",
            f"row = {coordinate('tl.program_id(0)', blocks, 1)} * {tile.rows} + tl.arange(0, {tile.rows})[:, None]",
            f"column = {f'tl.program_id(0) % {text(across)} * {tile.columns} + ' * several(across)}"
            f"tl.arange(0, {tile.columns})[None, :]",
            f"total = tl.zeros(({tile.rows}, {tile.columns}), tl.float32)",
            *(self._sum_taps(tile) if of.depthwise else self._sum_products(tile)),
            *of.finish(0, tile.rows, tile.columns),
        ]
        for index in range(1, len(of.layers)):
            lines += self._next_layer(index, tile.rows)
        source = function(of.kind, len(of.tensors), lines)
        return Variant(source, (formula(math.prod(blocks)), 1, 1), tile.warps, tile.stages)

    def _sum_products(self, tile: Tile) -> Iterator[str]:
        of, step = self._of, tile.depth
        yield f"for start in range(0, {text(of.depth)}, {step}):"
        yield f"    k = start + tl.arange(0, {step})[None, :]"
        yield f"    {of.tap_and_channel(step, f'tl.arange(0, {step})[None, :]')}"
        yield from self._load_input(tile, "channel", below("k", of.depth, step))
        yield f"    k = start + tl.arange(0, {step})[:, None]"
        yield f"    w = {of.load_weight(0, step, tile.columns)}"
        yield f"    total = {dot('x', 'w', 'total', of.dtype, self._tf32, self._target)}"

    def _sum_taps(self, tile: Tile) -> Iterator[str]:
        """Each channel of a depthwise convolution has a filter of its own, which leaves tensor cores nothing to do."""
        of = self._of
        weight, inside = of.weights[0], below("column", of.width, tile.columns)
        terms = [f"column * {text(weight.stride(1))}", *offset("tap", weight.shape[2:], weight.stride()[2:])]
        yield f"for tap in range({text(of.depth)}):"
        yield from self._load_input(tile, "column", inside)
        yield f"    total += x.to(tl.float32) * {load(of.layers[0].weight, terms, inside)}.to(tl.float32)"

    def _load_input(self, tile: Tile, channel: str, conditions: list[str]) -> Iterator[str]:
        of = self._of
        x, window = of.x, of.window
        terms = [*offset("group", x.shape[:1], x.stride()[:1]), f"{channel} * {text(x.stride(-1))}"]
        conditions = conditions + below("row", of.rows, tile.rows)
        pixels, taps = of.out.shape[1:-1], of.weights[0].shape[2:-1]
        if not window or of.is_pointwise:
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

    def _next_layer(self, index: int, rows: int) -> Iterator[str]:
        """The last layer's result stays in registers."""
        of = self._of
        before, width = of.problem.widths[index - 1 : index + 1]
        depth, columns = tile_size(before), tile_size(width)
        yield f"x = {cleared('value', 'column', before, of.dtype)}"
        yield f"k, column = tl.arange(0, {depth})[:, None], tl.arange(0, {columns})[None, :]"
        yield f"w = {of.load_weight(index, depth, columns)}"
        zeros = f"tl.zeros(({rows}, {columns}), tl.float32)"
        yield f"total = {dot('x', 'w', zeros, of.dtype, self._tf32, self._target)}"
        yield from of.finish(index, rows, columns)


def can_chain(width: int, next_width: int, dtype: Any) -> bool:
    """Whether a block has room for whole rows of two layers' results, and for the weight between them."""
    most = 64 if dtype == torch.float32 else 128
    return all(isinstance(each, int) and each <= most for each in (width, next_width))
