"""CUDA kernels inside Vulkan command buffers: VK_NV_cuda_kernel_launch, or its predecessor VK_NVX_binary_import."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..._errors import ArgumentError, CompileError, DriverError, UnavailableError, UnsupportedError, VulkanError, show
from ..._lifetime import creation, holding, make_room
from ..driver._api import Raw, from_user, new, vk
from ..driver._core import Child, Core
from ..driver._features import LAUNCH_FEATURE
from ..driver._physical import NV_LAUNCH, NVX_LAUNCH

if TYPE_CHECKING:
    from ...code.cuda._module import ModuleCode
    from ...code.cuda.kernels._kernel import Kernel
    from .._device import Device

ROUTE_FAILURES = (CompileError, DriverError, UnavailableError)
"""What making a module or a function may raise on one route and not on the next."""

_INITIALIZATION_FAILED = -3
_RESERVED_SHARED = 1024
"""Bytes of shared memory that the driver adds to every block. Going over the limit with them loses the device."""
_GEOMETRY = struct.Struct("7I")
_AS_WRITTEN = {"vprintf": "printf", "__assertfail": "assert"}


class _Names(NamedTuple):
    """The two extensions have the same structs and calls under different names."""

    extension: str
    module: str
    function: str
    launch_info: str
    launch: str

    @property
    def module_info(self) -> str:
        return "Vk" + self.module.replace("Module", "ModuleCreateInfo")

    @property
    def function_info(self) -> str:
        return "Vk" + self.function.replace("Function", "FunctionCreateInfo")


_NAMES = {
    "nv": _Names(NV_LAUNCH, "CudaModuleNV", "CudaFunctionNV", "VkCudaLaunchInfoNV", "vkCmdCudaLaunchKernelNV"),
    "nvx": _Names(NVX_LAUNCH, "CuModuleNVX", "CuFunctionNVX", "VkCuLaunchInfoNVX", "vkCmdCuLaunchKernelNVX"),
}


def cuda_routes(core: Core) -> tuple[str, ...]:
    """The in-queue routes that are enabled, best first."""
    usable = {"nv": LAUNCH_FEATURE in core.features, "nvx": True}
    return tuple(route for route, names in _NAMES.items() if names.extension in core.extensions and usable[route])


def queue_obstacle(core: Core, route: str, kernel: Kernel, geometry: tuple[int, ...] | None = None) -> str | None:
    """Why a Vulkan queue cannot run a kernel, or this launch of it, on a route. None if it can."""
    if obstacle := kernel.stream_only or _outside_module(route, kernel):
        return obstacle
    shared = kernel.static_shared + (geometry[6] if geometry else 0)
    room = core.limits.maxComputeSharedMemorySize - _RESERVED_SHARED
    if shared > room:
        return f"it needs {shared:,} bytes of shared memory, and a Vulkan queue allows {room:,}"
    most = tuple(core.limits.maxComputeWorkGroupCount)
    if geometry and any(size > limit for size, limit in zip(geometry, most, strict=False)):
        return f"its grid {geometry[:3]} is above a Vulkan queue's {most}"
    return None


def _outside_module(route: str, kernel: Kernel) -> str | None:
    if route == "nv" and kernel._entry.calls:
        calls = ", ".join(sorted(_AS_WRITTEN.get(call, call) for call in kernel._entry.calls))
        return f"it calls {calls}, and {NV_LAUNCH} allows no call outside the module"
    return None


class CudaModule(Child):
    """Owns a VkCudaModuleNV, or a VkCuModuleNVX where only that exists. Made by `Device.cuda_module`."""

    @creation
    def __init__(
        self,
        device: Device,
        code: ModuleCode,
        route: str,
        *,
        target: int,
        driver_version: int | None,
        cache: bytes | None = None,
        prefer_ptx: bool = False,
        allocator: object = None,
        label: str | None = None,
    ) -> None:
        self._device = device
        self._core = core = device._core
        self._route = route
        self._target, self._driver_version = target, driver_version
        self._allocator = _Allocator(allocator)
        names = _NAMES[route]
        self._from_cache = False
        make_room()
        with core.child(f"Vk{names.module}", label or code.name) as record:
            record.on_destroy(self._allocator.keep)

            def load(data: bytes) -> Raw | None:
                info = new(names.module_info, dataSize=len(data), pData=vk.ffi.from_buffer(data))
                try:
                    return core.create(record, names.module, info, self._allocator.raw)
                except VulkanError as error:
                    if error.code != _INITIALIZATION_FAILED:
                        raise
                    return None

            want: Literal["ptx", "cubin"] = "ptx" if prefer_ptx or route == "nv" else "cubin"
            self._binary = code.build(target, want=want, driver_version=driver_version)
            if route == "nv" and self._binary.format != "ptx":
                raise CompileError(
                    f"{NV_LAUNCH} takes only PTX that the driver reads, and {code.name} gave a {self._binary.format}: "
                    "load its source or PTX, or use another route",
                    code.name,
                )
            raw = None
            if cache is not None and route == "nv" and (payload := _open_cache(cache, self._binary.data)):
                raw = load(payload)
                self._from_cache = raw is not None
            raw = raw or load(self._binary.data)
            if raw is None and route == "nvx" and code.kind == "source" and self._binary.format == "ptx":
                self._binary = code.build(target, driver_version=driver_version)
                raw = load(self._binary.data)
            if raw is None:
                raise self._binary.refusal(driver_version)
        self._raw = raw
        self._record = record

    @property
    def route(self) -> str:
        """Which extension made it: "nv" or "nvx"."""
        return self._route

    @property
    def from_cache(self) -> bool:
        """Whether the driver accepted the `cache=` that this was loaded with."""
        return self._from_cache

    def function(self, name: str | None = None, *, allocator: object = None) -> CudaFunction:
        """A kernel by name, or the only one. It keeps this module alive, and uses its allocator unless given one."""
        self._check_open()
        return CudaFunction(self, self._binary.kernel(name), allocator)

    def cache(self) -> bytes:
        """The driver's compiled form, for `Device.cuda_module(..., cache=)`. NVX has none, and raises."""
        with holding(self):
            if self._route != "nv":
                raise UnavailableError(f"{self._name()} was made through {NVX_LAUNCH}, which has no module cache")
            size = vk.ffi.new("size_t *")
            while True:
                self._core.call("vkGetCudaModuleCacheNV", self._raw, size, vk.NULL, subject=self._record)
                data = vk.ffi.new("char[]", size[0])
                if self._core.call("vkGetCudaModuleCacheNV", self._raw, size, data, subject=self._record) == 0:
                    payload = bytes(vk.ffi.buffer(data, size[0]))
                    return _seal(self._binary.data, payload) + payload

    def _details(self) -> str:
        return f"with {list(self._binary.kernel_names)}, route {self._route}"


