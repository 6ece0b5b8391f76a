"""What a draw goes into: its images, how they are cleared and resolved, and the viewport."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._errors import ArgumentError, show
from ...code._scalars import plain
from ...code.shaders.arguments._values import is_sequence
from ...work._access import Access
from ...work._steps import Use
from ..driver._api import Raw, new, vk
from ..memory._image import ImageRange, part_of
from ..pipelines._graphics import GraphicsLinker
from ._transfers import clear_value
from ._uses import use


@dataclass
class Targets:
    """A colour is None at a location that the shader skips, and a resolve for a target that is not resolved."""

    colours: Sequence[ImageRange | None]
    depth: ImageRange | None
    resolves: Sequence[ImageRange | None]
    clear: object
    clear_depth: object
    area: Any
    """The viewport, as it was given."""

    @property
    def attachments(self) -> list[ImageRange]:
        return [image for image in (*self.colours, self.depth) if image]

    @property
    def all(self) -> list[ImageRange]:
        """Every image that is written."""
        return [*self.attachments, *filter(None, self.resolves)]

    def uses(self) -> list[Use]:
        """How the draw writes them. A resolve reads and writes as a colour attachment does, even that of depth."""
        uses = [use(image, Access.COLOUR, True) for image in (*self.colours, *self.resolves) if image]
        if self.depth:
            uses.append(use(self.depth, Access.DEPTH, True))
            if resolve := self._resolves()[-1]:
                uses += [use(self.depth, Access.COLOUR), use(resolve, Access.DEPTH, True)]
        return uses

    def check(self, linker: GraphicsLinker, bound: Iterable[ImageRange]) -> None:
        """Raise unless the pipeline can draw into them while it reads the `bound` images."""
        limits, images = linker.core.limits, self.attachments
        if not images or len(self.colours) > limits.maxColorAttachments:
            raise ArgumentError(f"a draw needs a depth target, or 1 to {limits.maxColorAttachments} colour targets")
        first = images[0]
        for image in images:
            if part_of(image).native.spec.format.is_depth != (image is self.depth):
                raise ArgumentError(f"{image!r} is the wrong kind: depth formats go in depth=, and others in target=")
            if image.samples != first.samples:
                raise ArgumentError(f"{image!r} has {image.samples} samples, and {first!r} has {first.samples}")
            if part_of(image).layers and not linker.vertex.chooses_layer:
                raise ArgumentError(
                    f"{image!r} is layered, and {linker.vertex.owner} does not set gl_Layer "
                    "(SV_RenderTargetArrayIndex): set it, or draw into one layer(index) at a time"
                )
        if (part_of(first).layers or 1) > limits.maxFramebufferLayers:
            raise ArgumentError(
                f"this device draws into at most {limits.maxFramebufferLayers} layers, unlike {first!r}"
            )
        self._check_resolves()
        bound, written = list(bound), self.all
        for index, image in enumerate(written):
            if (part_of(image).extent, part_of(image).layers or 1) != (
                part_of(first).extent,
                part_of(first).layers or 1,
            ):
                raise ArgumentError(f"{image!r} and {first!r} differ in size")
            reread = any(part_of(other).overlaps(part_of(image), all_levels=True) for other in bound)
            if reread or any(part_of(other).overlaps(part_of(image)) for other in written[:index]):
                raise ArgumentError(f"{image!r} is a target of this draw, so the draw cannot use it in another way too")

    def rendering(self, linker: GraphicsLinker) -> Raw:
        """The VkRenderingInfo. With `clear` and no `clear_depth`, depth starts as far away as its test allows."""
        clear, clear_depth = self.clear, self.clear_depth
        if clear_depth is not None and self.depth is None:
            raise ArgumentError("clear_depth= needs a depth= target")
        if clear_depth is None and clear is not None:
            clear_depth = 0.0 if linker.state.comparison.startswith("greater") else 1.0
        resolves = self._resolves()
        colours = list(map(_attachment, self.colours, self._clears(clear), resolves))
        first = self.attachments[0]
        return new(
            "VkRenderingInfo",
            renderArea=new("VkRect2D", extent=(first.width, first.height)),
            layerCount=part_of(first).layers or 1,
            colorAttachmentCount=len(colours),
            pColorAttachments=colours,
            pDepthAttachment=self.depth and _attachment(self.depth, clear_depth, resolves[-1]),
        )

    def viewport(self, linker: GraphicsLinker) -> tuple[Raw, Raw]:
        """The VkViewport, and the VkRect2D that keeps points and lines inside it."""
        first, limits, given = self.attachments[0], linker.core.limits, self.area
        if given is None:
            given = 0, 0, first.width, first.height
        numbers = [plain(each) for each in given[:5]] if is_sequence(given) else []
        if len(numbers) != 4 or not all(type(each) in (int, float) for each in numbers):
            raise ArgumentError(f"viewport is (x, y, width, height) in texels, not {show(given)}")
        x, y, width, height = numbers
        (low, high), (widest, tallest) = limits.viewportBoundsRange, limits.maxViewportDimensions
        sized = 0 < width <= widest and 0 < abs(height) <= tallest
        if not (sized and all(low <= each <= high for each in (x, y, x + width, y + height))):
            raise ArgumentError(
                f"the viewport {show(given)} must have a size of up to {widest} × {tallest}, and lie between {low:g} "
                f"and {high:g}. Only its height may be negative"
            )
        left, right = np.clip([math.floor(x), math.ceil(x + width)], 0, first.width).tolist()
        top, bottom = np.clip([math.floor(min(y, y + height)), math.ceil(max(y, y + height))], 0, first.height).tolist()
        viewport = new("VkViewport", x=x, y=y, width=width, height=height, maxDepth=1.0)
        return viewport, new("VkRect2D", offset=(left, top), extent=(right - left, bottom - top))

    def _resolves(self) -> list[ImageRange | None]:
        """For each colour target, and then for depth. A depth image at the end of the list is depth's."""
        colours = list(self.resolves)
        depth = colours.pop() if colours and colours[-1] and part_of(colours[-1]).native.spec.format.is_depth else None
        if colours and len(colours) != len(self.colours):
            raise ArgumentError(
                f"resolve= has {len(colours)} images for {len(self.colours)} targets: give None for one to leave out"
            )
        return [*(colours or [None] * len(self.colours)), depth]

    def _check_resolves(self) -> None:
        for image, resolve in zip((*self.colours, self.depth), self._resolves(), strict=True):
            if resolve and not (
                image and image.samples > 1 and resolve.samples == 1 and image.format == resolve.format
            ):
                raise ArgumentError(
                    f"{image!r} cannot be resolved into {resolve!r}: make the target with samples=, and the other "
                    "without, in the same format"
                )
        *colours, depth = self._resolves()
        # We ask for the first sample of both, but NVIDIA's driver takes another one from an integer target.
        if depth and (ids := [each for each in colours if each and _holds_integers(each)]):
            raise ArgumentError(
                f"{ids[0]!r} and {depth!r} would be resolved from different samples, and disagree at edges: resolve "
                "only one, or read both targets in a shader, as a usampler2DMS and a sampler2DMS"
            )

    def _clears(self, clear: Any) -> Sequence[object]:
        """The value to clear each colour target to. A tuple of numbers that can be one colour is that colour."""
        count = len(self.colours)
        if not count or not is_sequence(clear):
            return [clear] * count
        flat = not any(each is None or is_sequence(each) for each in clear)
        is_colour = all(
            len(clear) in (4, part_of(image).native.spec.format.channels) for image in self.colours if image
        )
        if flat and is_colour and isinstance(clear, list) and len(clear) == count and clear != clear[:1] * count:
            raise ArgumentError(
                f"clear={show(clear)} could be one colour or a value for each target: give a colour as a tuple, or "
                "each target's colour as a tuple in the list"
            )
        if flat and (is_colour or len(clear) != count):
            return [clear] * count
        if len(clear) != count:
            raise ArgumentError(f"clear= has {len(clear)} values for {count} targets: give depth's as clear_depth=")
        return list(clear)


def _holds_integers(image: ImageRange) -> bool:
    return image.format.endswith("i")


def _attachment(image: ImageRange | None, clear: object, resolve: ImageRange | None) -> Raw:
    if image is None:
        return new("VkRenderingAttachmentInfo")
    format = part_of(image).native.spec.format
    averaged = format.sampled_kind == "f" and not format.is_depth
    return new(
        "VkRenderingAttachmentInfo",
        imageView=part_of(image).attachment_view(),
        imageLayout=vk.IMAGE_LAYOUT_GENERAL,
        resolveMode=resolve and (vk.RESOLVE_MODE_AVERAGE_BIT if averaged else vk.RESOLVE_MODE_SAMPLE_ZERO_BIT),
        resolveImageView=resolve and part_of(resolve).attachment_view(),
        resolveImageLayout=vk.IMAGE_LAYOUT_GENERAL,
        loadOp=vk.ATTACHMENT_LOAD_OP_LOAD if clear is None else vk.ATTACHMENT_LOAD_OP_CLEAR,
        clearValue=None if clear is None else clear_value(image, clear),
    )
