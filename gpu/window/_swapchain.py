"""Presenting an image of a bridge's in a native window."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from .._errors import UnavailableError
from .._lifetime import CLOSE_TIMEOUT, Resource, creation, holding, new_lock
from ..interop.memory._image import Image
from ..interop.memory._pool import Pool
from ..interop.recording._handoff import Handoff
from ..vk.driver._api import QUEUE_FAMILY_IGNORED, Functions, Raw, check, enumerate_all, new, vk
from ..vk.driver._core import handle_for
from ..vk.driver._creation import has_queue_to_present
from ..vk.memory._image import part_of
from ..vk.queues._barriers import Command, all_memory, barrier, spread
from ..vk.queues._lane import Lane, NativeQueue
from ..vk.queues._timeline import Point, wait_for
from ..work._steps import Engine
from ._placing import Size, fit

FRAMES_IN_FLIGHT = 2

_ACQUIRE_NANOSECONDS = 100_000_000
"""A hidden window may hand out no image for as long as it stays hidden."""
_OUT_OF_DATE, _SUBOPTIMAL = -1000001004, 1000001003
_GLX = b"GLX"
_DECIDED_BY_SWAPCHAIN = 0xFFFFFFFF

_presenting = new_lock()
"""Keeps windows from using a device's presenting queue at the same time. It is taken before the device's lock."""


class _Semaphore:
    """A VkSemaphore, in the form that a lane takes."""

    def __init__(self, raw: Raw | int) -> None:
        self.raw = vk.ffi.cast("VkSemaphore", raw)


class Surface(Resource):
    """A window's VkSurfaceKHR and its swapchain, on a bridge's graphics queue. They close with that bridge.

    Making one raises `UnavailableError` or a `DriverError` if the device cannot present there.
    """

    @creation
    def __init__(self, pool: Pool, window: Mapping[str, Any], size: Size, *, vsync: bool) -> None:
        """`window` has the native handles, as rendercanvas gives them."""
        self.pool, tracker = pool, pool.tracker
        self._core = core = tracker.core
        core.require("VK_KHR_swapchain", "a window")
        if window["platform"] == "x11" and core.physical.info.driver.startswith("NVIDIA"):
            _require_glx(window["display"])
        self._lane = tracker.queues.lane(Engine.GRAPHICS)
        instance = tracker.queues.device._instance
        self._fn = fn = Functions(lambda name: vk.lib.vkGetInstanceProcAddr(instance, name))
        with (
            Lane(_queue_to_present(self._lane), "window") as self._presenter,
            core.child("VkSurfaceKHR", needs=[tracker.queues, self._presenter], group=tracker.record) as record,
        ):
            system, fields = _native(window)
            out = handle_for(record, "VkSurfaceKHR", fn.vkDestroySurfaceKHR, instance)
            create = f"vkCreate{system}SurfaceKHR"
            check(getattr(fn, create)(instance, new(f"Vk{system}SurfaceCreateInfoKHR", **fields), vk.NULL, out), create)
            self._raw = out[0]
            self._options = self._choose_options(vsync)
        self._record = record
        self._chain: _Swapchain | None = None
        self._fit(size)

    def present(self, picture: Image, size: Size) -> bool:
        """Enqueue a frame for a window of that size. It waits only for earlier frames. False if it was not shown."""
        with holding(self):
            for _ in range(2):
                if (chain := self._fit(size)) is None:
                    return False
                if self._present(chain, picture):
                    return True
                if not chain.stale:
                    break
        return False

    def close(self) -> None:
        """Wait for the frames in flight, so that the window can go next."""
        try:
            self._drop_chain()
        finally:
            super().close()

    def _choose_options(self, vsync: bool) -> dict[str, int]:
        fn, about, supported = self._fn, (self._core.physical.raw, self._raw), vk.ffi.new("VkBool32 *")
        query = fn.vkGetPhysicalDeviceSurfaceSupportKHR
        check(query(about[0], self._lane.queue.family, self._raw, supported), "vkGetPhysicalDeviceSurfaceSupportKHR")
        if not supported[0]:
            raise UnavailableError("its queue cannot present to this display")
        # Pictures are shown as they are stored, so the format must not encode them again.
        plain = vk.FORMAT_B8G8R8A8_UNORM, vk.FORMAT_R8G8B8A8_UNORM
        offered = enumerate_all(fn.vkGetPhysicalDeviceSurfaceFormatsKHR, "VkSurfaceFormatKHR", *about)
        formats = [each.format for each in offered if each.format in plain and not each.colorSpace]
        if not formats or not self._capabilities().supportedUsageFlags & vk.IMAGE_USAGE_TRANSFER_DST_BIT:
            raise UnavailableError("this display offers it no 8-bit image to blit to")
        modes = list(enumerate_all(fn.vkGetPhysicalDeviceSurfacePresentModesKHR, "VkPresentModeKHR", *about))
        unpaced = [mode for mode in (vk.PRESENT_MODE_MAILBOX_KHR, vk.PRESENT_MODE_IMMEDIATE_KHR) if mode in modes]
        mode = unpaced[0] if unpaced and not vsync else vk.PRESENT_MODE_FIFO_KHR
        return {"surface": self._raw, "imageFormat": formats[0], "presentMode": mode}

    def _capabilities(self) -> Raw:
        limits, name = new("VkSurfaceCapabilitiesKHR"), "vkGetPhysicalDeviceSurfaceCapabilitiesKHR"
        check(getattr(self._fn, name)(self._core.physical.raw, self._raw, limits), name)
        return limits

    def _fit(self, size: Size) -> _Swapchain | None:
        """A swapchain that fits the window, or None while that has no area."""
        if self._chain is None or self._chain.stale or self._chain.made_for != size:
            self._drop_chain()
            limits = self._capabilities()
            extent = limits.currentExtent.width, limits.currentExtent.height
            if extent[0] == _DECIDED_BY_SWAPCHAIN:
                extent = min(size[0], limits.maxImageExtent.width), min(size[1], limits.maxImageExtent.height)
            if all(extent):
                self._chain = _Swapchain(self, limits, extent, size)
        return self._chain

    def _drop_chain(self) -> None:
        chain, self._chain = self._chain, None
        if chain is not None and not chain.closed:
            with chain:
                wait_for([point for frame in chain.in_flight for point in frame], CLOSE_TIMEOUT)

    def _present(self, chain: _Swapchain, picture: Image) -> bool:
        core, lane, index = self._core, self._lane, vk.ffi.new("uint32_t *")
        if len(chain.in_flight) == FRAMES_IN_FLIGHT:
            wait_for(chain.in_flight[0], None)
        acquired = chain.acquired[0]
        with holding(chain), Handoff(self.pool, [picture], None) as loan:
            chain.stale = True  # if this is cut short with an image taken, the next frame makes a new swapchain
            result = core.fn.vkAcquireNextImageKHR(
                core.raw, chain.raw, _ACQUIRE_NANOSECONDS, acquired.raw, vk.NULL, index
            )
            if result not in (0, _SUBOPTIMAL):
                if result != _OUT_OF_DATE:
                    core.check(result, "vkAcquireNextImageKHR")
                    chain.stale = False
                return False
            ready = chain.ready[index[0]]
            blit = self._blit(picture, chain.images[index[0]], chain.extent)
            commands = lane.pools.to_keep([(_call, loan.acquire), *blit, (_call, loan.release)])
            waits = {acquired: 0, **{_Semaphore(raw): value for raw, value in loan.waits}}
            signals = {ready: 0, **{_Semaphore(raw): value for raw, value in loan.signals}}
            info = new(
                "VkPresentInfoKHR",
                waitSemaphoreCount=1,
                pWaitSemaphores=[ready.raw],
                swapchainCount=1,
                pSwapchains=[chain.raw],
                pImageIndices=index,
            )
            with core.lock:
                try:
                    blitted = lane.submit([commands.raw], waits, False, signals)
                    loan.submitted()
                finally:
                    chain._record.uses[lane.timeline] = lane.timeline.submitted
                    commands.give_back(lane.timeline.submitted)
            presented = self._hand_over(chain, info, blitted)
            chain.acquired.rotate(-1)
        if presented != _OUT_OF_DATE:
            core.check(presented, "vkQueuePresentKHR")
        chain.stale = bool(result or presented)
        core.raise_messages()
        return bool(presented != _OUT_OF_DATE)

    def _hand_over(self, chain: _Swapchain, info: Raw, blitted: Point) -> int:
        """Present, and give the VkResult. The driver may wait for the display, so the device's lock is not held."""
        core, presenter = self._core, self._presenter
        with _presenting:
            try:
                with core.queue_lock or nullcontext():
                    return int(core.fn.vkQueuePresentKHR(presenter.queue.raw, info))
            finally:
                # A present signals nothing, so an empty submission behind it marks when its semaphore is free.
                with core.lock:
                    try:
                        chain.in_flight.append((blitted, presenter.submit([], {})))
                    finally:
                        chain._record.uses[presenter.timeline] = presenter.timeline.submitted

    def _blit(self, picture: Image, target: Raw, extent: Size) -> list[Command]:
        """Clear a swapchain's image, and put the picture in the middle."""
        core, writable = self._core, vk.IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
        whole, first = (vk.IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1), part_of(picture).subresource()
        left, top, width, height = fit((picture.width, picture.height), extent)
        region = new(
            "VkImageBlit",
            srcSubresource=first,
            srcOffsets=[(0, 0, 0), part_of(picture).extent],
            dstSubresource=first,
            dstOffsets=[(left, top, 0), (left + width, top + height, 1)],
        )
        filter = vk.FILTER_NEAREST if width >= 2 * picture.width else vk.FILTER_LINEAR

        def change(old: int, to: int) -> Command:
            access = dict(zip(("srcAccessMask", "dstAccessMask"), all_memory(), strict=True))
            families = dict.fromkeys(("srcQueueFamilyIndex", "dstQueueFamilyIndex"), QUEUE_FAMILY_IGNORED)
            fields = {"image": target, "oldLayout": old, "newLayout": to, "subresourceRange": whole}
            return barrier(core, None, [new("VkImageMemoryBarrier", **fields, **access, **families)])

        black = new("VkClearColorValue", float32=(0, 0, 0, 1))
        source = part_of(picture).native.raw, vk.IMAGE_LAYOUT_GENERAL
        return [
            change(vk.IMAGE_LAYOUT_UNDEFINED, writable),
            spread(core.fn.vkCmdClearColorImage, target, writable, black, 1, [whole]),
            barrier(core, all_memory()),
            spread(core.fn.vkCmdBlitImage, *source, target, writable, 1, region, filter),
            change(writable, vk.IMAGE_LAYOUT_PRESENT_SRC_KHR),
        ]


