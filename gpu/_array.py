"""What every kind of buffer has in common: a shape, a dtype, slices and views."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self, SupportsIndex, TypeVar, cast

from ._dtypes import DType, ShapeLike, as_dtype, as_shape
from ._errors import ArgumentError, show
from ._lifetime import Resource

T = TypeVar("T", bound="Operand")
A = TypeVar("A", bound="DeviceArray")


class Operand(Resource):
    """The base of anything in GPU memory that a kernel or shader can be given: a buffer, an image, or a view.

    A view shares its base's record and keeps the base from being collected. Closing the base closes its views too;
    closing a view ends only its own use.
    """

    _base: Operand | None = None
    _view_closed = False

    @property
    def closed(self) -> bool:
        """Whether this, or what it is a view of, is closed."""
        return self._view_closed or not self._record.owned

    def close(self) -> None:
        """End the use of this object. Its memory goes once no work, recording or tensor needs it."""
        if self._base is None:
            super().close()
        else:
            self._view_closed = True

    def _view(self, **changes: object) -> Self:
        self._check_open()
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, _base=self._base or self, **changes)
        return other


class DeviceArray(Operand):
    """A contiguous, typed range of memory."""

    _shape: tuple[int, ...]
    _dtype: DType
    _nbytes: int
    _start = 0
    """Bytes from the start of the memory beneath."""

    def _set_layout(self, shape: ShapeLike, dtype: object) -> None:
        self._shape = sizes = as_shape(shape)
        self._dtype = element = as_dtype(dtype)
        self._nbytes = math.prod(sizes) * element.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension, in C order."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes."""
        return self._nbytes

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(f"{self._name()} has no dimensions, so no length")
        return self._shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> None:
        raise TypeError(f"{self._name()} is in GPU memory: iterate over its numpy() copy")

    def __getitem__(self, key: SupportsIndex | slice | tuple[SupportsIndex | slice, ...]) -> Self:
        """A contiguous part of the same memory: any number of integers, then at most one partial range."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self._shape):
            raise ArgumentError(f"{len(keys)} indices are too many for {self._name()} of shape {self._shape}")
        start, stride = 0, self._nbytes
        shape: list[int] = []
        for item, size in zip(keys, self._shape, strict=False):
            stride //= size or 1
            first, count = self._span(item, size)
            if count != size and math.prod(shape) > 1:
                raise ArgumentError(f"that slice of {self._name()} is not contiguous: cut the leading dimension only")
            start += first * stride
            if isinstance(item, slice):
                shape.append(count)
        return self._derive(start, (*shape, *self._shape[len(keys) :]), self._dtype)

    def view(self, dtype: object) -> Self:
        """The same bytes as another element type. The last dimension changes size to fit."""
        element = as_dtype(dtype)
        if element.itemsize == self._dtype.itemsize:
            return self._derive(0, self._shape, element)
        row = math.prod(self._shape[-1:]) * self._dtype.itemsize
        if row % element.itemsize:
            raise ArgumentError(f"{self._name()} has rows of {row} bytes, which is not a whole number of {element}")
        return self._derive(0, (*self._shape[:-1], row // element.itemsize), element)

    def reshape(self, shape: ShapeLike, *more: SupportsIndex) -> Self:
        """The same elements in another shape, given as a sequence or size by size. One size may be -1, for the rest."""
        given: Any = (shape, *more) if more or not isinstance(shape, Sequence) else shape
        unknown = [axis for axis, size in enumerate(given) if isinstance(size, Integral) and size == -1]
        sizes = list(as_shape([1 if axis in unknown else size for axis, size in enumerate(given)]))
        if len(unknown) == 1 and 0 not in sizes:
            sizes[unknown.pop()] = self.size // math.prod(sizes)
        if unknown or math.prod(sizes) != self.size:
            raise ArgumentError(f"{self._name()} of shape {self._shape} cannot take the shape {tuple(given)}")
        return self._derive(0, tuple(sizes), self._dtype)

    def _details(self) -> str:
        return f"{self._dtype}{list(self._shape)}"

    def _span(self, item: SupportsIndex | slice, size: int) -> tuple[int, int]:
        try:
            first, stop, step = item.indices(size) if isinstance(item, slice) else (operator.index(item), 0, 0)
        except (TypeError, ValueError):
            raise ArgumentError(f"{self._name()} takes integers and slices as indices, not {show(item)}") from None
        if not isinstance(item, slice):
            if not -size <= first < size:
                raise ArgumentError(f"index {first} is outside {self._name()} of shape {self._shape}")
            return first % size, 1
        if step != 1:
            raise ArgumentError(f"a slice of {self._name()} must be contiguous, so its step cannot be {step}")
        return first, max(stop - first, 0)

    def _derive(self, start: int, shape: tuple[int, ...], dtype: DType) -> Self:
        nbytes = math.prod(shape) * dtype.itemsize
        return self._view(_start=self._start + start, _shape=shape, _dtype=dtype, _nbytes=nbytes)


def whole_of(operand: T) -> T:
    """What a slice or another view was made from. Anything else is its own whole."""
    return cast(T, operand._base or operand)


def bytes_as(array: A, start: int, shape: tuple[int, ...], dtype: DType) -> A:
    """A view of the memory from `start` bytes into an array. Nothing checks that it stays inside."""
    return array._derive(start, shape, dtype)
