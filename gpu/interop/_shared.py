"""What a bridge's buffers and images have in common: `write`, `read` and `wait`."""

from __future__ import annotations

import sys
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import is_on_gpu
from .._dtypes import DType
from .._errors import ArgumentError
from .._host import as_host_array, check_dtype, check_fit, host_data, is_tensor
from .._lifetime import holding
from .._waiting import Deadline
from ..cuda import Memory
from ..vk._timeline import Submission
from ._hub import written
from ._track import Track

if TYPE_CHECKING:
    from ._bridge import Bridge

T = TypeVar("T")


class Shared(Operand):
    """Memory on a bridge, with one track for itself and its views."""

    _record: Track
    _bridge: Bridge

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    def write(self, data: object, *, stream: object = None) -> None:
        """Copy in a host array, CUDA tensor, buffer or image of this shape and dtype. Does not wait for the GPU.

        Host data may be changed as soon as this returns. A CUDA tensor is read on `stream`, as `on_cuda` chooses it.
        """
        with holding(self):
            data = host_copy_if_foreign(self._bridge, data)
            if isinstance(data, Shared):
                _copy_once(self._bridge, data, self)
            elif is_on_gpu(data):
                self._copy_tensor(data, stream, into_tensor=False)
            else:
                source = host_data(data, self.shape, self.dtype, self._name())
                if source.size and not _write_directly(self, source):
                    with self._bridge._scratch(self.shape, self.dtype) as staging, holding(staging):
                        staging._host_array()[...] = source
                        _copy_once(self._bridge, staging, self)

    @overload
    def read(self, *, out: None = None, timeout: float | None = None) -> NDArray[Any]: ...
    @overload
    def read(self, *, out: T, stream: object = None, timeout: float | None = None) -> T: ...
    def read(self, *, out: Any = None, stream: object = None, timeout: float | None = None) -> object:
        """Copy into `out`, or a new array, after earlier work. Blocks unless `out` is on the GPU."""
        with holding(self):
            if isinstance(out, Operand) and not isinstance(out, Memory):
                _copy_once(self._bridge, self, out)
            elif out is not None and is_on_gpu(out):
                self._copy_tensor(out, stream, into_tensor=True)
            elif out is not None:
                self._read_into(_writable(out, self), Deadline(timeout))
            else:
                self._read_into(out := np.empty(self.shape, self.dtype), Deadline(timeout))
        if is_tensor(out) and not out.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(out)  # it may be saved for a backward pass
        return out

    def numpy(self, *, timeout: float | None = None) -> NDArray[Any]:
        """A host copy. Blocks until earlier work on this memory has ended."""
        return self.read(timeout=timeout)

    def wait(self, timeout: float | None = None) -> None:
        """Block until the work submitted so far on this memory has ended."""
        self._check_open()
        self._bridge._hub.when_free([self._record], lambda: None, timeout, idle=True)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError(f"{self._name()} reaches NumPy only as a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    @abstractmethod
    def _copy_tensor(self, tensor: object, stream: object, *, into_tensor: bool) -> None: ...

    def _read_into(self, array: NDArray[Any], deadline: Deadline) -> None:
        bridge = self._bridge
        if self._record.mapped:
            bridge._hub.when_free([self._record], lambda: _fill(array, self), deadline.left, idle=True)
        elif array.size:
            with bridge._scratch(self.shape, self.dtype) as staging, holding(staging):
                _copy_once(bridge, self, staging, deadline.left).wait(deadline.left)
                _fill(array, staging)


def host_copy_if_foreign(bridge: Bridge, data: object) -> object:
    """Buffers and images that are not this bridge's come in through the host."""
    if not isinstance(data, Operand) or (isinstance(data, Shared) and data._bridge is bridge):
        return data
    if isinstance(data, Memory) and bridge.context and is_on_gpu(data):
        return data
    if not hasattr(data, "numpy"):
        raise ArgumentError(f"{data!r} has no contents to copy: pass a buffer or an image")
    return data.numpy()


def _copy_once(bridge: Bridge, src: Operand, dst: Operand, timeout: float | None = None) -> Submission:
    """Record, submit and drop one copy."""
    with bridge.record() as work:
        work.copy(src=src, dst=dst)
    try:
        return work.submit(timeout=timeout)
    finally:
        work.close()


def _write_directly(target: Any, source: NDArray[Any]) -> bool:
    track, hub = target._record, target._bridge._hub
    if not track.mapped:
        return False
    with hub.lock:
        hub.check()
        if track.claim or track.pending():
            return False
        target._host_array()[...] = source
        written([track])
        return True


def _writable(out: Any, source: Shared) -> NDArray[Any]:
    array = as_host_array(out)
    lazy = is_tensor(out) and (out.is_conj() or out.is_neg())
    repeats = any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))
    copied = lazy or (array.flags.owndata and array is not out)
    if copied or (repeats and array.size) or not array.flags.writeable:
        raise ArgumentError(f"out= must be a writable array or tensor, which this {type(out).__name__} is not")
    check_dtype(array.dtype, source.dtype, source._name())
    check_fit(array.shape, source.shape, source._name())
    return array


def _fill(array: NDArray[Any], mapped: Any) -> None:
    array[...] = mapped._host_array().reshape(array.shape)
