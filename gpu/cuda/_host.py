"""Pinned host memory, which the CPU and kernels address at once."""

from __future__ import annotations

import ctypes
import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _dlpack
from .._dtypes import ShapeLike, whole_number
from .._errors import ArgumentError, CudaError, WaitTimeoutError, show
from .._libcuda import Made, call
from .._lifetime import Record, Resource, allocate, creation, finish, lock, requests, trim
from .._waiting import poll
from ._memory import HOST, Memory, blank, free, place, pointer_kind
from ._parent import Parent

_PORTABLE_AND_MAPPED = 0x3
_ALREADY_REGISTERED = 712

_registered: dict[Record, range] = {}
"""The address ranges that this package has registered. Guarded by the lifetime lock."""


class Registration(Resource):
    """A range of someone else's host memory, pinned and mapped at `pointer`."""

    def __init__(self, parent: Parent, address: int, nbytes: int, needs: Record) -> None:
        span, native = range(address, address + nbytes), parent.native
        ours = _overlapping(span)
        if not all(record.alive for record in ours):
            trim()  # an earlier registration would otherwise be taken for the caller's, and then undone
            ours = _overlapping(span)
        with (
            parent.stalling_record("pinned range", needs.label, needs, *ours) as record,
            native.bound(),
        ):
            if not pointer_kind(span[0]) == pointer_kind(span[-1]) == HOST:
                made = Made()
                record.on_destroy(partial(_forget, record), repeatable=True)
                record.on_destroy(partial(free, native, made, "cuMemHostUnregister", HOST, address), repeatable=True)
                _register(span, made)
                with lock:
                    _registered[record] = span
            self.pointer = int(call("cuMemHostGetDevicePointer", address, 0))
            record.nbytes = nbytes
        self._record = record


def _overlapping(span: range) -> list[Record]:
    with lock:
        return [record for record, other in _registered.items() if other.start < span.stop and span.start < other.stop]


def _forget(record: Record) -> None:
    with lock:
        _registered.pop(record, None)


def _register(span: range, made: Made) -> None:
    try:
        allocate(partial(made.by, "cuMemHostRegister", span.start, len(span), _PORTABLE_AND_MAPPED), len(span))
    except CudaError as error:
        if error.code != _ALREADY_REGISTERED:
            raise
        raise ArgumentError("a part of that memory is pinned already: pin the whole first, and slice that") from None


class HostMemory(Memory):
    """Pinned memory: `host` on the CPU, `pointer` in kernels. Made by `Context.pinned` and `Context.pin`."""

    _host_address: int

    @property
    @creation
    def host(self) -> NDArray[Any]:
        """A NumPy view, which keeps the memory alive. It does not wait for the GPU, and a reset invalidates it."""
        self._check_open()
        self._parent.native.check_alive()
        record = Record("host view", self.label, needs=[self])
        return _dlpack.host_view(self._host_address + self._start, self._shape, self._dtype, record)

    def wait_until(self, value: int, *, at_least: bool = False, timeout: float | None = None) -> None:
        """Spin until this one integer equals `value`, or with `at_least` has reached it.

        It keeps a core busy, but lets other Python threads run and answers Ctrl-C. A kernel that publishes data this
        way calls `__threadfence_system()` before it writes the word.
        """
        if self.size != 1 or self._dtype.kind not in "iu":
            raise ArgumentError(f"only one integer can be waited on, such as flags[0], not {show(self)}")
        word_type, least, most = _word(self._dtype)
        value = whole_number(value, "the awaited value", least, most)
        check_alive = self._parent.native.check_alive

        def reached() -> bool:
            check_alive()  # releases the GIL, and a reset would have unmapped the word
            return bool(word.value >= value if at_least else word.value == value)

        record = self._record
        record.calls += 1  # `holding` would take longer than the kernel does
        try:
            self._check_open()
            word = word_type.from_address(self._host_address + self._start)
            if not poll(reached, timeout, math.inf):
                raise WaitTimeoutError(f"{self._name()} holds {word.value} after {timeout} s of waiting for {value}")
        finally:
            record.calls -= 1
            if not record.owned or requests:
                finish()


@creation
def new_pinned(parent: Parent, shape: ShapeLike, dtype: object, label: str | None) -> HostMemory:
    """`Context.pinned`."""
    memory, native = blank(HostMemory, parent, shape, dtype), parent.native
    size = memory.nbytes
    with parent.stalling_record("pinned memory", label) as record, native.bound():
        record.on_destroy(partial(free, native, made := Made(), "cuMemFreeHost", HOST), repeatable=True)
        attempt = partial(made.by, "cuMemHostAlloc", max(size, 1), _PORTABLE_AND_MAPPED)
        memory._host_address = int(allocate(attempt, size))
        record.nbytes = size
        address = int(call("cuMemHostGetDevicePointer", memory._host_address, 0))
    ctypes.memset(memory._host_address, 0, size)
    return place(memory, address, record)


@creation
def pin(parent: Parent, array: NDArray[Any], label: str | None) -> HostMemory:
    """`Context.pin`."""
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"only a NumPy array can be pinned, not a {type(array).__name__}: try tensor.numpy()")
    if not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative and array.size):
        raise ArgumentError("an array to pin must be contiguous, writable, in native byte order and not empty")
    memory = blank(HostMemory, parent, array.shape, array.dtype)
    memory._host_address = array.ctypes.data
    with Record("host array", label) as kept:
        kept.on_destroy([array].clear)
        with Registration(parent, memory._host_address, memory.nbytes, kept) as registration:
            place(memory, registration.pointer, Record("pinned memory", label, needs=[registration]))
    kept.disown()
    return memory


@cache
def _word(dtype: np.dtype[Any]) -> tuple[Any, int, int]:
    """An integer dtype's ctypes type and range, which NumPy takes longer to work out than a kernel takes to run."""
    limits = np.iinfo(dtype)
    return np.ctypeslib.as_ctypes_type(dtype), limits.min, limits.max