class _Swapchain(Resource):
    """A VkSwapchainKHR of one `extent`, with a semaphore for each frame in flight and one for each image."""

    @creation
    def __init__(self, surface: Surface, limits: Raw, extent: Size, made_for: Size) -> None:
        core = surface._core
        self.extent, self.made_for, self.stale = extent, made_for, False
        self.in_flight: deque[tuple[Point, Point]] = deque(maxlen=FRAMES_IN_FLIGHT)
        """For each frame, the end of its blit and of its present."""
        info = new(
            "VkSwapchainCreateInfoKHR",
            minImageCount=min(limits.minImageCount + 1, limits.maxImageCount or 1 << 16),
            imageExtent=extent,
            imageArrayLayers=1,
            imageUsage=vk.IMAGE_USAGE_TRANSFER_DST_BIT,
            preTransform=limits.currentTransform,
            compositeAlpha=limits.supportedCompositeAlpha & -limits.supportedCompositeAlpha,  # opaque is the lowest bit
            clipped=True,
            **surface._options,
        )
        with core.child("VkSwapchainKHR", needs=[surface], group=surface._record.group) as record:
            out = handle_for(record, "VkSwapchainKHR", core.fn.vkDestroySwapchainKHR, core.raw)
            core.make("vkCreateSwapchainKHR", info, vk.NULL, out)
            self.raw = out[0]
            self.images = list(enumerate_all(core.fn.vkGetSwapchainImagesKHR, "VkImage", core.raw, self.raw))
            made = [
                _Semaphore(core.create(record, "Semaphore", new("VkSemaphoreCreateInfo")))
                for _ in range(FRAMES_IN_FLIGHT + len(self.images))
            ]
            self.acquired, self.ready = deque(made[:FRAMES_IN_FLIGHT]), made[FRAMES_IN_FLIGHT:]
        self._record = record


