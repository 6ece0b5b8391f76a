"""Steps that move data: copies, fills and blits, with their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._errors import ArgumentError
from ..._host import check_fit, convert
from ..._lifetime import name_of
from ...code._packed import Late, Param
from ...code._scalars import encoder, is_floating
from ...work._access import Access
from ...work._actions import Blit, Clear, Copy, Fill
from ...work._steps import Engine, Step, Use
from ..memory._image import ImageRange, part_of
from ..memory._storage import BufferRange, require_usage, storage_of
from ._uses import use

_TILE = 4096
"""Elements that an awkward fill copies from the host before it starts doubling."""


def copy(src: BufferRange | ImageRange, dst: BufferRange | ImageRange) -> Step | None:
    """A bit-exact copy. None if there is nothing to copy."""
    _require(src, "TRANSFER_SRC")
    _require(dst, "TRANSFER_DST")
    if src.dtype != dst.dtype:
        raise ArgumentError(f"a copy converts nothing, and {src!r} is not of {dst!r}'s type: use view() or a blit")
    check_fit(src.shape, dst.shape, repr(dst))
    if isinstance(src, ImageRange):
        engine = _between_images(src, dst) if isinstance(dst, ImageRange) else _with_image(dst, src)
    elif isinstance(dst, ImageRange):
        engine = _with_image(src, dst)
    elif storage_of(src).raw == storage_of(dst).raw and abs(src.offset - dst.offset) < src.nbytes:
        raise ArgumentError(
            f"the source and destination of a copy overlap in {name_of(src)}: go through another buffer"
        )
    elif not src.nbytes:
        return None
    else:
        engine = Engine.TRANSFER
    return Step(Copy(src, dst, engine), _moving(src, dst))


def copies(src: BufferRange | ImageRange, dst: BufferRange | ImageRange) -> list[Step]:
    """`copy`, as no step or one."""
    return [step] if (step := copy(src, dst)) else []


def fill(dst: BufferRange | ImageRange, value: object, stage: Callable[[Any], BufferRange]) -> list[Step]:
    """The steps of `Recorder.fill`: none for an empty buffer."""
    step = fill_image(dst, value) if isinstance(dst, ImageRange) else fill_buffer(dst, value, stage)
    return [step] if step else []


def fill_buffer(dst: BufferRange, value: object, stage: Callable[[Any], BufferRange]) -> Step | None:
    """Set every element. `stage` puts a host array where the GPU can read it for as long as the recording lives."""
    require_usage(dst, "TRANSFER_DST")
    dtype, what = dst.dtype, f"the fill value of {name_of(dst)}"
    if dtype.kind == "V" and not dtype.names and not is_floating(dtype):
        raise ArgumentError(f"{dst!r} holds raw bytes, which have no value: fill its view('u1')")
    encode = (lambda given: _encode_record(given, dtype, what)) if dtype.names else encoder(dtype, what)
    element = bytes(dtype.itemsize) if isinstance(value, Param) else encode(value)
    word = (element * 4)[:4]
    aligned = dst.offset % 4 == 0 and dst.nbytes % 4 == 0
    if isinstance(value, Param) and not (aligned and 4 % dtype.itemsize == 0):
        raise ArgumentError(f"{what} can be a gpu.param only for whole, aligned words of a 1, 2 or 4-byte type")
    if not dst.nbytes and not isinstance(value, Param):
        return None
    if not aligned or word * dtype.itemsize != element * 4:
        require_usage(dst, "TRANSFER_SRC")
        tile = stage(np.frombuffer(element * min(dst.size, _TILE), "u1"))
        return Step(Fill(dst, tile), _moving(tile, dst))
    late = [Late(value.name, 0, lambda given: (encode(given) * 4)[:4], dtype)] if isinstance(value, Param) else []
    return Step(Fill(dst), [use(dst, Access.TRANSFER, True)], word, late=late)


def fill_image(dst: ImageRange, value: object) -> Step:
    """Set every texel of every level to a colour, or a depth."""
    _require(dst, "TRANSFER_DST")
    engine = Engine.GRAPHICS if part_of(dst).native.spec.format.is_depth else Engine.COMPUTE
    return Step(Clear(dst, clear_value(dst, value), engine), [use(dst, Access.TRANSFER, True, all_levels=True)])


def clear_value(image: ImageRange, value: Any) -> dict[str, Any]:
    """A VkClearValue, from one number for every channel or one for each: 0 to 1 for normalized formats."""
    format, what = part_of(image).native.spec.format, f"the clear value of {name_of(image)}"
    several = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)
    given = list(value) if several else [value] * format.channels
    if len(given) not in (format.channels, 4):
        raise ArgumentError(f"{what} has {len(given)} channels, and {format.name} has {format.channels}")
    kind = format.sampled_kind
    check = encoder(np.dtype("f4") if kind == "f" else format.dtype, what)
    for number in given:
        check(number)
    if format.is_depth:
        if not 0 <= given[0] <= 1:
            raise ArgumentError(f"{what} must be from 0 to 1, not {given[0]}")
        return {"depthStencil": {"depth": float(given[0])}}
    member, as_number = {"f": ("float32", float), "i": ("int32", int), "u": ("uint32", int)}[kind]
    return {"color": {member: [as_number(number) for number in given]}}


def blit(src: ImageRange, dst: ImageRange, filter: str | None) -> Step:
    """A copy that scales and converts."""
    for image, end in ((src, "SRC"), (dst, "DST")):
        part_of(image).require(f"TRANSFER_{end}")
        if part_of(image).native.spec.format.is_depth or not part_of(image).has_feature(f"BLIT_{end}"):
            raise ArgumentError(f"{image!r} cannot be blitted: use copy")
    if part_of(src).native.spec.format.sampled_kind != part_of(dst).native.spec.format.sampled_kind:
        raise ArgumentError(f"a blit cannot turn {src.format} into {dst.format}: integers keep their signedness")
    _check_pair(src, dst)
    return Step(Blit(src, dst, part_of(src).is_linear(filter)), _moving(src, dst))


def _require(operand: BufferRange | ImageRange, use: str) -> None:
    if isinstance(operand, BufferRange):
        require_usage(operand, use)
    else:
        part_of(operand).require(use)


def _moving(src: object, dst: object) -> tuple[Use, Use]:
    return use(src, Access.TRANSFER), use(dst, Access.TRANSFER, True)


def _with_image(buffer: BufferRange, image: ImageRange) -> Engine:
    """Check a copy between a buffer and an image, and give the queue that it needs."""
    format = part_of(image).native.spec.format
    alignment = 4 if format.is_depth else format.channels * format.dtype.itemsize
    if buffer.offset % alignment:
        raise ArgumentError(f"{buffer!r} must start at a multiple of {alignment} bytes to be copied as {format.name}")
    # Transfer-only queues take no depth images, and no offsets that are not whole words.
    return Engine.GRAPHICS if format.is_depth else Engine.COMPUTE if buffer.offset % 4 else Engine.TRANSFER


def _between_images(src: ImageRange, dst: ImageRange) -> Engine:
    """Check a copy between images, and give the queue that it needs."""
    depth = part_of(src).native.spec.format.is_depth
    if src.shape != dst.shape or depth != part_of(dst).native.spec.format.is_depth:
        raise ArgumentError(f"{src!r} and {dst!r} differ in size or kind: use a blit, or go through a buffer")
    _check_pair(src, dst)
    return Engine.GRAPHICS if depth else Engine.TRANSFER


def _check_pair(src: ImageRange, dst: ImageRange) -> None:
    if (part_of(src).layers or 1) != (part_of(dst).layers or 1):
        raise ArgumentError(f"{src!r} and {dst!r} have different numbers of layers")
    if part_of(src).overlaps(part_of(dst)):
        raise ArgumentError(f"the source and destination overlap in {name_of(src)}")


def _encode_record(value: object, dtype: np.dtype[Any], what: str) -> bytes:
    record = convert(value, dtype)
    if math.prod(record.shape) != 1:
        raise ArgumentError(f"{what} must be one record")
    return record.tobytes()
