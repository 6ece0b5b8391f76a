"""Blits. A buffer at either end goes through an image of its own size."""

from __future__ import annotations

from ..._array import Operand
from ..._lifetime import creation
from ..._pictures import Axes, Layout, find_axes, readings
from ...vk.memory._formats import format_holding
from ...vk.memory._image import ImageRange, ImageSpec
from ...vk.memory._storage import BufferRange
from ...vk.steps import _transfers
from ...work._steps import Engine
from ..memory._image import Image, new_image
from ._launching import LaunchingBuilder
from ._repacking import from_texels, to_texels


class BlittingBuilder(LaunchingBuilder):
    """Adds blits."""

    def blit(
        self,
        *,
        src: Operand,
        dst: Operand,
        filter: str | None = None,
        layout: Layout | None = None,
        label: str | None = None,
    ) -> None:
        """Copy with scaling and format conversion, between two images or between an image and a buffer.

        A buffer is H×W, H×W×C or C×H×W, after the number of layers if the image has them. With three channels, it
        gives an alpha of 1, or drops the alpha.

        Args:
            filter: "linear", which is the default where the format allows it, or "nearest".
            layout: The order of the buffer's axes. Without it, a last axis of 1, 2 or 4 is taken as the channels.

        Raises:
            ArgumentError: One end holds plain integers and the other does not, or the buffer's shape is ambiguous.

        Examples:
            photo, batch = bridge.image(np.full((6, 8, 3), 255, "u1")), bridge.empty((1, 3, 12, 16), "f4")
            with bridge.record() as work:
                work.blit(src=photo, dst=batch)  # twice the size, as floats, with channels first
            work.submit()
            assert batch.numpy().min() == 1
        """
        self._check_recording()
        source, target = self._memory(src, "src"), self._memory(dst, "dst")
        self._tracker.queues.lane(Engine.GRAPHICS)
        count = len(self._steps)
        try:
            if isinstance(source, BufferRange):
                self._blit_in(source, self._typed(target, ImageRange, "a blit from a buffer"), filter, layout, label)
            elif isinstance(target, BufferRange):
                self._blit_out(source, target, filter, layout, label)
            else:
                self._add(_transfers.blit(source, target, filter), label)
        except BaseException:
            del self._steps[count:]
            raise

    def _blit_in(
        self, source: BufferRange, target: ImageRange, filter: str | None, layout: Layout | None, label: str | None
    ) -> None:
        axes = _axes_of(source, layout)
        image = self._image_like(source, axes, target)
        if axes.planar or axes.channels == 3:
            texels = self._scratch(image.shape, image.dtype)
            to_texels(self, source, axes, texels, image._native.spec.format, label)
            source = texels
        self.copy(src=source, dst=image, label=label)
        self._add(_transfers.blit(image, target, filter), label)

    def _blit_out(
        self, source: ImageRange, target: BufferRange, filter: str | None, layout: Layout | None, label: str | None
    ) -> None:
        axes = _axes_of(target, layout)
        image = self._image_like(target, axes, source)
        self._add(_transfers.blit(source, image, filter), label)
        if axes.planar or axes.channels == 3:
            self.copy(src=image, dst=(texels := self._scratch(image.shape, image.dtype)), label=label)
            from_texels(self, texels, target, axes, label)
        else:
            self.copy(src=image, dst=target, label=label)

    @creation
    def _image_like(self, buffer: BufferRange, axes: Axes, other: ImageRange) -> Image:
        its = other._native.spec
        format = format_holding(buffer.dtype, axes.channels, integer=its.format.sampled_kind != "f")
        leading = {"depth" if its.depth else "layers": axes.count} if axes.count > 1 else {}
        spec = ImageSpec(format, axes.width, axes.height, **leading)  # type: ignore[arg-type]
        image = new_image(self._pool, spec, False, buffer.label, private=True)
        self._record.own(image)
        self._hold_private(image)
        return image


def _axes_of(buffer: BufferRange, layout: Layout | None) -> Axes:
    plain = readings(buffer.shape, layout or "hwc")
    return plain[0] if plain and plain[0].channels in (1, 2, 4) else find_axes(buffer.shape, layout, (1, 2, 3, 4))
