"""Scaled dot-product attention in one kernel, which keeps a running softmax and never stores the scores."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._symbols import always, formula, hint
from ._elementwise import number
from ._source import (
    TYPES,
    KernelCall,
    Machine,
    Variant,
    below,
    dot,
    function,
    load,
    offset,
    own_call,
    store,
    text,
    tile_size,
    tiles,
)
from ._turing import borrows_from_ampere, from_ampere

_TILES = ((64, 64, 4, 2), (128, 32, 4, 2), (64, 32, 4, 2), (64, 32, 4, 1), (32, 32, 2, 1), (16, 16, 2, 1))
"""Queries, keys, warps and stages."""
_WORTH_TUNING = 1 << 28


@dataclass(frozen=True)
class Attention:
    """Its operands are the queries, keys and values, and a mask if it has one."""

    causal: bool
    scale: float
    op = "scaled_dot_product_attention"

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        out, keys = tensors[-1], tensors[1].shape[-2]
        heads, queries = math.prod(out.shape[:-2]), out.shape[-2]
        variants = []
        for rows, columns, warps, stages in _TILES:
            rows, columns = min(rows, tile_size(hint(queries))), min(columns, tile_size(hint(keys)))
            source = function("attention", len(tensors), self._lines(tensors, rows, columns, machine))
            variants.append(Variant(source, (formula(heads * tiles(queries, rows)), 1, 1), warps, stages))
        if borrows_from_ampere(machine, out.dtype):
            variants[:0] = [*map(from_ampere, variants)]
        return own_call(self.op, tensors, variants, 3 if hint(out.numel() * keys) > _WORTH_TUNING else 1)

    def _lines(self, tensors: Sequence[Any], rows: int, columns: int, machine: Machine) -> Iterator[str]:
        query, key, value, *masks, out = tensors
        queries, keys = out.shape[-2], key.shape[-2]
        depth, width = tile_size(int(query.shape[-1])), tile_size(int(out.shape[-1]))
        blocks, precision = text(tiles(queries, rows)), (out.dtype, machine.tf32_products, machine.target)

        def elements(tensor: Any, *axes: tuple[str, int]) -> tuple[list[str], list[str]]:
            heads = _for_each_head(tensor, out.shape[:-2])
            terms, conditions = offset("head", heads.shape[:-2], heads.stride()[:-2]), []
            for (index, step), size, stride in zip(axes, tensor.shape[-2:], tensor.stride()[-2:], strict=True):
                terms.append(f"{index} * {text(stride)}")
                conditions += below(index, size, step)
            return terms, conditions

        yield f"head = tl.program_id(0) // {blocks}"
        yield f"first = tl.program_id(0) % {blocks} * {rows}"
        yield f"row = first + tl.arange(0, {rows})[:, None]"
        yield f"across, down = tl.arange(0, {depth})[None, :], tl.arange(0, {depth})[:, None]"
        yield f"feature = tl.arange(0, {width})[None, :]"
        yield f"query = {load(0, *elements(query, ('row', rows), ('across', depth)))}"
        yield f"highest = tl.full(({rows},), {number(-math.inf)}, tl.float32)"
        yield f"weights, total = tl.zeros(({rows},), tl.float32), tl.zeros(({rows}, {width}), tl.float32)"
        end = f"tl.minimum(first + {rows}, {text(keys)})" if self.causal else text(keys)
        yield f"for start in range(0, {end}, {columns}):"
        yield f"    column, line = start + tl.arange(0, {columns})[None, :], start + tl.arange(0, {columns})[:, None]"
        yield f"    key = {load(1, *elements(key, ('column', columns), ('down', depth)))}"
        yield f"    scores = {dot('query', 'key', 'None', *precision)} * {number(self.scale)}"
        allowed = below("column", keys, columns) + ["(column <= row)"] * self.causal
        for mask in masks:
            mask = mask.expand(*mask.shape[:-2], queries, keys)
            yield f"    mask = {load(3, *elements(mask, ('row', rows), ('column', columns)))}"
            if mask.is_floating_point():
                yield "    scores += mask.to(tl.float32)"
            else:
                allowed.append("(mask != 0)")
        if allowed:
            yield f"    scores = tl.where({' & '.join(allowed)}, scores, {number(-math.inf)})"
        yield "    higher = tl.maximum(highest, tl.max(scores, 1))"
        yield f"    base = tl.where(higher == {number(-math.inf)}, 0.0, higher)"
        yield "    shares, fading = tl.exp(scores - base[:, None]), tl.exp(highest - base)"
        yield "    highest, weights = higher, weights * fading + tl.sum(shares, 1)"
        yield f"    value = {load(2, *elements(value, ('line', columns), ('feature', width)))}"
        yield f"    rounded = shares.to({TYPES[out.dtype]})"
        yield f"    total = {dot('rounded', 'value', 'total * fading[:, None]', *precision)}"
        # As in PyTorch, a query that may look at nothing gets zeros.
        result = f"(total / tl.where(weights == 0, 1.0, weights)[:, None]).to({TYPES[out.dtype]})"
        yield store(len(tensors) - 1, *elements(out, ("row", rows), ("feature", width)), result)


def _for_each_head(tensor: Any, heads: Sequence[int]) -> Any:
    """A view with a matrix for each head of the result. Neighbouring heads may share one."""
    if heads and tensor.dim() > 2 and not always(tensor.shape[-3] == heads[-1]) and 1 < tensor.shape[-3] < heads[-1]:
        groups = tensor.shape[-3]
        return tensor.unsqueeze(-3).expand(*heads[:-1], groups, heads[-1] // groups, -1, -1)
    return tensor.expand(*heads, -1, -1)
