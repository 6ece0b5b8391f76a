"""The pattern that fills `empty` buffers, and the judgement of whether data that matches it was never written.

Floats are poisoned with signalling NaNs, which no arithmetic produces. Any integer may be ordinary data, so the poison
varies with position, and matches count only when there are more of them than chance explains.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._dtypes import DType

Mask: TypeAlias = NDArray[np.bool_]

PERIOD = 4093
"""Words after which the pattern repeats. A prime, so that it lines up with no row length."""

_SIGNALLING_NANS = {
    "float16": range(0xFC01, 0xFE00),
    "bfloat16": range(0xFF81, 0xFFC0),
    "float32": range(0xFF80_0001, 0xFFC0_0000),
    "float64": range(0xFFF5_0000_0000_0000, 0xFFF6_0000_0000_0000),
}
_INTEGERS = {
    1: range(0x81, 0xF1),
    2: range(0xA000, 0xC000),
    4: range(0xA500_0000, 0xA600_0000),
    8: range(0xA5A5_0000_0000_0000, 0xA5A6_0000_0000_0000),
}
_TELLING_RUN = 8
"""So many bytes of poison in a row are no coincidence."""
_COINCIDENCE = 1e-6


@dataclass(frozen=True)
class Poison:
    """One element type's poison: `tile` repeats through the buffer, and its words are drawn from `values`."""

    dtype: DType
    values: range
    tile: NDArray[Any]
    is_never_data: bool

    @property
    def telling_run(self) -> int:
        """How many bytes of it in a row show that nobody wrote them."""
        return 4 if self.is_never_data and self.tile.itemsize >= 4 else _TELLING_RUN

    def found(self, elements: NDArray[Any], first: int) -> Mask:
        """Which of some flat, contiguous elements, from index `first` of their buffer, hold their poison."""
        per_element = self.dtype.itemsize // self.tile.itemsize
        pattern = np.resize(np.roll(self.tile, -(first * per_element % PERIOD)), elements.size * per_element)
        return self._whole_elements(elements.view(self.tile.dtype) == pattern)

    def unwritten(self, elements: NDArray[Any], first: int, *, reinterpreted: bool = False) -> Mask:
        """As `found`, without what may be coincidence. `reinterpreted` says that they hold data of another type."""
        found = self.found(elements, first)
        if not (matches := int(found.sum())):
            return found
        # An element that is in the poison's range anyway hits its own position's value with a known probability.
        words = elements.view(self.tile.dtype)
        tries = int(self._whole_elements((words >= self.values.start) & (words < self.values.stop)).sum())
        if self.is_never_data and not reinterpreted:
            tries -= matches
        significant = len(self._significant_words())
        if _is_beyond_chance(matches, tries * float(len(self.values)) ** -significant):
            return found
        return _in_runs(found, -(-_TELLING_RUN // (significant * self.tile.itemsize)))

    def _significant_words(self) -> NDArray[np.intp]:
        if not self.dtype.names:
            return np.arange(self.dtype.itemsize // self.tile.itemsize)
        return np.flatnonzero(_field_bytes(self.dtype))

    def _whole_elements(self, words: Mask) -> Mask:
        if self.dtype.itemsize == self.tile.itemsize:
            return words
        rows = words.reshape(-1, self.dtype.itemsize // self.tile.itemsize)
        return np.asarray(rows[:, self._significant_words()].all(axis=1))


@cache
def poison_for(dtype: DType) -> Poison:
    """The same in every buffer and every run, so that a copy of unwritten elements is recognised too."""
    scalar = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    if nans := _SIGNALLING_NANS.get(scalar.name):
        width, values = scalar.itemsize, nans
    else:
        width = dtype.itemsize if dtype.kind in "iu" else 1
        values = _INTEGERS[width]
    tile = np.random.default_rng(PERIOD).integers(values.start, values.stop, PERIOD, f"u{width}")
    return Poison(dtype, values, tile, is_never_data=bool(nans) or dtype.kind == "b")


def _field_bytes(dtype: DType) -> Mask:
    """Which bytes of an element are not padding."""
    if dtype.subdtype:
        return np.tile(_field_bytes(dtype.base), math.prod(dtype.shape))
    covered = np.full(dtype.itemsize, not dtype.fields)
    for field, offset, *_ in (dtype.fields or {}).values():
        covered[offset : offset + field.itemsize] |= _field_bytes(field)
    return covered


def _is_beyond_chance(matches: int, expected: float) -> bool:
    """By Chernoff's bound on the tail of a sum of independent trials."""
    if not expected or matches <= expected:
        return not expected
    return matches - expected - matches * (math.log(matches) - math.log(expected)) < math.log(_COINCIDENCE)


def _in_runs(found: Mask, length: int) -> Mask:
    """Keep only the runs of at least `length`."""
    starts, stops = np.flatnonzero(np.diff(found, prepend=False, append=False)).reshape(-1, 2).T
    long = stops - starts >= length
    kept = np.zeros_like(found)
    for start, stop in zip(starts[long], stops[long], strict=True):
        kept[start:stop] = True
    return kept
