"""Tensors that PyTorch allocates in a bridge's memory, and buffers on their bytes.

PyTorch asks for large segments, and cuts tensors from them without telling. So a buffer keeps its tensor's storage for
as long as Vulkan may use it, and only then can PyTorch give those bytes to another tensor.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .._array import bytes_as
from .._dtypes import as_dtype
from .._errors import ArgumentError, ClosedError, show
from .._lifetime import Record, Resource, allocate, creation
from .._lifetime._interrupts import request
from ..interop._bridge import Bridge, bridge_pool
from ..interop.memory._buffer import Buffer, place
from ..interop.memory._pool import Pool
from ..interop.memory._shared import cuda_address
from ..interop.memory._slabs import Slab
from ..interop.order._lending import Loan
from ..interop.order._track import Track
from ..work._plan import Custody
from ._compile import device_of
from ._tensors import Version

_REMEDY = "make or clone() it inside `with gpu.torch.pool(bridge):`, or copy it with bridge.array(tensor)"


class _Segment(Resource):
    """Memory that PyTorch has been given. It outlives its bridge, as that of any exported tensor does."""

    @creation
    def __init__(self, pool: Pool, nbytes: int) -> None:
        self.pool, label = weakref.ref(pool), "PyTorch's pool"
        with allocate(partial(Slab, pool.tracker, "vulkan", nbytes, label), nbytes, pool.trim) as self.slab:
            scope = pool.tracker.side.scope
            self._record = Record("exported tensor", label, needs=[self.slab], nbytes=nbytes, stalls=scope)


class _MemPool:
    """A `torch.cuda.MemPool` that is safe to drop.

    Destroying PyTorch's own object during a graph capture, or in any pool's block, aborts the process. So that object
    is never destroyed, and dropping this one only releases the pool.
    """

    def __init__(self, device: Any) -> None:
        with torch.cuda.device(device):
            torch.cuda.init()
            self.native = _immortal(torch.cuda.MemPool(_allocator()))
        weakref.finalize(self, torch._C._cuda_releasePool, device.index, self.native.id).atexit = False


class _Shown(NamedTuple):
    """The buffer on a whole storage. Its track is kept after it has gone, so that the next follows its last use."""

    buffer: weakref.ref[Buffer]
    track: Track


class _Blocks(threading.local):
    """A thread's open `pool` blocks. Under asyncio they end in any order, so whichever is last restores PyTorch."""

    def __init__(self) -> None:
        self.pool: Pool | None = None
        self.blocks: set[object] = set()
        self.undo = ExitStack()


_segments: dict[int, _Segment] = {}
_shown: weakref.WeakKeyDictionary[Any, _Shown] = weakref.WeakKeyDictionary()
_on_host: weakref.WeakKeyDictionary[Any, Buffer] = weakref.WeakKeyDictionary()
_mem_pools: weakref.WeakKeyDictionary[Pool, list[_MemPool]] = weakref.WeakKeyDictionary()
"""Those of each bridge that no block is using. PyTorch lets only one block at a time use each."""
_showing = threading.RLock()
_current = _Blocks()


def pool(bridge: Bridge) -> AbstractContextManager[None]:
    """For a `with` block in which PyTorch allocates this thread's tensors in the bridge's memory.

    Those are the tensors on the bridge's GPU or, on the cpu route, the CPU. They may outlive the block and the bridge.
    """
    if not isinstance(bridge, Bridge):
        raise ArgumentError(f"gpu.torch.pool takes a bridge, not {show(bridge)}")
    return _allocating(bridge)


def buffer(tensor: Any, *, label: str | None = None) -> Buffer:
    """A `gpu.Buffer` on the bytes of a contiguous tensor that was made in `pool`. It follows the current stream's work.

    From then on, use the tensor inside `on_cuda(buffer)`. All buffers on one tensor, and on its views, are ordered as
    one, and have the label that the first was given.
    """
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(f"gpu.torch.buffer takes a tensor, not {show(tensor)}")
    if tensor.layout != torch.strided or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise ArgumentError(
            "a buffer is contiguous, and this tensor is not: permute() it into the order that it has in memory, or "
            "call contiguous() inside `with gpu.torch.pool(bridge):`"
        )
    dtype, storage = as_dtype(tensor.dtype), tensor.untyped_storage()
    with _showing:
        whole = _on_host.get(storage) if tensor.is_cpu else _whole_on_gpu(storage, label)
        if whole is None:
            what = "has no elements" if not storage.nbytes() else "is not in a bridge's memory"
            raise ArgumentError(f"this tensor {what}, so Vulkan cannot see it: {_REMEDY}")
        track = whole._record
        track.label = track.label or label
        if track.on_write is None and not tensor.is_inference():
            track.on_write = Version(tensor)
    return bytes_as(whole, tensor.storage_offset() * dtype.itemsize, tuple(tensor.shape), dtype)


