"""Gives each intermediate its bytes of the network's scratch memory, at any size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...code._packed import Range
from ...code._sizes import Expression, Size, combine
from ...networks._code import LINE, SCRATCH, padded
from .._symbols import Symbols, hint
from ._source import KernelCall


class Place(NamedTuple):
    """Where the storage of a tensor lies."""

    memory: int
    start: Size


class Layout:
    """Adds the intermediates of some calls to `places`. Tensors that are alive in the same wave share no byte.

    They are stacked as suits the traced sizes. At other sizes they keep that order, and move up or down.
    """

    def __init__(self, waves: Sequence[Sequence[KernelCall]], places: dict[Any, Place], symbols: Symbols) -> None:
        self._places, self._symbols = places, symbols
        self._names: dict[Size, str] = {}
        lives: dict[Any, list[int]] = {}
        for index, wave in enumerate(waves):
            for storage, _ in (each for call in wave for each in call.storages()):
                if storage not in places:
                    lives.setdefault(storage, [index, index])[1] = index
        ends: dict[Any, Size] = {}
        for storage in _from_the_bottom(lives):
            start = self._highest([end for other, end in ends.items() if _meet(lives[storage], lives[other])])
            lines = combine("//", combine("+", self.size(storage.nbytes()), LINE - 1), LINE)
            ends[storage] = self._named(combine("+", start, self._named(combine("*", lines, LINE))))
            places[storage] = Place(SCRATCH, start)
        self.scratch = self._highest([*ends.values()])

    @property
    def derived(self) -> tuple[tuple[str, Size], ...]:
        """The names that have been given to expressions so far, so that each is worked out once."""
        return tuple((name, size) for size, name in self._names.items())

    def size(self, size: Any) -> Size:
        """One of PyTorch's sizes as a number or a name."""
        return self._named(self._symbols.size(size))

    def range(self, tensor: Any) -> Range | None:
        """From a tensor's first element to the end of its storage, since a kernel may index beyond its view."""
        storage, skipped = tensor.untyped_storage(), tensor.storage_offset() * tensor.itemsize
        if hint(size := storage.nbytes() - skipped) <= 0:
            return None
        memory, start = self._places[storage]
        return Range(memory, self._named(combine("+", start, self.size(skipped))), self.size(size))

    def _highest(self, sizes: Sequence[Size]) -> Size:
        return self._named(combine("max", *dict.fromkeys(sizes))) if sizes else 0

    def _named(self, size: Size) -> Size:
        return self._names.setdefault(size, f"#{len(self._names)}") if isinstance(size, Expression) else size


def _meet(one: Sequence[int], other: Sequence[int]) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def _from_the_bottom(lives: dict[Any, list[int]]) -> list[Any]:
    """Each takes the lowest bytes that are free from its first wave to its last, and the largest chooses first."""
    spans: dict[Any, tuple[int, int]] = {}
    for storage in sorted(lives, key=lambda each: -hint(each.nbytes())):
        start, size = 0, padded(hint(storage.nbytes()))
        for begin, end in sorted(span for other, span in spans.items() if _meet(lives[storage], lives[other])):
            if begin < start + size:
                start = max(start, end)
        spans[storage] = start, start + size
    return sorted(spans, key=spans.__getitem__)
