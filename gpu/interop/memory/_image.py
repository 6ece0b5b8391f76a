"""An image that Vulkan and CUDA both see."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..._errors import ArgumentError, Error
from ..._host import fits
from ..._lifetime import allocate, creation, holding
from ..._picture_files import encode, holds_16_bits, write_file
from ..._pictures import Axes, Layout, only_reading, readings, to_rgba
from ...vk.memory._allocation import Placement
from ...vk.memory._image import ImageRange, sampling_of
from ...vk.memory._image_part import ImagePart
from ...vk.memory._native_image import ImageSpec, NativeImage, create_image
from ...vk.steps._transfers import fill_image
from ...work._access import Access
from ...work._actions import Initialize
from ...work._plan import Custody
from ...work._steps import Step, Use
from ..order._queue_work import run_once
from ..order._track import Track
from ._cuda_image import CudaImage
from ._shared import Shared, take
from ._tensor_copies import copy_image

if TYPE_CHECKING:
    from ._pool import Pool


_NOTEBOOK_PATIENCE = 10.0
_TILED = "is tiled, so it has no pointer: use image.read(out=tensor), or work.copy(src=image, dst=buffer)"


class Image(ImageRange, Shared):
    """A tiled image on a bridge. Made by `Bridge.image`. Its uses are ordered as a buffer's are.

    A kernel takes it as a surface object, or its `texture()` as a texture object. Copies, blits and surfaces use the
    first of its mip levels.
    """

    if TYPE_CHECKING:
        _record: Track

    def __init__(
        self, pool: Pool, native: NativeImage, custody: Custody, *, handle: int | None = None, offset: int = 0
    ) -> None:
        """Takes over `native`'s record. Unless `custody` is private, CUDA imports it, through `handle` if given."""
        self._pool, self._part = pool, ImagePart(native, native.spec.levels, native.spec.layers)
        self._cuda = CudaImage(pool.tracker.side)
        self._exportable = False
        tracker = pool.tracker
        with pool.leaving_nothing(), ExitStack() as parts:
            parts.callback(native.record.disown)
            needs: list[Any] = [tracker.queues._record, native.record]
            if tracker.side.imports and custody is not Custody.PRIVATE and not native.spec.format.is_depth:
                needs.append(self._cuda.map(native, handle, offset, parts))
            nbytes = native.memory.size if native.memory else 0
            self._record = Track("Image", native.record.label, tracker.record, needs, custody, native, nbytes=nbytes)

    def write(
        self, data: object, *, layout: Layout | None = None, stream: object = None, timeout: float | None = None
    ) -> None:
        """Copy in a host array, CUDA tensor, buffer or image of this size and dtype. To convert or scale, blit.

        The data is H×W×C or C×H×W, after the depth or layers if there are any. Three channels fill an image of four,
        with an alpha of 1. Host data may be changed as soon as this returns.

        Args:
            layout: The order of the data's axes, where its shape could be either. The image's own shape is "hwc".
            stream: The stream on which a CUDA tensor is read, as `Bridge.on_cuda` chooses it.
            timeout: Limits the wait, which comes only when `Bridge.max_staging_bytes` or `max_submissions` are in
                flight.

        Examples:
            image = bridge.image(width=8, height=6)
            image.write(np.zeros((3, 6, 8), "u1"))
            assert image.numpy()[0, 0].tolist() == [0, 0, 0, 255]
        """
        shape = getattr(data, "shape", None)
        if layout is None and (shape is None or shape == self.shape or fits(tuple(shape), self.shape)):
            super().write(data, stream=stream, timeout=timeout)
            return
        self._check_open()
        data, like = take(self._pool, data, stream)
        axes = self._fit(tuple(like.shape), layout)
        if axes == Axes.of(self.shape):
            super().write(data, stream=stream, timeout=timeout)
        else:
            self._check_order("write()", data, self)
            self._pool.write_rearranged(self, data, like, axes, stream, timeout)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        limits: tuple[float, float] | None = None,
        alpha: bool = True,
        timeout: float | None = None,
    ) -> None:
        """Write a picture file in the format that the suffix names. Blocks as `numpy` does.

        Integers of 16 bits keep them if the format can hold that many, and all else gets 8 bits a channel. One channel
        is grey. Layers, or the slices of a 3D image, stand side by side in a grid.

        Args:
            limits: The values of black and white. They default to 0 and 1 for floats, and to 0 and the largest value
                for integers of up to 16 bits. No gamma is applied.
            alpha: Whether to keep the fourth channel. JPEG never does.

        Raises:
            ArgumentError: The suffix is unknown, the file cannot be written, or 32-bit integers have no `limits`.
                Colour of 16 bits is written only as PNG.

        Examples:
            bridge.image(np.random.rand(48, 64)).save("noise.png")
        """
        deep = self.dtype in (np.uint16, np.int16) and holds_16_bits(path)
        write_file(path, self._picture(limits, alpha, timeout, 16 if deep else 8))

    def cuda_array(self) -> int:
        """The CUarray of the first level, for other CUDA code to use inside `on_cuda`."""
        with holding(self):
            return self._cuda.array_for(self._part).level(self._part.level)

    def cuda_surface(self) -> int:
        """The surface object of the first level, for other CUDA code to use inside `on_cuda`."""
        with holding(self):
            return self._cuda.handle(self._part, None)

    def cuda_texture(self, *, filter: str | None = None, address: str = "clamp") -> int:
        """The texture object that `texture` describes, for other CUDA code to use inside `on_cuda`."""
        with holding(self):
            return self._cuda.handle(self._part, sampling_of(self.texture(filter=filter, address=address)))

    def address(self, route: str | None = None) -> NoReturn:
        """Always raises, naming the copy to use."""
        raise ArgumentError(f"{self._name()} {_TILED}")

    def __dlpack_device__(self) -> NoReturn:
        raise BufferError(f"{self._name()} {_TILED}")

    def __dlpack__(self, **_: object) -> NoReturn:
        self.__dlpack_device__()

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. With None, it shows the repr."""
        try:
            return encode(self._picture(None, False, _NOTEBOOK_PATIENCE), "PNG")
        except Error:
            return None

    def _picture(self, limits: object, alpha: bool, timeout: float | None, bits: int = 8) -> NDArray[Any]:
        texels, axes = self.numpy(timeout=timeout), Axes.of(self.shape)
        ordered = texels[..., [2, 1, 0, 3]] if self.format.startswith("bgra") else texels
        pixels = to_rgba(ordered, axes, limits, alpha=alpha, bits=bits)
        opaque = pixels[..., 3].min() == np.iinfo(pixels.dtype).max
        return pixels[..., 0] if axes.channels == 1 else pixels[..., : 3 if opaque else 4]

    def _fit(self, shape: tuple[int, ...], layout: Layout | None) -> Axes:
        """How to read data of that shape for `write`."""
        own = Axes.of(self.shape)
        channels = (3, 4) if own.channels == 4 else (own.channels,)
        found = [axes for axes in readings(shape, layout) if axes[:3] == own[:3] and axes.channels in channels]
        order = "first or last" if layout is None else f"as layout={layout!r} says"
        wanted = f"{self._name()} has shape {self.shape}, and takes {' or '.join(map(str, channels))} channels, {order}"
        return only_reading(found, shape, wanted)

    def _copy_tensor(self, tensor: object, stream: object, timeout: float | None, *, into_tensor: bool) -> None:
        copy_image(self, self._cuda, tensor, stream, timeout, into_tensor=into_tensor)


@creation
def new_image(pool: Pool, spec: ImageSpec, exportable: bool, label: str | None, *, private: bool = False) -> Image:
    """An image in layout GENERAL, cleared to zero. CUDA never sees one that is `private`."""
    tracker = pool.tracker
    if exportable and spec.samples > 1:
        raise ArgumentError("a multisampled image cannot be exportable: draw with resolve=, and export that image")
    shared = exportable or (tracker.side.imports and not spec.format.is_depth and spec.samples == 1)
    shared &= not private
    placement, custody = Placement(exportable=shared, dedicated=True), Custody.FRESH if shared else Custody.PRIVATE

    def make() -> Image:
        return Image(pool, create_image(tracker.core, spec, placement, label), custody)

    width, height, depth = spec.extent(0)
    nbytes = width * height * depth * (spec.layers or 1) * spec.format.channels * spec.format.dtype.itemsize
    image = allocate(make, nbytes, pool.trim)
    image._exportable = exportable
    with holding(image):
        run_once(tracker, [Step(Initialize(image), [Use(image, Access.UNKNOWN, True)]), fill_image(image, 0)], "image")
    return image


def cuda_half(image: Image) -> CudaImage:
    """What CUDA has of an image."""
    return image._cuda
