"""What a bridge's buffers and images have in common: `write`, `read` and `wait`."""

from __future__ import annotations

import math
import sys
from abc import abstractmethod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from ..._array import Operand
from ..._dlpack import is_on_gpu
from ..._dtypes import DType
from ..._errors import ArgumentError, UnsupportedError
from ..._host import as_host_array, check_dtype, check_fit, host_data, is_tensor
from ..._lifetime import finish, holding, name_of, requests
from ..._waiting import Deadline
from ...code._scalars import refuse
from ...cuda import Memory
from ...vk.memory._storage import host_array
from ...vk.queues._timeline import Point, wait_for
from ...vk.steps._transfers import copy
from ...vk.steps._uses import use
from ..order._queue_work import run_once
from ..order._track import Track, tracks_of
from ._tensors import describe_tensor

if TYPE_CHECKING:
    from ._buffer import Buffer
    from ._pool import Pool

T = TypeVar("T")


class Shared(Operand):
    """Memory on a bridge, with one track for itself and its views."""

    if TYPE_CHECKING:
        _record: Track
    _pool: Pool

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    def write(self, data: object, *, stream: object = None, timeout: float | None = None) -> None:
        """Copy in a host array, CUDA tensor, buffer or image of this shape and dtype.

        Host data may be changed as soon as this returns. A CUDA tensor is read on `stream`, as `on_cuda` chooses it.
        It waits, for at most `timeout`, only when `Bridge.max_staging_bytes` or `max_submissions` are in flight.

        Raises:
            ArgumentError: The shape or the dtype differs, the buffer is lent, or it would overtake an open recording.
        """
        tracker = self._pool.tracker
        if tracker.open_recordings:
            self._check_order("write()", data, self)
        fits = type(data) is np.ndarray and data.dtype == self.dtype and data.shape == self.shape
        if fits and tracker.trace is None and self._write_later(data, timeout):  # type: ignore[arg-type]
            return
        if is_tensor(data) and data.is_cuda and tracker.trace is None:  # type: ignore[attr-defined]
            self._write_tensor(data, stream, timeout)
            return
        with holding(self), tracker.span("write"):
            data = host_copy_if_foreign(self._pool, data)
            if isinstance(data, Shared):
                with holding(data):
                    _copy_once(data, self, "write", timeout)
            elif is_on_gpu(data):
                self._copy_tensor(data, stream, timeout, into_tensor=False)
            else:
                source = host_data(data, self.shape, self.dtype, self._name())
                if source.size and not self._write_later(source.astype(self.dtype, copy=False), timeout):
                    self._write_from_host(source, timeout)

    @overload
    def read(self, *, out: None = None, timeout: float | None = None) -> NDArray[Any]: ...
    @overload
    def read(self, *, out: T, stream: object = None, timeout: float | None = None) -> T: ...
    def read(self, *, out: Any = None, stream: object = None, timeout: float | None = None) -> object:
        """Copy into `out`, or a new array, after earlier work. Blocks unless `out` is on the GPU.

        Args:
            out: A writable host array, CUDA tensor, buffer or image of this shape and dtype.
            stream: The stream on which a CUDA tensor is written, as `Bridge.on_cuda` chooses it.

        Returns:
            `out`, or the new array.
        """
        __tracebackhide__ = True
        tracker = self._pool.tracker
        if tracker.open_recordings:
            self._check_order("this read", self, out)
        with holding(self), tracker.span("read"):
            if isinstance(out, Operand) and not isinstance(out, Memory):
                tracks_of(tracker.record, [out], "out=")
                if not isinstance(out, Shared):
                    refuse(out, "out=", "a buffer or an image")
                with holding(out):
                    _copy_once(self, out, "read", timeout)
            elif out is not None and is_on_gpu(out):
                self._copy_tensor(out, stream, timeout, into_tensor=True)
            else:
                array = np.empty(self.shape, self.dtype) if out is None else _writable(out, self)
                self._read_into(array, Deadline(timeout))
                out = array if out is None else out
                tracker.core.print_logs()
                if self._record.on_read is not None:
                    self._record.on_read(self, array)
        if is_tensor(out) and not out.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(out)  # it may be saved for a backward pass
        return out

    def numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """A host copy. Blocks until earlier work on this memory has ended."""
        __tracebackhide__ = True
        return self.read(timeout=timeout)

    def wait(self, timeout: float | None = None) -> None:
        """Block until the work submitted so far on this memory has ended."""
        self._check_open()
        deadline = Deadline(timeout)
        last = self._pool.tracker.when_free([self._record], attrgetter("last"), self._record, timeout)
        wait_for([last] if last else [], deadline.left)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError(f"{self._name()} reaches NumPy only as a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    @abstractmethod
    def _copy_tensor(self, tensor: object, stream: object, timeout: float | None, *, into_tensor: bool) -> None: ...

    def _write_tensor(self, tensor: object, stream: object, timeout: float | None) -> None:
        """`_copy_tensor`, holding this by its count of calls. `holding` would add a fifth to a frame's copy."""
        track = self._record
        track.calls += 1
        try:
            self._check_open()
            self._copy_tensor(tensor, stream, timeout, into_tensor=False)
        finally:
            track.calls -= 1
            if not track.owned or requests:
                finish()

    def _write_later(self, source: NDArray[Any], timeout: float | None) -> bool:
        """Leave a write to go along with the next submission if it can, and say whether that is done."""
        return False

    def _write_from_host(self, source: NDArray[Any], timeout: float | None) -> None:
        left = self._pool.wait_for_room(timeout)

        def send(staging: Buffer) -> None:
            host_array(staging)[...] = source
            _copy_once(staging, self, "write", left)

        self._pool.through_staging(self.shape, self.dtype, send)

    def _read_into(self, array: NDArray[Any], deadline: Deadline) -> None:
        """Copy to a host array, and wait for that. The caller holds this."""

        def fetch(staging: Buffer) -> None:
            if point := _copy_once(self, staging, "read", deadline.left):
                wait_for([point], deadline.left)
            array[...] = host_array(staging).reshape(array.shape)

        if deadline.left < math.inf:  # or a caller who polls would leave a copy in flight each time
            self.wait(deadline.left)
        if array.size:
            self._pool.through_staging(self.shape, self.dtype, fetch)

    def _check_order(self, call: str, source: object, target: object) -> None:
        """Raise if a copy that runs now would overtake steps that this thread has recorded."""
        uses = [use(each, 0, writes) for each, writes in ((source, False), (target, True)) if isinstance(each, Shared)]
        self._pool.tracker.open_recordings.check(call, uses, "record a work.copy() to or from another buffer")


def pool_of(shared: Shared) -> Pool:
    """The pool of the bridge that made a buffer or image."""
    return shared._pool


def track_of(shared: Shared) -> Track:
    """The track that a buffer or image shares with its views."""
    return shared._record


def is_shared(buffer: Buffer) -> bool:
    """Whether the far side sees a buffer."""
    return bool(buffer._record.pointer)


def cuda_address(buffer: Buffer) -> int:
    """The address that kernels see on a stream, or on the cpu route."""
    if not (pointer := buffer._record.pointer):
        raise UnsupportedError(f"{name_of(buffer)} is not shared with CUDA, so only steps in a Vulkan queue can use it")
    return pointer + buffer.offset


def copy_to_host(shared: Shared, deadline: Deadline) -> NDArray[Any]:
    """`numpy` for the harness's own reads, which skips the `on_read` hook and the check of open recordings."""
    array = np.empty(shared.shape, shared.dtype)
    with holding(shared):
        shared._read_into(array, deadline)
    return array


def take(pool: Pool, data: object, stream: object = None) -> tuple[Any, Any]:
    """Give `data` as a host array, a CUDA tensor, or a buffer or image of this bridge's.

    The second result has its `shape` and `dtype` in NumPy's terms, which a tensor's own are not.
    """
    data = host_copy_if_foreign(pool, data)
    if isinstance(data, Shared):
        return data, data
    if is_on_gpu(data):
        return data, describe_tensor(pool.tracker.side.cuda(), data, stream)[0]
    return (array := as_host_array(data)), array


def host_copy_if_foreign(pool: Pool, data: object) -> object:
    """Buffers and images that are not this bridge's come in through the host."""
    if not isinstance(data, Operand) or (isinstance(data, Shared) and data._pool is pool):
        return data
    if isinstance(data, Memory) and pool.tracker.side.ordinal is not None and is_on_gpu(data):
        return data
    if not hasattr(data, "numpy"):
        raise ArgumentError(f"{data!r} has no contents to copy: pass a buffer or an image")
    return data.numpy()


def _copy_once(src: Any, dst: Any, name: str, timeout: float | None) -> Point | None:
    """Submit one copy, unless it is empty. The caller holds both."""
    step = copy(src, dst)
    return step and run_once(src._pool.tracker, [step], name, timeout)


def _writable(out: Any, source: Shared) -> NDArray[Any]:
    array = as_host_array(out)
    lazy = is_tensor(out) and (out.is_conj() or out.is_neg())
    repeats = any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))
    copied = lazy or (array.flags.owndata and array is not out)
    if copied or (repeats and array.size) or not array.flags.writeable:
        raise ArgumentError(f"out= must be a writable array or tensor, which this {type(out).__name__} is not")
    check_dtype(array.dtype, source.dtype, name_of(source))
    check_fit(array.shape, source.shape, name_of(source))
    return array
