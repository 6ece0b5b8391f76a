"""CUDA's view of a bridge: imported memory and timelines, and a timeline of its own for each stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from .._errors import ContextLostError, VulkanError
from .._handles import exported, native_kind
from .._lifetime import Record, Resource, lock
from ..vk._external import export_handle
from ..vk._memory import Memory
from ..vk._semaphore import TimelineSemaphore
from ..vk._timeline import Timeline

if TYPE_CHECKING:
    from ..cuda import Context, ExternalMemory, ExternalSemaphore, Function
    from ..cuda._native import Native
    from ..vk import Device

K = TypeVar("K")
V = TypeVar("V")

_MAX_STREAM_TIMELINES = 32


class CudaSide(Resource):
    """Callers hold the bridge's lock, except for `import_memory`."""

    def __init__(self, device: Device, context: Context, queues: Sequence[Timeline]) -> None:
        self._queues = queues
        self.context = context
        self._device = device
        self.stream_id = context._stream_id
        self.semaphores: dict[Timeline, ExternalSemaphore] = _MadeOnDemand(self.share)
        """CUDA's import of each timeline."""
        self.timelines: dict[int, Timeline] = _MadeOnDemand(self._timeline_for)
        """The timeline of each stream, by id since handles are reused. Two streams on one could signal out of order."""
        self.functions: dict[object, Function] = {}
        """The library's own kernels, once built."""
        with Record("CUDA side of a bridge", needs=[context]) as record, context.stream(label="bridge") as stream:
            record.need(stream)
            self.stream = stream.handle
            """Where recorded launches on the stream route go."""
        self._record = record

    def import_memory(self, memory: Memory, handle: int | None = None) -> ExternalMemory:
        """Show Vulkan memory to CUDA, through `handle` or a new export. The import keeps the memory alive."""
        if handle is None:
            with exported(memory.export(), native_kind()) as handle:
                return self.import_memory(memory, handle)
        imported = self.context.import_memory(
            handle, memory.size, dedicated=memory.dedicated, label=memory.record.label
        )
        imported._record.need(memory.record)
        return imported

    def share(self, timeline: Timeline) -> ExternalSemaphore:
        """Import a timeline, or its twin, into `semaphores`."""
        source = timeline.twin or timeline
        with exported(export_handle(source.core, "Semaphore", source._raw), native_kind()) as handle:
            imported = self.context.import_semaphore(handle, label=source.record.label)
        imported._record.need(source.record)
        self._record.own(imported)
        self.semaphores[timeline] = imported
        return imported

    def abandon_if_lost(self) -> None:
        """Signal what a lost context never will, so that Vulkan's queues can drain."""
        try:
            _check_healthy(self.context._native, self.stream)
        except ContextLostError:
            for timeline in self.timelines.values():
                if not timeline._has_reached(timeline.submitted):
                    with suppress(VulkanError):  # the device may be lost too, or the signal have come after all
                        timeline.signal(timeline.submitted)

    def watcher(self) -> Callable[[], None]:
        """A check for long host waits, which a lost context would otherwise leave waiting for ever."""
        return partial(_check_healthy, self.context._native, self.stream, self._record)

    def _timeline_for(self, identity: int) -> Timeline:
        """Past a few dozen, take over one with nothing pending, so that short-lived streams pile up no semaphores."""
        if len(self.timelines) >= _MAX_STREAM_TIMELINES:
            for other, timeline in self.timelines.items():
                if timeline._has_reached(timeline.taken):
                    return self.timelines.pop(other)
        with TimelineSemaphore(self._device, exportable=True, label="CUDA stream") as semaphore:
            self.share(semaphore._timeline)
        semaphore._timeline.watch, semaphore._timeline.upstream = self.watcher(), self._queues
        return semaphore._timeline


class _MadeOnDemand(dict[K, V]):
    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        value = self[key] = self._make(key)
        return value


def _check_healthy(native: Native, stream: int, owner: Record | None = None) -> None:
    with lock:  # which keeps the stream from being destroyed meanwhile
        if owner is None or owner.owned:
            with native.bound():
                native.stream_done(stream)  # a query reports a sticky error, which the context's id does not
