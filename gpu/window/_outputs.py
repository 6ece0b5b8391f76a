"""The two ways for a frame to reach a canvas: through a swapchain, or as a bitmap."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from rendercanvas.contexts import BaseContext

from .._advice import to_install
from .._callers import warn
from .._errors import DriverError, UnavailableError
from .._lifetime import CLOSE_TIMEOUT, creation
from .._waiting import Deadline
from ..interop._closing import close_everything
from ..interop._routes import Routes
from ..interop.memory._image import Image
from ..interop.memory._pool import Pool
from ..interop.memory._shared import pool_of
from ..interop.order._far_side import NoSide
from ..interop.order._queues import Queues
from ..interop.order._tracker import Tracker
from ..vk import Device, devices
from ._frames import Frame, Holder, size_of
from ._placing import Size
from ._swapchain import Surface

FRAME_SECONDS = 1 / 30
"""The pace where no display sets one."""


class Output:
    """What both ways share. `frame` is the latest, which is kept for when the canvas must be drawn again."""

    def __init__(self, *, vsync: bool) -> None:
        self.frame: Frame | None = None
        self.reads_back = False
        self._vsync = vsync
        self._due = 0.0

    def _take_turn(self) -> bool:
        """With vsync, wait for the next frame's turn. Without, say whether it has come."""
        early = self._due - time.monotonic()
        if early > 0 and not self._vsync:
            return False
        time.sleep(max(early, 0))
        self._due = time.monotonic() + FRAME_SECONDS
        return True


class _Native(BaseContext):  # type: ignore[misc]
    """How rendercanvas hands over a window's handles, and asks for a frame while the user resizes it."""

    present_methods = ("screen",)
    screen: Screen

    def _rc_present(self, *, force_sync: bool = False) -> dict[str, str]:
        self.screen.redraw()
        return {"method": "screen"}


class Screen(Output):
    """A native window. The device that has the frame presents it if it can, and otherwise any other does."""

    is_native = True

    def __init__(self, canvas: Any, preferred: Pool | None, *, vsync: bool, validate: bool) -> None:
        """Raises TypeError if the canvas is no native window."""
        super().__init__(vsync=vsync)
        self._context = canvas.get_context(_Native)
        self._context.screen = self
        self._preferred, self._validate = preferred, validate
        self._surface: Surface | None = None
        self._unable: WeakSet[Pool] = WeakSet()
        self._why = ""
        self._own: Pool | None = None
        self._upload = Holder()
        self._parts = ExitStack()

    def show(self, canvas: Any, frame: Frame) -> None:
        """Present a frame, unless the window is minimized."""
        self.frame = frame
        if not (canvas.is_visible and self.redraw()):
            self._take_turn()

    def redraw(self) -> bool:
        """Present the latest frame again. False if there was nothing to see."""
        frame, size = self.frame, self._context.physical_size
        if frame is None or not all(size) or (isinstance(frame, Image) and frame.closed):
            return False
        if not (isinstance(frame, Image) and (surface := self._surface_on(pool_of(frame)))):
            surface = self._any_surface()
            pixels = self._read_back(frame) if isinstance(frame, Image) else frame
            frame = self._upload.get(surface.pool, size_of(pixels))
            frame.write(pixels)
        return surface.present(frame, size)

    def close(self) -> None:
        """Let go of the window."""
        self.frame = None
        with self._parts:
            self._upload.close()
            self._drop_surface()

    def _read_back(self, image: Image) -> NDArray[np.uint8]:
        if not self.reads_back:
            self.reads_back = True
            warn(f"{self._why}, so each frame is read back to the host. A display that this GPU drives is faster")
        return image.numpy()

    def _surface_on(self, pool: Pool) -> Surface | None:
        """A surface on that pool's device, or None. A window has one at a time, so any other is closed first."""
        if pool in self._unable or pool.tracker.closed:
            return None
        if self._surface is None or self._surface.pool is not pool:
            self._drop_surface()
            try:
                self._surface = Surface(
                    pool, self._context._present_info, self._context.physical_size, vsync=self._vsync
                )
            except (UnavailableError, DriverError) as error:
                self._unable.add(pool)
                self._why = f"{pool.tracker.core.physical.info.name} cannot show this window ({error})"
        return self._surface

    def _any_surface(self) -> Surface:
        for pool in (self._surface and self._surface.pool, self._preferred, self._own):
            if pool and (surface := self._surface_on(pool)):
                return surface
        why = self._why  # why the user's own device failed, which matters more than why the others do
        for index, info in sorted(enumerate(devices()), key=lambda each: each[1].kind == "cpu"):
            with ExitStack() as parts:
                try:
                    pool = self._open(index, parts)
                except (UnavailableError, DriverError) as error:
                    self._why = f"{info.name} cannot be opened ({error})"
                    continue
                if surface := self._surface_on(pool):
                    self._own, self._why = pool, why or self._why
                    self._parts.push(parts.pop_all())
                    return surface
        raise UnavailableError(
            f"no Vulkan device can show a window here ({why or self._why or 'there is none'}). It needs a driver for "
            f"this display: {to_install('any driver')}"
        )

    @creation
    def _open(self, index: int, parts: ExitStack) -> Pool:
        """Memory and queues on any Vulkan device, with no CUDA and no compiler."""
        device = parts.enter_context(Device(index, validate=self._validate, launch_extension=False))
        tracker = Tracker(Queues(device, shared=False, wide_barriers=False), NoSide(), "window")
        parts.callback(lambda: close_everything(tracker, None, None, Deadline(CLOSE_TIMEOUT)))
        return Pool(tracker, Routes((), ()))

    def _drop_surface(self) -> None:
        surface, self._surface = self._surface, None
        if surface is not None:
            surface.close()


class Bitmap(Output):
    """A notebook's widget, or any other canvas that takes pixels from the host."""

    is_native = False

    def __init__(self, canvas: Any, *, vsync: bool) -> None:
        super().__init__(vsync=vsync)
        self._context = canvas.get_bitmap_context()
        canvas.request_draw(self._draw)

    def show(self, canvas: Any, frame: Frame) -> None:
        """Send a frame. One that comes too soon is left for the canvas to ask for."""
        self.frame = frame
        if self._take_turn():
            self._fetch()  # here, since the canvas would only log an error
            canvas.force_draw()
        else:
            canvas.request_draw()

    def redraw(self) -> None:
        """Nothing: such a canvas keeps its last bitmap, and asks for another by itself."""

    def close(self) -> None:
        self.frame = None

    def _fetch(self) -> None:
        if isinstance(self.frame, Image) and not self.frame.closed:
            self.frame, self.reads_back = self.frame.numpy(), True

    def _draw(self) -> None:
        self._fetch()
        if isinstance(self.frame, np.ndarray):
            self._context.set_bitmap(_letterboxed(self.frame, self._context.physical_size))


def _letterboxed(pixels: NDArray[np.uint8], canvas: Size) -> NDArray[np.uint8]:
    """Black bars that give a picture the canvas's proportions, since the canvas stretches it."""
    height, width, _ = pixels.shape
    full = max(height, round(width * canvas[1] / canvas[0])), max(width, round(height * canvas[0] / canvas[1]))
    if full == (height, width):
        return pixels
    padded = np.zeros((*full, 4), np.uint8)
    padded[..., 3] = 255
    top, left = (full[0] - height) // 2, (full[1] - width) // 2
    padded[top : top + height, left : left + width] = pixels
    return padded