def _queue_to_present(lane: Lane) -> NativeQueue:
    """The spare queue beside that lane's. A device that has none shares the lane's own, which then needs a lock."""
    core, queue = lane.core, lane.queue
    if core.borrowed or not has_queue_to_present(core.physical, queue.family):
        with core.lock:
            core.queue_lock = core.queue_lock or new_lock()
        return queue
    core.fn.vkGetDeviceQueue(core.raw, queue.family, 1, spare := vk.ffi.new("VkQueue *"))
    return NativeQueue(queue.device, spare[0], queue.family)


def _call(cmd: Raw, function: Any) -> None:
    function(cmd)


def _require_glx(display: int) -> None:
    """NVIDIA's driver uses GLX, and asking it about a surface has crashed on an X server without that."""
    unused = ctypes.byref(ctypes.c_int())
    if not ctypes.CDLL("libX11.so.6").XQueryExtension(ctypes.c_void_p(display), _GLX, unused, unused, unused):
        raise UnavailableError("its driver needs the GLX extension, which this X server lacks")


def _native(window: Mapping[str, Any]) -> tuple[str, dict[str, object]]:
    """A window system's name in Vulkan, and the fields of its surface's create info."""
    handle, display = window["window"], vk.ffi.cast("void *", window.get("display", 0))
    match window["platform"]:
        case "x11":
            return "Xlib", {"dpy": display, "window": handle}
        case "wayland":
            return "Wayland", {"display": display, "surface": vk.ffi.cast("void *", handle)}
        case "windows":
            module = ctypes.CDLL("kernel32").GetModuleHandleW
            module.restype = ctypes.c_void_p
            return "Win32", {"hinstance": vk.ffi.cast("void *", module(None)), "hwnd": vk.ffi.cast("void *", handle)}
    raise UnavailableError(f"this library cannot present on the {window['platform']} window system")