class CudaFunction(Child):
    """Owns a VkCudaFunctionNV or VkCuFunctionNVX, and keeps its module alive. Made by `CudaModule.function`."""

    @creation
    def __init__(self, module: CudaModule, kernel: Kernel, allocator: object = None) -> None:
        self._device = module._device
        self._core = core = module._core
        self._kernel, self._route = kernel, module._route
        if obstacle := _outside_module(module._route, kernel):
            raise UnsupportedError(f"kernel {kernel.name!r} cannot run on the nv route: {obstacle}")
        names = _NAMES[module._route]
        callbacks = module._allocator if allocator is None else _Allocator(allocator)
        with core.child(f"Vk{names.function}", kernel.name, needs=[module]) as record:
            record.on_destroy(callbacks.keep)
            info = new(names.function_info, module=module._raw, pName=kernel.symbol)
            self._raw = core.create(record, names.function, info, callbacks.raw)
            self._launch = getattr(core.fn, names.launch)
        self._record = record
        self._launches = _Launches(names.launch_info, self._raw, kernel)

    def _details(self) -> str:
        return f"{self._kernel.signature}, route {self._route}"

    def _record_launch(self, geometry: tuple[int, ...], cmd: Raw, arguments: bytes) -> None:
        """The driver copies the arguments while recording, so one block serves all of a thread's launches."""
        launch = self._launches.own
        launch.block[:] = arguments
        if geometry is not launch.geometry:
            launch.geometry = None
            _GEOMETRY.pack_into(launch.dimensions, 0, *geometry)
            launch.geometry = geometry
        self._launch(cmd, launch.info)


