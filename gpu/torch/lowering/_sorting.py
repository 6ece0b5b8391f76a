"""`sort` and `topk` of any length, as a stable merge sort in which each element finds its own place.

Values become integer keys with the same order. Each pass merges groups of sorted runs: an element's place is its place
in its own run, plus the number of elements before it in each of the others, which a binary search finds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._symbols import formula, upper_bound
from ._source import KernelCall, Machine, Variant, function, own_call, tiles

aten = torch.ops.aten

_FIRST_WAYS, _WAYS = 64, 4
"""How many runs a pass merges. Those of the first have one element each, and need no search."""
_BLOCK = 256
_SOURCE = f"""\
at = tl.program_id(0) * {_BLOCK} + tl.arange(0, {_BLOCK})
inside = at < total
key, index = tl.load(p0 + at, mask=inside), tl.load(p0 + total + at, mask=inside)
row, own = at // length * length, at % length // run
place = own // ways * ways * run + at % length % run
for way in range(ways):
    other = own // ways * ways + way
    low = tl.minimum(other, (length - 1) // run + 1) * run
    high = tl.where(inside & (other != own), low + tl.minimum(run, length - low), low)
    place -= low
    for _ in range(steps):
        middle, searching = low + (high - low) // 2, low < high
        found = tl.load(p0 + row + middle, mask=searching)
        is_before = (found < key) | ((found == key) & (other < own))
        low = tl.where(searching & is_before, middle + 1, low)
        high = tl.where(searching & ~is_before, middle, high)
    place += low
tl.store(p1 + row + place, key, mask=inside)
tl.store(p1 + total + row + place, index, mask=inside)
"""


@torch.library.custom_op("vkcuda::merge", mutates_args=())  # type: ignore[untyped-decorator]
def merge(planes: torch.Tensor, run: int, ways: int) -> torch.Tensor:
    """Stands for one pass in a graph. The two planes hold the keys and their indices. It is never run."""
    raise NotImplementedError


merge.register_fake(lambda planes, run, ways: planes.new_empty(planes.shape))
MERGE = torch.ops.vkcuda.merge.default


@dataclass(frozen=True)
class Merge:
    """One pass over contiguous planes. All passes share a kernel."""

    run: int
    ways: int

    def call(self, tensors: Sequence[Any], machine: Machine) -> KernelCall:
        planes = tensors[0]
        numbers = {"total": planes[0].numel(), "length": planes.shape[-1], "run": self.run, "ways": self.ways}
        numbers["steps"] = self.run.bit_length()
        source = function("sort", 2, _SOURCE.splitlines(), numbers)
        variant = Variant(source, (formula(tiles(numbers["total"], _BLOCK)), 1, 1), 4)
        return own_call("sort", tensors, [variant], 1, numbers)


def _keys(x: Any) -> Any:
    """As in PyTorch, the two zeros are equal, and NaN comes after everything."""
    if not x.is_floating_point():
        wide = x.long() if x.itemsize == 8 or x.dtype == torch.uint32 else x.int()
        return wide ^ torch.iinfo(torch.int64).min if x.dtype == torch.uint64 else wide
    bits = x.view(torch.int64) if x.itemsize == 8 else x.float().view(torch.int32)
    most = torch.iinfo(bits.dtype).max
    return torch.where(x.isnan(), most, torch.where(bits < 0, -(bits & most), bits))


def _first(x: Any, dim: int, descending: bool, count: Any) -> tuple[Any, Any]:
    """The first `count` values in order, and their indices."""
    if not x.dim() or upper_bound(x.numel()) == 0:
        values = x.narrow(dim, 0, count).clone() if x.dim() else x.clone()
        return values, torch.zeros_like(values, dtype=torch.int64)
    x = x.movedim(dim, -1)
    keys = ~_keys(x) if descending else _keys(x)
    planes = torch.stack([keys, torch.arange(x.shape[-1], dtype=keys.dtype, device=x.device).expand_as(keys)])
    run, longest = 1, upper_bound(x.shape[-1])
    while run < longest:
        ways = min(_WAYS if run > 1 else _FIRST_WAYS, tiles(longest, run))
        planes, run = merge(planes, run, ways), run * ways
    indices = planes[1, ..., :count].long()
    rows = torch.meshgrid(*(torch.arange(size, device=x.device) for size in indices.shape), indexing="ij")[:-1]
    return aten._unsafe_index(x, [*rows, indices]).movedim(-1, dim), indices.movedim(-1, dim)


def _sort(x: Any, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _first(x, dim, descending, x.shape[dim] if x.dim() else 1)


def _topk(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return _first(x, dim, largest, k)


def _kthvalue(x: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    parts = [each.narrow(dim, k - 1, 1) if x.dim() else each for each in _first(x, dim, False, k)]
    return tuple(each if keepdim else each.squeeze(dim) for each in parts)


DECOMPOSITIONS = {
    aten.sort.default: _sort,
    aten.sort.stable: _sort,
    aten.topk.default: _topk,
    aten.kthvalue.default: _kthvalue,
}
