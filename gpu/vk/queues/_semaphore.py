"""Timeline and binary semaphores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

from ..._dtypes import whole_number
from ..._errors import ArgumentError, show
from ..._lifetime import Record, creation, holding, name_of
from ..driver._api import Raw, chain, new, vk
from ..driver._core import Child, Core
from ..driver._external import export_handle, import_semaphore, opaque_type, require_sharing
from ._timeline import Point, Timeline, awaited, wait_for

if TYPE_CHECKING:
    from .._device import Device

_MAX_STEP = (1 << 31) - 1
"""The least that `maxTimelineSemaphoreValueDifference` may be."""


class Semaphore(Child, ABC):
    """The base of `TimelineSemaphore` and `BinarySemaphore`."""

    _outside: bool
    """Set once other code can signal it, so that we no longer know its state."""

    def __init__(
        self,
        device: Device,
        initial: int | None,
        *,
        exportable: bool = False,
        imported: int | None = None,
        borrowed: Raw | None = None,
        label: str | None = None,
        group: Record | None = None,
    ) -> None:
        core: Core = device._core
        self._core = core
        self._exportable = exportable
        self._outside = imported is not None or borrowed is not None
        if exportable or imported is not None:
            require_sharing(core, "Semaphore")
        with core.child("borrowed VkSemaphore" if borrowed else "VkSemaphore", label, group=group) as record:
            self._raw = borrowed or core.create(record, "Semaphore", _create_info(initial, exportable))
            if imported is not None:
                import_semaphore(core, self._raw, imported)
            if not borrowed:
                core.name_object(self._raw, vk.OBJECT_TYPE_SEMAPHORE, label)
        self._record = record

    @property
    def handle(self) -> int:
        """The VkSemaphore. Once it is taken, waits for values that this library has not submitted are allowed."""
        self._outside = True
        return super().handle

    def export_handle(self) -> int:
        """A new descriptor (on Windows, NT handle) for this semaphore. The caller owns it."""
        with holding(self):
            if not self._exportable:
                raise ArgumentError(f"{self._name()} was not made with exportable=True")
            self._outside = True
            return export_handle(self._core, "Semaphore", self._raw, self._record)

    @abstractmethod
    def _check_wait(self, value: object) -> int:
        """Return the value to submit, or raise if the wait could never end."""

    @abstractmethod
    def _check_signal(self, value: object) -> int:
        """Return the value to submit, or raise if the signal would be invalid."""

    @abstractmethod
    def _note(self, value: int, *, signalled: bool) -> None:
        """Take note of a submitted wait or signal."""


class TimelineSemaphore(Semaphore):
    """A counter that work and the host raise and wait for. Made by `Device.timeline_semaphore`.

    Examples:
        with bridge.device.timeline_semaphore() as counter:
            counter.signal(3)
            assert counter.value == 3
    """

    @creation
    def __init__(self, device: Device, initial: int = 0, **options: Any) -> None:
        super().__init__(device, whole_number(initial, "a timeline's value"), **options)
        self._timeline = Timeline(self._core, self._record, self._raw, initial)
        self._timeline.polled = self._exportable or self._outside

    @property
    def value(self) -> int:
        """The current value."""
        with holding(self):
            value = self._timeline.poll()
        self._core.check_not_lost()
        return value

    def wait(self, value: int, timeout: float | None = None) -> None:
        """Block until the counter reaches `value`. Another thread may signal it later."""
        with holding(self):
            wait_for([(self._timeline, whole_number(value, "a timeline's value"))], timeout)

    def signal(self, value: int) -> None:
        """Raise the counter from the host. No signal by submitted work may be pending."""
        with self._core.lock, holding(self):
            value = self._check_signal(value)
            if self._timeline.poll() < self._timeline.submitted:
                raise ArgumentError(f"{self._name()} has a pending signal of {self._timeline.submitted}: wait for it")
            self._timeline.signal(value)

    def _details(self) -> str:
        return f"last seen at {self._timeline.reached}" if self._record.alive else ""

    def _check_wait(self, value: object) -> int:
        number, known = whole_number(value, "a timeline's value"), self._highest()
        if number > known and not self._outside:
            raise ArgumentError(
                f"nobody has submitted a signal of {number} on {self._name()} (the highest is {known}), so waiting for "
                "it could hang the GPU: submit the signal first"
            )
        return self._within_reach(number, known)

    def _check_signal(self, value: object) -> int:
        number, known = whole_number(value, "a timeline's value"), self._highest()
        if number <= known:
            raise ArgumentError(f"{self._name()} is at or bound for {known}, so it cannot be signalled to {number}")
        return self._within_reach(number, known)

    def _note(self, value: int, *, signalled: bool) -> None:
        if signalled:
            self._timeline.submitted = value
        else:
            awaited[self._timeline] = max(value, awaited.get(self._timeline, 0))

    def _highest(self) -> int:
        return max(self._timeline.submitted, self._timeline.poll())

    def _within_reach(self, number: int, known: int) -> int:
        if number - known > _MAX_STEP:
            raise ArgumentError(f"{number} is more than {_MAX_STEP} above {self._name()}, which is at {known}")
        return number


class BinarySemaphore(Semaphore):
    """One signal, then one wait, in turn: what swapchains use. Made by `Device.binary_semaphore`."""

    @creation
    def __init__(self, device: Device, **options: Any) -> None:
        super().__init__(device, None, **options)
        self._signalled = False

    def _details(self) -> str:
        return "shared" if self._outside else "signalled" if self._signalled else "unsignalled"

    def _check_wait(self, value: object) -> int:
        return self._check(value, self._signalled, "has no submitted signal to wait for")

    def _check_signal(self, value: object) -> int:
        return self._check(value, not self._signalled, "is signalled already, and must be waited for first")

    def _note(self, value: int, *, signalled: bool) -> None:
        self._signalled = signalled

    def _check(self, value: object, allowed: bool, complaint: str) -> int:
        if value is not None:
            raise ArgumentError(f"{self._name()} is binary, so it takes no value")
        if not allowed and not self._outside:
            raise ArgumentError(f"{self._name()} {complaint}")
        return 0


SemaphoreUse: TypeAlias = Semaphore | tuple[Semaphore, int | None]


class _Handle(NamedTuple):
    raw: Raw


class SemaphoreUses:
    """The user's semaphores that one submission waits for and signals."""

    def __init__(self, core: Core, waits: Sequence[SemaphoreUse], signals: Sequence[SemaphoreUse]) -> None:
        self._waits, self._signals = _unpack(core, waits), _unpack(core, signals)
        self.semaphores = [*self._waits, *self._signals]

    def check(self) -> list[dict[_Handle, int]]:
        """The waits and the signals, as `Lane.submit` takes them. Raises for one that is invalid or would hang."""
        self._waits = {each: each._check_wait(value) for each, value in self._waits.items()}
        self._signals = {each: each._check_signal(value) for each, value in self._signals.items()}
        return [{_Handle(each._raw): value for each, value in uses.items()} for uses in (self._waits, self._signals)]

    def note(self, point: Point) -> None:
        """Note that the submission has been made, and ends at `point`. May be repeated."""
        for signalled, uses in ((False, self._waits), (True, self._signals)):
            for semaphore, value in uses.items():
                semaphore._note(value, signalled=signalled)
                semaphore._record.uses[point[0]] = point[1]