@creation
def proven(make: Callable[[], CudaModule]) -> CudaModule:
    """A new module, once each of its kernels has been made too. One that its route can never run does not count."""
    module = make()
    for name in module._binary.kernel_names:
        if not module._binary.kernel(name).stream_only:
            try:
                module.function(name).close()
            except UnsupportedError as error:
                raise CompileError(str(error)) from None
    return module


class _LaunchInfo:
    """A launch's struct, with views of its arguments and its dimensions."""

    def __init__(self, kind: str, function: Raw, kernel: Kernel) -> None:
        self.block = memoryview(bytearray(kernel.size))
        start = vk.ffi.from_buffer(self.block)
        pointers = [start + parameter.offset for parameter in kernel.parameters]
        self.info = new(kind, function=function, paramCount=len(pointers), pParams=pointers)
        self.dimensions = vk.ffi.buffer(vk.ffi.addressof(self.info[0], "gridDimX"), _GEOMETRY.size)
        self.geometry: tuple[int, ...] | None = None


class _Launches(threading.local):
    def __init__(self, kind: str, function: Raw, kernel: Kernel) -> None:
        self.own = _LaunchInfo(kind, function, kernel)


def choose_routes(core: Core, route: str | None) -> tuple[str, ...]:
    """The routes to try for a module, or an error that says what is missing."""
    if route is not None and route not in _NAMES:
        raise ArgumentError(f"route must be 'nv', 'nvx' or None, not {show(route)}")
    if routes := tuple(each for each in cuda_routes(core) if route in (None, each)):
        return routes
    wanted = " or ".join(names.extension for each, names in _NAMES.items() if route in (None, each))
    state = "is not enabled on" if core.borrowed else "is not offered by"
    raise UnavailableError(f"{wanted} {state} {core.physical.info.name}")


class _Allocator:
    """A private copy of the user's VkAllocationCallbacks, and the original, which keeps their functions alive."""

    def __init__(self, given: object) -> None:
        self._given = given
        self.raw = None
        if given is not None:
            self.raw = vk.ffi.new("VkAllocationCallbacks *", from_user(given, "VkAllocationCallbacks *")[0])
            if not (self.raw.pfnAllocation and self.raw.pfnReallocation and self.raw.pfnFree):
                raise ArgumentError("the allocator must set pfnAllocation, pfnReallocation and pfnFree")

    def keep(self) -> None:
        """Does nothing: a record holds this method to keep the callbacks until its handle is destroyed."""


def _seal(module: bytes, payload: bytes) -> bytes:
    """A cache's header: a version, and a digest that ties the driver's bytes to the code they came from."""
    import hashlib

    return b"vkcuda nv 1\n" + hashlib.sha256(hashlib.sha256(module).digest() + payload).digest()


def _open_cache(cache: bytes, module: bytes) -> bytes | None:
    if not isinstance(cache, bytes | bytearray | memoryview):
        raise ArgumentError(f"cache must be the bytes that CudaModule.cache() gave, not a {type(cache).__name__}")
    split = len(_seal(b"", b""))
    header, payload = bytes(cache[:split]), bytes(cache[split:])
    return payload if header == _seal(module, payload) else None
