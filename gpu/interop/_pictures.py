"""Getting pictures, as people have them, into images: from files, arrays, tensors and buffers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._dtypes import as_dtype
from .._errors import ArgumentError
from .._host import check_dtype, convert
from .._lifetime import creation, name_of
from .._picture_files import is_file, read_file
from .._pictures import Axes, Layout, find_axes
from ..vk.memory._formats import Format, format_holding
from ..vk.memory._image import part_of
from ..vk.memory._native_image import ImageSpec
from .memory._buffer import Buffer
from .memory._image import Image, new_image
from .memory._pool import Pool
from .memory._shared import pool_of, take
from .recording._recording import Recording
from .recording._repacking import to_texels
from .recording._verbs import builder_of


@contextmanager
def once(pool: Pool, label: str, timeout: float | None = None) -> Iterator[Recording]:
    """A recording that is submitted when the block ends, and then closed."""
    with closing(Recording(pool, label, False)) as work:
        with work:
            yield work
        work.submit(timeout=timeout)


def in_buffer(work: Recording, data: Any, like: Any, stream: object = None, timeout: float | None = None) -> Buffer:
    """A buffer that holds the data by the time the next step of `work` runs. `data` and `like` come from `take`."""
    if isinstance(data, Buffer):
        return data
    buffer = builder_of(work).scratch(like.shape, like.dtype)
    if isinstance(data, Image):
        work.copy(src=data, dst=buffer)
    else:
        buffer.write(data, stream=stream, timeout=timeout)
    return buffer


def write_rearranged(image: Image, data: Any, like: Any, axes: Axes, stream: object, timeout: float | None) -> None:
    """Write data whose channels come first or lack an alpha. `data` and `like` come from `take`."""
    format, pool = part_of(image).native.spec.format, pool_of(image)
    check_dtype(like.dtype, image.dtype, name_of(image))
    if isinstance(data, np.ndarray):
        texels = np.full((*axes[:3], format.channels), format.one)
        texels[..., : axes.channels] = axes.interleave(data)
        image.write(texels, timeout=timeout)
        return
    left = pool.wait_for_room(timeout)

    def send(texels: Buffer) -> None:
        with once(pool, "write", left) as work:
            source = in_buffer(work, data, like, stream, left)
            builder_of(work).add(to_texels(builder_of(work), source, axes, texels, format), None)
            work.copy(src=texels, dst=image)

    pool.through_staging((*axes[:3], format.channels), image.dtype, send, "vulkan")


@creation
def image_of(
    pool: Pool,
    data: object,
    layout: Layout | None,
    format: Format | None,
    geometry: dict[str, Any],
    exportable: bool,
    label: str | None,
) -> Image:
    """See `Bridge.image`. `geometry` has the fields of an `ImageSpec` that the user gave."""
    if is_file(data):
        data, layout = _read_for(data, format), "hwc"
    data, like = take(pool, data)
    if isinstance(data, np.ndarray):
        if format and format.sampled_kind != "f":
            data = like = convert(data, format.dtype)
        elif data.dtype.name == "float64":
            data = like = convert(data, np.dtype("f4"))
        else:
            data = like = data.astype(as_dtype(data.dtype), copy=False)
    if isinstance(data, Image):
        format, layout = format or part_of(data).native.spec.format, "hwc"
    shape = tuple(like.shape)
    axes = find_axes(shape, layout, (1, 2, 3, 4))
    integer = format.sampled_kind != "f" if format else like.dtype.kind in "iu" and like.dtype.itemsize > 2
    as_given = (
        format if format and format.dtype == like.dtype else format_holding(like.dtype, axes.channels, integer=integer)
    )
    sizes: dict[str, Any] = {"width": axes.width, "height": axes.height}
    if len(shape) == 4:
        sizes["depth" if geometry.get("depth") else "layers"] = axes.count
    for name in ("width", "height", "depth", "layers"):
        if geometry.get(name) not in (None, sizes.get(name)):
            raise ArgumentError(f"{name}={geometry[name]!r} is not that of data of shape {shape}: to scale it, blit")
    spec = ImageSpec(format or as_given, **(geometry | sizes))
    image, layout = new_image(pool, spec, exportable, label), "chw" if axes.planar else "hwc"
    if as_given == spec.format:
        image.write(data, layout=layout)
    else:
        image._fit(shape, layout)
        with new_image(pool, replace(spec, format=as_given, levels=1), False, label, private=True) as unconverted:
            unconverted.write(data, layout=layout)
            if _may_not_fit(as_given, spec.format):
                values = data if isinstance(data, np.ndarray) else unconverted.numpy()
                spec.format.check_holds(values / as_given.one if as_given.is_normalized else values, "the data")
            _blit_along([unconverted, image])
    _blit_along([image.level(level) for level in range(image.levels)])
    return image


def _read_for(file: object, format: Format | None) -> Any:
    """A file's pixels with the channels that `format` has, in its order."""
    if format is None:
        return read_file(file)
    # A file's 16 bits are cut to 8 here, because a blit to an sRGB format would encode them a second time.
    pixels = read_file(file, format.channels, as_bytes=format.is_normalized and format.dtype == np.uint8)
    return pixels[..., [2, 1, 0, 3]] if format.name.startswith("bgra") else pixels


def _may_not_fit(source: Format, target: Format) -> bool:
    """Whether `source` has values that a blit to `target` would clamp, or make infinite."""
    if source.is_normalized:
        return source.dtype.kind == "i" and target.dtype.kind == "u"
    return target.is_normalized or target.dtype.itemsize < source.dtype.itemsize


def _blit_along(images: list[Image]) -> None:
    if len(images) > 1:
        with once(pool_of(images[0]), "image") as work:
            for source, target in pairwise(images):
                work.blit(src=source, dst=target)
