"""A Vulkan device: one of our own, or a renderer's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack
from uuid import UUID

from .._dtypes import ShapeLike
from .._errors import ArgumentError, DeviceLostError, UnavailableError, show
from .._lifetime import CLOSE_TIMEOUT, Record, creation
from .._targets import query_target
from .._waiting import Deadline
from ..code.cuda._module import load
from ..code.shaders._shader import load_shader
from ..work._steps import Engine
from .driver._api import Raw, from_user, to_int, vk
from .driver._core import Core, OnDevice
from .driver._creation import Creation
from .driver._features import check_required, requirements_of
from .driver._instance import instance
from .driver._physical import NV_LAUNCH, NVX_LAUNCH, DeviceInfo, Physical, choose
from .memory._buffer import Buffer
from .pipelines._cuda import ROUTE_FAILURES, CudaModule, choose_routes, cuda_routes, proven
from .pipelines._pipeline import ComputePipeline
from .queues._lane import NativeQueue
from .queues._queue import Queue
from .queues._semaphore import BinarySemaphore, TimelineSemaphore
from .queues._timeline import wait_for
from .steps._commands import CommandBuffer

if TYPE_CHECKING:
    from ..code.cuda._module import CompileOptions


class Device(OnDevice):
    """A VkDevice with its queues. It needs no CUDA context.

    Whatever shaders can use is enabled if the device offers it.

    Args:
        selector: An index into `gpu.vk.devices()`, a UUID or part of a name. The default is the most capable device.
        validate: Turn the validation layer on, and raise its messages as `gpu.ValidationError`.
        graphics: Without it, the device cannot draw, blit or use depth images, and NVIDIA's GPUs switch between it and
            CUDA a little faster.
        launch_extension: Without it, CUDA kernels cannot run in its queues.
        extensions: More extensions to enable, by their Vulkan names.
        features: More features to enable, by the names of their structs' members.

    Raises:
        UnavailableError: There is no such device, or it lacks Vulkan 1.2 or something that was asked for.

    Examples:
        with gpu.vk.Device() as device, device.buffer(4, "i4") as x:
            with device.record() as commands:
                commands.fill(x, 7)
            commands.submit().wait()
            assert x.numpy().tolist() == [7] * 4
    """

    @creation
    def __init__(
        self,
        selector: int | str | UUID | None = None,
        *,
        validate: bool = False,
        graphics: bool = True,
        launch_extension: bool = True,
        extensions: Iterable[str] = (),
        features: Iterable[str] = (),
        label: str | None = None,
    ) -> None:
        physical = choose(selector, bool(validate))
        shared = instance(bool(validate))
        wanted = Creation(
            physical,
            shared.extensions,
            launch_extension=launch_extension,
            extensions=_names(extensions, "extensions"),
            features=_names(features, "features"),
        )
        families = _choose_families(physical, graphics)
        with Record("VkDevice", label or physical.info.name) as record:
            created = wanted.create(record, families.values())
            self._launch_obstacle = created.launch_obstacle
            self._core = core = Core(
                record,
                physical,
                created.raw,
                extensions=created.extensions,
                features=created.features,
                families=families.values(),
            )
            core.messages, core.debug_utils = shared.messages, shared.debug_utils
            core.validates = bool(validate)
            self._instance = shared.raw
            made = {family: NativeQueue(self, _get_queue(core, family), family) for family in core.families}
            self._queues = {engine: made[family] for engine, family in families.items()}
            core.raise_messages()
        self._record = record

    @classmethod
    @creation
    def from_handles(
        cls,
        *,
        instance: object,
        physical_device: object,
        device: object,
        queue: object,
        family: int,
        extensions: Iterable[str],
        features: Iterable[str] | None = None,
        lock: AbstractContextManager[Any] | None = None,
        label: str | None = None,
    ) -> Self:
        """Adopt a renderer's device, given as integers, cffi or ctypes handles. Nothing of the renderer's is destroyed.

        Args:
            queue: The one queue that all our work goes to. It must be able to compute.
            family: The index of that queue's family.
            extensions: The device extensions that the renderer enabled.
            features: The features that it enabled. They default to those of `gpu.vk.requirements`.
            lock: Held around each of our calls on the queue.
        """
        physical = Physical(from_user(physical_device, "VkPhysicalDevice"))
        needed = requirements_of(physical, launches=True)
        extensions = _names(extensions, "extensions")
        features = needed.features if features is None else _names(features, "features")
        check_required(features, "the adopted device was created without")
        if family not in range(len(physical.family_flags)) or not physical.family_flags[family] & vk.QUEUE_COMPUTE_BIT:
            raise ArgumentError(f"{physical.info.name} has no queue family {family!r} that can compute")
        if lock is not None and not isinstance(lock, AbstractContextManager):
            raise ArgumentError(f"lock must work in a `with` statement, unlike {show(lock)}")
        self = cls.__new__(cls)
        self._launch_obstacle = None
        self._instance = from_user(instance, "VkInstance")
        raw, raw_queue = from_user(device, "VkDevice"), from_user(queue, "VkQueue")
        with Record("borrowed VkDevice", label or physical.info.name) as record:
            self._core = core = Core(record, physical, raw, extensions=extensions, features=features, families=[family])
            core.borrowed, core.queue_lock = True, lock
            for name in ("vkWaitSemaphores", "vkGetBufferDeviceAddress"):
                getattr(core.fn, name)  # raises if the renderer asked for a Vulkan before 1.2
            only = NativeQueue(self, raw_queue, family)
            self._queues = {engine: only for engine in Engine if engine <= only.engine}
        self._record = record
        return self

    @property
    def info(self) -> DeviceInfo:
        """The physical device's name, UUID and so on."""
        return self._core.physical.info

    @property
    def handle(self) -> int:
        """The VkDevice."""
        self._check_open()
        return to_int(self._core.raw)

    @property
    def physical_handle(self) -> int:
        """The VkPhysicalDevice."""
        return to_int(self._core.physical.raw)

    @property
    def instance_handle(self) -> int:
        """The VkInstance."""
        return to_int(self._instance)

    @property
    def extensions(self) -> frozenset[str]:
        """The extensions that are enabled."""
        return self._core.extensions

    @property
    def features(self) -> frozenset[str]:
        """The features that are enabled, by their Vulkan member names."""
        return self._core.features

    @property
    def limits(self) -> dict[str, Any]:
        """VkPhysicalDeviceLimits, by its member names."""
        values = {name: getattr(self._core.limits, name) for name in dir(self._core.limits)}
        return {name: tuple(value) if isinstance(value, vk.ffi.CData) else value for name, value in values.items()}

    @property
    def cuda_routes(self) -> tuple[str, ...]:
        """The ways in which CUDA kernels can run in this device's queues, best first: "nv", "nvx", both or neither."""
        return cuda_routes(self._core)

    @property
    def why_no_cuda_routes(self) -> str | None:
        """Why CUDA kernels cannot run in this device's queues, or None if they can."""
        if self.cuda_routes:
            return None
        return self._launch_obstacle or "no launch extension is enabled"

    @property
    def queue(self) -> Queue:
        """The queue for kernels and compute shaders: a compute-only one where there is one."""
        return self._queue_for(Engine.COMPUTE)

    @property
    def transfer_queue(self) -> Queue:
        """The queue for copies: a transfer-only one where there is one."""
        return self._queue_for(Engine.TRANSFER)

    @property
    def graphics_queue(self) -> Queue:
        """The queue that can draw."""
        return self._queue_for(Engine.GRAPHICS)

    def buffer(
        self, shape: ShapeLike, dtype: object, *, memory: Literal["device", "host"] = "device", label: str | None = None
    ) -> Buffer:
        """A buffer with undefined contents, in "device" or "host" memory."""
        return Buffer(self, shape, dtype, memory, label)

    def timeline_semaphore(
        self, initial: int = 0, *, exportable: bool = False, label: str | None = None
    ) -> TimelineSemaphore:
        """A semaphore that counts upwards."""
        return TimelineSemaphore(self, initial, exportable=exportable, label=label)

    def binary_semaphore(self, *, exportable: bool = False, label: str | None = None) -> BinarySemaphore:
        """A semaphore that is signalled and waited for in turn."""
        return BinarySemaphore(self, exportable=exportable, label=label)

    def wrap_semaphore(
        self, handle: object, *, timeline: bool = False, label: str | None = None
    ) -> BinarySemaphore | TimelineSemaphore:
        """Borrow someone else's VkSemaphore, which must outlive the work that it is given to."""
        kind = TimelineSemaphore if timeline else BinarySemaphore
        return kind(self, borrowed=from_user(handle, "VkSemaphore"), label=label)

    @creation
    def shader(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        source: str | bytes | None = None,
        constants: Mapping[Any, object] | None = None,
        entry: str = "main",
        language: str | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        label: str | None = None,
    ) -> ComputePipeline:
        """A compute shader from GLSL, HLSL, Slang or SPIR-V, as `gpu.Bridge.shader` loads one."""
        self._check_open()
        code = load_shader(
            path, source=source, entry=entry, language=language, defines=defines, include_dirs=include_dirs
        )
        return ComputePipeline(self, code, constants, label)

    def cuda_module(
        self,
        path: object = None,
        *,
        source: str | bytes | None = None,
        route: Literal["nv", "nvx"] | None = None,
        target: int | None = None,
        cache: bytes | None = None,
        allocator: object = None,
        label: str | None = None,
        **options: Unpack[CompileOptions],
    ) -> CudaModule:
        """Load CUDA C++, PTX, a cubin or a fatbin for this device's queues.

        Args:
            route: Insists on one extension.
            target: The compute capability, such as 90. The default is the device's own.
            cache: What `CudaModule.cache` gave. It is ignored when it is stale.
            allocator: A VkAllocationCallbacks.

        Raises:
            UnavailableError: The device has no launch extension enabled.
            CompileError: The code does not build or load.
        """
        self._check_open()
        *earlier, last = self._routes_for(route)
        code = load(path, source=source, **options)
        own_target, driver_version = query_target(self.info.uuid)
        target = target or self._core.physical.cuda_target or own_target
        if target is None:
            raise UnavailableError(f"CUDA cannot tell the compute capability of {self.info.name}: give target=")

        def attempt(route: str) -> CudaModule:
            return CudaModule(
                self,
                code,
                route,
                target=target,
                driver_version=driver_version,
                cache=cache,
                allocator=allocator,
                label=label,
            )

        for candidate in earlier:
            with suppress(*ROUTE_FAILURES):
                return proven(partial(attempt, candidate))
        return attempt(last)

    def record(self, *, label: str | None = None) -> CommandBuffer:
        """Start a command buffer for `queue`; use it in a `with` block."""
        return self.queue.record(label=label)

    def wait(self, timeout: float | None = None) -> None:
        """Block until everything submitted through this device's queue objects has finished."""
        lanes = [queue.lane for queue in self._queues.values() if queue.lane]
        wait_for([(lane.timeline, lane.timeline.submitted) for lane in lanes], timeout)

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Wait for submitted work and refuse new children. The VkDevice is destroyed after the last of them.

        After a `WaitTimeoutError` it is closed all the same, and nothing is freed under the GPU.
        """
        self._close_waiting(self._close_steps, timeout)

    def _details(self) -> str:
        routes = " and ".join(self.cuda_routes) or "none"
        return f"{'adopted' if self._core.borrowed else self.info.kind}, CUDA routes: {routes}"

    def _close_steps(self, deadline: Deadline) -> None:
        try:
            with suppress(DeviceLostError):
                self.wait(deadline.left)
        finally:
            with self._core.lock:
                for queue in self._queues.values():
                    if queue.lane:
                        queue.lane.close()
                super().close()
        self._core.raise_messages()

    def _routes_for(self, route: str | None) -> tuple[str, ...]:
        """The in-queue routes to try, or an error that says why there is none."""
        if self._launch_obstacle and self.info.extensions & {NV_LAUNCH, NVX_LAUNCH}:
            raise UnavailableError(f"kernels in a queue need the launch extension, and {self._launch_obstacle}")
        return choose_routes(self._core, route)

    def _queue_for(self, engine: Engine) -> Queue:
        return self._faces[queue_for(self, engine)]

    @cached_property
    def _faces(self) -> dict[NativeQueue, Queue]:
        return {native: Queue(native) for native in self._queues.values()}


def queues_of(device: Device) -> dict[Engine, NativeQueue]:
    """The queue for each kind of work that a device can run."""
    return device._queues


def queue_for(device: Device, engine: Engine) -> NativeQueue:
    """One of `queues_of`, or an error that says that there is none."""
    if engine not in device._queues:
        raise UnavailableError(f"{device._name()} has no queue that can draw or blit")
    return device._queues[engine]


def _choose_families(physical: Physical, with_graphics: bool) -> dict[Engine, int]:
    """Each engine gets the narrowest family that can run it, since those hand work to CUDA most cheaply."""
    graphics, compute, transfer = vk.QUEUE_GRAPHICS_BIT, vk.QUEUE_COMPUTE_BIT, vk.QUEUE_TRANSFER_BIT
    found = {
        Engine.TRANSFER: physical.family(transfer, lacking=~(transfer | vk.QUEUE_SPARSE_BINDING_BIT)),
        Engine.COMPUTE: physical.family(compute, lacking=graphics),
        Engine.GRAPHICS: physical.family(graphics | compute),
    }
    families: dict[Engine, int] = {}
    for engine in found:
        family = next((found[wider] for wider in found if wider >= engine and found[wider] is not None), None)
        if family is not None and (with_graphics or engine is not Engine.GRAPHICS):
            families[engine] = family
    if Engine.COMPUTE not in families:
        raise UnavailableError(f"{physical.info.name} has no queue that can compute")
    return families


def _get_queue(core: Core, family: int) -> Raw:
    out = vk.ffi.new("VkQueue *")
    core.fn.vkGetDeviceQueue(core.raw, family, 0, out)
    return out[0]


def _names(given: Iterable[str | bytes], what: str) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise ArgumentError(f"{what} is a list of names, not {show(given)}")
    names = [name.decode() if isinstance(name, bytes) else name for name in given]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{what} is a list of names, not {show(names)}")
    return names
