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
        self._allocations: WeakKeyDictionary[Buffer, cpu.Allocation] = WeakKeyDictionary()
        """Each is described when a launch is first given it."""

    def __call__(self, operands: Sequence[Operand]) -> list[cpu.Region]:
        with self._lock:
            views = [each for each in operands if isinstance(each, Buffer)]
            return [cpu.Region(self._allocation(each), cuda_address(each), each.nbytes) for each in views]

    def _allocation(self, view: Buffer) -> cpu.Allocation:
        buffer = view._base if isinstance(view._base, Buffer) else view
        if (known := self._allocations.get(buffer)) is None:
            hook = poison_of(buffer)
            poisoned = (
                cpu.Poisoned(buffer.nbytes, hook.poison.tile.tobytes(), hook.poison.telling_run) if hook else None
            )
            known = cpu.Allocation(cuda_address(buffer), buffer.nbytes, with_origin(record_of(buffer)), poisoned)
            self._allocations[buffer] = known
        return known