@contextmanager
def _allocating(bridge: Bridge) -> Iterator[None]:
    bridge_pool(bridge).tracker.check()
    ours, blocks, this = bridge._pool, _current.blocks, object()
    if _current.pool not in (None, ours):
        raise ArgumentError("this thread is inside gpu.torch.pool of another bridge: leave that block first")
    try:
        blocks.add(this)
        if _current.pool is None:
            _current.undo.callback(setattr, _current, "pool", None)
            _current.pool = ours
            _current.undo.enter_context(_HostPool(ours) if ours.tracker.side.on_host else _using_mem_pool(bridge))
        yield
    finally:
        blocks.discard(this)
        if not _current.blocks:
            _current.undo.close()


@contextmanager
def _using_mem_pool(bridge: Bridge) -> Iterator[None]:
    bridge_pool(bridge).tracker.side.cuda()
    device, idle = device_of(bridge), _mem_pools.setdefault(bridge._pool, [])
    bridge._pool.empty_caches = partial(_empty_cache, idle)
    try:
        mem_pool = idle.pop()
    except IndexError:
        mem_pool = _MemPool(device)
    try:
        with torch.cuda.use_mem_pool(mem_pool.native, device):
            yield
    finally:
        if not bridge.closed:
            idle.append(mem_pool)


def _empty_cache(idle: list[_MemPool]) -> None:
    idle.clear()
    with suppress(RuntimeError):  # a lost context must not keep a bridge from closing
        torch.cuda.empty_cache()


@cache
def _allocator() -> Any:
    """PyTorch may free a segment while Python shuts down, so the callbacks are never freed, and use no global then."""
    size, number, pointer = ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    callbacks = (
        ctypes.CFUNCTYPE(pointer, size, number, pointer)(_allocate),
        ctypes.CFUNCTYPE(None, pointer, size, number, pointer)(lambda at, *_, pop=_segments.pop: pop(at, None)),
    )
    addresses = [ctypes.cast(each, pointer).value for each in _immortal(callbacks)]
    return _immortal(torch._C._cuda_customAllocator(*addresses))


def _immortal(thing: Any) -> Any:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def _allocate(nbytes: int, ordinal: int, stream: int) -> int:
    """No exception can pass through PyTorch. It answers a null pointer with its own OutOfMemoryError."""
    try:
        assert _current.pool is not None
        segment = _Segment(_current.pool, nbytes)
        _segments[segment.slab.pointer] = segment
        return segment.slab.pointer
    except BaseException:
        return 0


@creation
def _whole_on_gpu(storage: Any, label: str | None) -> Buffer | None:
    start, nbytes = storage.data_ptr() if storage.device.type == "cuda" else 0, storage.nbytes()
    found = (each for at, each in list(_segments.items()) if at <= start < start + nbytes <= at + each.slab.nbytes)
    if (segment := next(found, None)) is None:
        return None
    slab, ours, earlier = segment.slab, segment.pool(), _shown.get(storage)
    if ours is None:
        raise ClosedError("the bridge in whose memory this tensor lies is closed")
    tracker, offset = ours.tracker, start - slab.pointer
    tracker.check()
    whole = earlier.buffer() if earlier else None
    if whole is not None and (cuda_address(whole), whole.nbytes) == (start, nbytes):  # or it has been resized
        return whole
    # PyTorch may use these bytes without asking, so they are outside Vulkan whenever none of its commands runs.
    track = Track("Buffer", label, tracker.record, [segment._record], Custody.SHARED, slab.storage, offset, nbytes)
    track.on_destroy(partial(_let_go, [storage]), repeatable=True)
    whole = Buffer(ours, nbytes, "u1")
    place(whole, track, slab.pointer, offset)
    if earlier:
        tracker.commit([(track, Custody.SHARED)], earlier.track.last)
    with Loan(tracker, [whole], torch.cuda.current_stream(storage.device), None):
        pass  # which makes the stream's work so far the last use
    _shown[storage] = _Shown(weakref.ref(whole), track)
    return whole


def _let_go(held: list[Any]) -> None:
    """Freeing a storage takes the lock of PyTorch's allocator, under which another thread may be waiting for ours."""
    request(held.clear)


class _HostPool(TorchDispatchMode):  # type: ignore[misc]
    """PyTorch has no pools on the CPU, so on the cpu route each new tensor is moved to a buffer."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        given = [] if op is torch.ops.aten.lift_fresh.default else tree_leaves((args, kwargs))
        old = {each.untyped_storage() for each in given if _is_plain(each)}
        return tree_map_only(torch.Tensor, partial(self._moved, old), result)

    def _moved(self, old: set[Any], tensor: Any) -> Any:
        if not _is_plain(tensor) or (source := tensor.untyped_storage()) in old or not source.nbytes():
            return tensor
        whole = self._pool.buffer(source.nbytes(), "u1", "vulkan", False, None)
        storage = torch.from_dlpack(whole).untyped_storage()
        storage.copy_(source)
        _on_host[storage] = whole
        return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _is_plain(value: object) -> bool:
    kinds = (torch.Tensor, torch.nn.Parameter)
    return type(value) in kinds and value.is_cpu and value.layout == torch.strided  # type: ignore[attr-defined]
