"""The part of a device that its children share: the handle, the entry points and the way to call them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from ..._errors import ClosedError, DeviceLostError, UnavailableError, ValidationError
from ..._lifetime import Record, Resource, check_usable, new_lock
from ._api import DEVICE_LOST, QUEUE_FAMILY_IGNORED, Functions, Raw, check, new, to_int, vk
from ._physical import Physical

if TYPE_CHECKING:
    from .._device import Device


class Log(Protocol):
    """Host memory through which work on the device reports."""

    def flush(self) -> None:
        """Act on what has arrived. Any thread may call this, with no lock held."""


class Core:
    """A VkDevice and its state. Children refer to this and not to `Device`, so that a dropped one can be collected."""

    def __init__(
        self,
        record: Record,
        physical: Physical,
        raw: Raw,
        *,
        extensions: Iterable[str],
        features: Iterable[str],
        families: Iterable[int],
    ) -> None:
        self.record = record
        self.physical = physical
        self.limits = physical.limits
        self.raw = raw
        self.fn = Functions(lambda name: vk.lib.vkGetDeviceProcAddr(raw, name))
        self.extensions = frozenset(extensions)
        self.features = frozenset(features)
        self.families = sorted(set(families))
        self.lock = new_lock()
        """Covers queues and timeline values. It is also the ordering lock of every bridge on this device."""
        self.queue_lock: AbstractContextManager[Any] | None = None
        self.allocations: set[Record] = set()
        self.messages: deque[str] = deque()
        self.excused: set[tuple[str, str]] = set()
        self.validates = False
        self.logs: set[Log] = set()
        self.nt_handles: dict[tuple[str, int], int] = {}
        """The handle of each exported memory and semaphore. Windows allows only one export, so it is kept."""
        self.debug_utils = False
        self.borrowed = False
        self.without_handoffs = False
        """Whether a renderer uses our results without a handoff, so that our commands must end with a barrier."""
        self.lost = False

    @cached_property
    def own_family(self) -> int:
        """Our queue family in an ownership transfer. With several, resources are concurrent, so none is named."""
        return self.families[0] if len(self.families) == 1 else QUEUE_FAMILY_IGNORED

    @cached_property
    def sharing(self) -> dict[str, Any]:
        """The sharing fields of a buffer's or image's create info."""
        if len(self.families) == 1:
            return {}
        return {
            "sharingMode": vk.SHARING_MODE_CONCURRENT,
            "queueFamilyIndexCount": len(self.families),
            "pQueueFamilyIndices": self.families,
        }

    def child(
        self, kind: str, label: str | None = None, *, needs: Iterable[Record | Resource] = (), **options: Any
    ) -> Record:
        """Start the record of a new child, unless the device is closed or lost."""
        if not self.record.owned:
            check_usable()
            raise ClosedError(f"Device {self.record.label!r} is closed, so it makes no new {kind}")
        self.check_not_lost()
        return Record(kind, label, needs=(self.record, *needs), **options)

    def create(self, record: Record, noun: str, info: Raw, allocator: Raw | None = None) -> Raw:
        """Call vkCreate<noun>, and have `record` call vkDestroy<noun>."""
        allocator = allocator or vk.NULL
        out = handle_for(record, f"Vk{noun}", getattr(self.fn, f"vkDestroy{noun}"), self.raw, allocator)
        self.make(f"vkCreate{noun}", info, allocator, out, subject=record)
        self.raise_messages()
        return out[0]

    def make(self, name: str, *arguments: Raw, subject: object = None) -> None:
        """As `call`, for a function that creates a handle. Its last argument comes from `handle_for`."""
        result: int = getattr(self.fn, name)(self.raw, *arguments)
        if result < 0:
            arguments[-1][0] = vk.NULL  # a failed call may leave anything there
            self.check(result, name, subject)

    def call(self, name: str, *arguments: object, subject: object = None) -> int:
        """Call a function whose first argument is the device, and check its result."""
        result: int = getattr(self.fn, name)(self.raw, *arguments)
        self.check(result, name, subject)
        return result

    def check(self, result: int, call: str, subject: object = None) -> None:
        """Raise for a failed call, and remember a lost device."""
        self.lost |= result == DEVICE_LOST
        check(result, call, subject)

    def check_not_lost(self) -> None:
        """Raise if an earlier call found the device lost."""
        if self.lost:
            raise DeviceLostError(f"Device {self.record.label!r} is lost: close it and open another", "", DEVICE_LOST)

    def require(self, name: str, purpose: str) -> None:
        """Raise unless an extension or feature is enabled."""
        if name not in self.extensions and name not in self.features:
            cause = "was not enabled on the adopted device" if self.borrowed else "this device does not offer"
            raise UnavailableError(f"{purpose} needs {name}, which {cause} ({self.physical.info.name})")

    def raise_messages(self) -> None:
        """Raise what the validation layer has reported since the last time."""
        if self.messages:
            messages = dict.fromkeys(self.messages)
            self.messages.clear()
            excused = list(self.excused)
            if real := [m for m in messages if not any(name in m and handle in m for name, handle in excused)]:
                raise ValidationError("\n".join(real))

    def print_logs(self) -> None:
        """Print what shaders have printed, and raise for loops that lavapipe cut short. The caller holds no lock."""
        for log in list(self.logs):
            log.flush()

    def excuse(self, record: Record, message_id: str, handle: Raw) -> None:
        """Ignore one kind of message about one object, where the layer is known to be wrong."""
        entry = message_id, hex(to_int(handle))
        self.excused.add(entry)
        record.on_destroy(lambda: self.excused.discard(entry), repeatable=True)

    def name_object(self, handle: Raw, object_type: int, label: str | None) -> None:
        """Show a label in validation messages and debuggers."""
        if label and self.debug_utils:
            info = new(
                "VkDebugUtilsObjectNameInfoEXT",
                objectType=object_type,
                objectHandle=to_int(handle),
                pObjectName=str(label),
            )
            self.call("vkSetDebugUtilsObjectNameEXT", info)


def handle_for(record: Record, kind: str, destroy: Raw, device: Raw = None, allocator: Raw = None) -> Raw:
    """Room for a new handle, which `record` destroys from the moment that the driver puts one there.

    `destroy` takes the device, unless that is what it destroys, then the handle and the allocator.
    """
    out, null = vk.ffi.new(f"{kind} *"), vk.NULL
    first, allocator = () if device is None else (device,), allocator or null

    def destroy_once() -> None:
        if handle := out[0]:
            arguments = (*first, handle, allocator)
            out[0] = null
            destroy(*arguments)

    record.on_destroy(destroy_once, repeatable=True)
    return out


class OnDevice(Resource):
    """A device, or something that belongs to one."""

    _core: Core


def core_of(resource: OnDevice) -> Core:
    """The `Core` of a device, or of the device that a resource belongs to."""
    return resource._core


class Child(OnDevice):
    """The wrapper of one handle on a device."""

    _device: Device
    _raw: Raw

    @property
    def handle(self) -> int:
        """The Vulkan handle, valid until this is closed."""
        self._check_open()
        return to_int(self._raw)

    @property
    def device(self) -> Device:
        """The device that this belongs to."""
        return self._device