def _unpack(core: Core, uses: Sequence[SemaphoreUse]) -> dict[Semaphore, Any]:
    unpacked: dict[Semaphore, Any] = {}
    for use in uses if isinstance(uses, Iterable) else [uses]:
        semaphore, value = use if isinstance(use, tuple) and len(use) == 2 else (use, None)
        if not isinstance(semaphore, Semaphore):
            raise ArgumentError(f"expected a binary semaphore or (timeline semaphore, value), not {show(use)}")
        if semaphore._core is not core:
            raise ArgumentError(f"{name_of(semaphore)} belongs to another device")
        if semaphore in unpacked:
            raise ArgumentError(f"{name_of(semaphore)} is named twice")
        unpacked[semaphore] = value
    return unpacked


def is_outside_timeline(semaphore: object) -> TypeGuard[TimelineSemaphore]:
    """Whether it is a timeline that other code may signal."""
    return isinstance(semaphore, TimelineSemaphore) and semaphore._outside


def timeline_of(semaphore: TimelineSemaphore) -> Timeline:
    """The state behind a semaphore."""
    return semaphore._timeline


def own_timeline(device: Device, owner: Record, label: str, *, twin: bool) -> Timeline:
    """A timeline for a Vulkan queue to signal, which lives as long as `owner`."""

    def make(exportable: bool) -> Timeline:
        with TimelineSemaphore(device, exportable=exportable, label=label) as semaphore:
            owner.need(semaphore)
            return semaphore._timeline

    timeline = make(False)
    timeline.twin = make(True) if twin else None
    if not timeline.core.borrowed:
        timeline.record.at_exit = timeline.drain
    return timeline


def _create_info(initial: int | None, exportable: bool) -> Raw:
    timeline = new("VkSemaphoreTypeCreateInfo", semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE, initialValue=initial)
    return chain(
        new("VkSemaphoreCreateInfo"),
        None if initial is None else timeline,
        new("VkExportSemaphoreCreateInfo", handleTypes=opaque_type()) if exportable else None,
    )
