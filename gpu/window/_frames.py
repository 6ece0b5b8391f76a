"""From whatever is shown to a frame: RGBA bytes, on the device that has the data or else on the host."""

from __future__ import annotations

from collections import deque
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import is_on_gpu
from .._errors import ArgumentError
from .._host import as_host_array
from .._pictures import Layout, find_axes, to_rgba
from ..cuda import Memory
from ..interop._bridge import Bridge, bridge_pool
from ..interop._pictures import in_buffer, once
from ..interop.memory._image import Image, new_image
from ..interop.memory._pool import Pool
from ..interop.memory._shared import Shared, pool_of, take, track_of
from ..interop.recording import _repacking
from ..interop.recording._verbs import builder_of
from ..vk.memory._formats import find_format
from ..vk.memory._native_image import ImageSpec
from ..vk.queues._timeline import Point, wait_for
from ._placing import Size
from ._swapchain import FRAMES_IN_FLIGHT

Frame: TypeAlias = Image | NDArray[np.uint8]


def size_of(frame: Frame) -> Size:
    """Its width and height."""
    return frame.shape[1], frame.shape[0]


class Holder:
    """One `rgba8` image that CUDA does not see, which is made anew when another bridge or size is wanted."""

    def __init__(self) -> None:
        self.image: Image | None = None

    def get(self, pool: Pool, size: Size) -> Image:
        """The image, with any contents."""
        image = self.image
        if image is None or image.closed or pool_of(image) is not pool or size_of(image) != size:
            image = new_image(pool, ImageSpec(find_format("rgba8"), *size), False, "window", private=True)
            self.close()
            self.image = image
        return image

    def close(self) -> None:
        if self.image is not None:
            self.image.close()


class Converter(ExitStack):
    """Makes frames. Closing it closes the bridges that it opened for CUDA tensors."""

    def __init__(self, bridge: Bridge | None, *, validate: bool) -> None:
        super().__init__()
        self._validate = validate
        self._pools = [] if bridge is None else [bridge_pool(bridge)]
        """The pools that can take CUDA tensors, with the one of the user's bridge first."""
        self._in_flight: deque[Point] = deque(maxlen=FRAMES_IN_FLIGHT)
        self._holder = Holder()
        self.callback(self._holder.close)

    def convert(self, data: Any, layout: Layout | None, limits: object) -> Frame:
        """Enqueue the conversion. A frame on the GPU is overwritten by the next one, and `data` is free at once."""
        if isinstance(data, Operand) and not isinstance(data, Shared | Memory):
            if not hasattr(data, "numpy"):
                raise ArgumentError(f"{data!r} has no contents to show: pass a buffer or an image")
            data = data.numpy()
        if not isinstance(data, Operand) and not is_on_gpu(data):
            array = as_host_array(data)
            return to_rgba(array, find_axes(array.shape, layout), limits)
        pool = pool_of(data) if isinstance(data, Shared) else self._pool_for(data)
        data, like = take(pool, data)
        axes = find_axes(tuple(like.shape), "hwc" if isinstance(data, Image) else layout)
        bgra = isinstance(data, Image) and data.format.startswith("bgra")
        if len(self._in_flight) == FRAMES_IN_FLIGHT:  # each holds memory, whether or not it is ever presented
            wait_for([self._in_flight[0]], None)
        with once(pool, "show") as work:
            pixels = _repacking.to_rgba(builder_of(work), in_buffer(work, data, like), axes, limits, bgra=bgra)
            frame = self._holder.get(pool, (pixels.shape[1], pixels.shape[0]))
            work.copy(src=pixels, dst=frame)
        self._in_flight.extend(filter(None, [track_of(frame).last]))
        return frame

    def _pool_for(self, tensor: Any) -> Pool:
        ordinal = tensor.__dlpack_device__()[1] if hasattr(tensor, "__dlpack_device__") else None
        latest = [pool_of(self._holder.image)] if self._holder.image else []
        for pool in (*latest, *self._pools):
            side = pool.tracker.side
            if side.ordinal is not None and not pool.tracker.closed and ordinal in (None, side.ordinal):
                return pool
        bridge = self.enter_context(Bridge(ordinal, validate=self._validate, label="window"))
        self._pools.append(bridge_pool(bridge))
        return bridge_pool(bridge)
