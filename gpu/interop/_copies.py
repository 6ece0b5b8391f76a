"""`write` and `read`: moving a buffer's or image's contents to and from whatever the user has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import is_on_gpu
from .._errors import ArgumentError
from .._host import as_host_array, check_dtype, check_fit, host_data
from .._lifetime import holding
from .._waiting import Deadline
from ..vk._timeline import Submission
from ._hub import written
from ._track import Track

if TYPE_CHECKING:
    from ._bridge import Bridge
    from ._buffer import Buffer
    from ._image import Image

Shared: TypeAlias = "Buffer | Image"


def write(target: Shared, data: object, stream: object) -> None:
    """Enqueue the copy, and return without waiting for the GPU."""
    bridge = target._bridge
    with holding(target):
        if isinstance(data, Operand):
            copy_once(bridge, data, target)
        elif is_on_gpu(data):
            target._copy_tensor(data, stream, into_tensor=False)
        else:
            source = host_data(data, target.shape, target.dtype, target._name())
            if source.size and not _write_directly(target, source):
                with bridge._scratch(target.shape, target.dtype) as staging:
                    staging._host_array()[...] = source
                    copy_once(bridge, staging, target)


def read(source: Shared, out: Any, stream: object, timeout: float | None) -> Any:
    """Copy into `out`, or a new array. Waits only for a copy to the host."""
    bridge, deadline = source._bridge, Deadline(timeout)
    with holding(source):
        if isinstance(out, Operand):
            copy_once(bridge, source, out)
            return out
        if out is not None and is_on_gpu(out):
            source._copy_tensor(out, stream, into_tensor=True)
            return out
        array = np.empty(source.shape, source.dtype) if out is None else _writable(out, source)
        track = _track(source)
        if track.mapped:
            bridge._hub.when_free([track], lambda: _fill(array, source), deadline.left, idle=True)
        elif array.size:
            with bridge._scratch(source.shape, source.dtype) as staging:
                copy_once(bridge, source, staging, deadline.left).wait(deadline.left)
                _fill(array, staging)
        return array if out is None else out


def copy_once(bridge: Bridge, src: Operand, dst: Operand, timeout: float | None = None) -> Submission:
    """Record, submit and drop one copy."""
    with bridge.record() as work:
        work.copy(src=src, dst=dst)
    try:
        return work.submit(timeout=timeout)
    finally:
        work.close()


def _track(shared: Shared) -> Track:
    assert isinstance(shared._record, Track)
    return shared._record


def _write_directly(target: Any, source: NDArray[Any]) -> bool:
    track, hub = _track(target), target._bridge._hub
    if not track.mapped:
        return False
    with hub.lock:
        hub.check()
        if track.claim or track.pending():
            return False
        target._host_array()[...] = source
        written([track])
        return True


def _writable(out: object, source: Shared) -> NDArray[Any]:
    array = as_host_array(out)
    if isinstance(out, list | tuple) or not array.flags.writeable:
        raise ArgumentError(f"out= must be a writable array or tensor, which this {type(out).__name__} is not")
    check_dtype(array.dtype, source.dtype, source._name())
    check_fit(array.shape, source.shape, source._name())
    return array


def _fill(array: NDArray[Any], mapped: Any) -> None:
    array[...] = mapped._host_array().reshape(array.shape)
