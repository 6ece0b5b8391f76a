"""What the cpu route's sanitizer is told of a checked bridge's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from .. import cpu
from .._array import Operand
from .._lifetime import new_lock, record_of
from ..interop.memory._buffer import Buffer
from ..interop.memory._shared import cuda_address
from ._guards import with_origin
from ._unwritten import poison_of


class Sanitizer:
    """The `HostSide.sanitizer` hook. It keeps no buffer alive."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._allocations: WeakKeyDictionary[Buffer, cpu.Allocation | None] = WeakKeyDictionary()
        """Each is described when a launch first might reach it."""

    def note(self, buffer: Buffer) -> None:
        """Count a new buffer among those that a stored address may lead to."""
        with self._lock:
            self._allocations[buffer] = None

    def __call__(self, operands: Sequence[Operand]) -> cpu.Watched:
        with self._lock:
            views = [each for each in operands if isinstance(each, Buffer)]
            given = [cpu.Region(self._allocation(each), cuda_address(each), each.nbytes) for each in views]
            return cpu.Watched(given, [self._allocation(each) for each in list(self._allocations) if not each.closed])

    def _allocation(self, view: Buffer) -> cpu.Allocation:
        buffer = view._base if isinstance(view._base, Buffer) else view
        hook, known = poison_of(buffer), self._allocations.get(buffer)
        if known is None or (hook and not known.poisoned):  # another thread's `empty` may have been under way
            poisoned = (
                cpu.Poisoned(buffer.nbytes, hook.poison.tile.tobytes(), hook.poison.telling_run) if hook else None
            )
            known = cpu.Allocation(cuda_address(buffer), buffer.nbytes, with_origin(record_of(buffer)), poisoned)
            self._allocations[buffer] = known
        return known
