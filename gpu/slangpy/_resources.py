"""SlangPy's buffers, tensors and textures as a bridge's. The tables say how SlangPy creates them in Vulkan."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import slangpy

from .._dtypes import DType, ShapeLike, as_dtype, as_shape
from .._errors import ArgumentError, UnsupportedError
from .._lifetime import creation, record_of
from ..interop._bridge import Bridge, bridge_pool
from ..interop.memory._buffer import Buffer
from ..interop.memory._image import Image
from ..interop.memory._wrapping import wrap_image
from ..vk.driver._api import vk
from ..vk.memory._formats import Format, formats
from ..vk.memory._native_image import ImageSpec
from ._device import check_owner, keep

T = TypeVar("T", Buffer, Image)

_BUFFER_USES = {
    "vertex_buffer": ["VERTEX_BUFFER"],
    "index_buffer": ["INDEX_BUFFER"],
    "constant_buffer": ["UNIFORM_BUFFER"],
    "shader_resource": ["UNIFORM_TEXEL_BUFFER", "STORAGE_BUFFER"],
    "unordered_access": ["STORAGE_TEXEL_BUFFER", "STORAGE_BUFFER"],
    "indirect_argument": ["INDIRECT_BUFFER"],
    "copy_source": ["TRANSFER_SRC"],
    "copy_destination": ["TRANSFER_DST"],
}
_TEXTURE_USES = {
    "shader_resource": ["SAMPLED"],
    "unordered_access": ["STORAGE"],
    "render_target": ["COLOR_ATTACHMENT"],
    "depth_stencil": ["DEPTH_STENCIL_ATTACHMENT"],
    "copy_source": ["TRANSFER_SRC"],
    "copy_destination": ["TRANSFER_DST"],
}
"""In the order in which they decide a texture's default state, which has the name of the first that it has."""
_LAYOUTS = {
    "general": "GENERAL",
    "shader_resource": "SHADER_READ_ONLY_OPTIMAL",
    "unordered_access": "GENERAL",
    "render_target": "COLOR_ATTACHMENT_OPTIMAL",
    "depth_stencil": "DEPTH_STENCIL_ATTACHMENT_OPTIMAL",
    "depth_write": "DEPTH_STENCIL_ATTACHMENT_OPTIMAL",
    "depth_read": "DEPTH_STENCIL_READ_ONLY_OPTIMAL",
    "copy_source": "TRANSFER_SRC_OPTIMAL",
    "resolve_source": "TRANSFER_SRC_OPTIMAL",
    "copy_destination": "TRANSFER_DST_OPTIMAL",
    "resolve_destination": "TRANSFER_DST_OPTIMAL",
    "present": "PRESENT_SRC_KHR",
}
_SUFFIXES = {"unorm": "", "unorm_srgb": "_srgb", "snorm": "_snorm", "uint": "ui", "sint": "i", "float": "f"}

_wholes: WeakValueDictionary[object, Any] = WeakValueDictionary()


@creation
def buffer(
    bridge: Bridge, source: slangpy.Buffer | slangpy.Tensor, shape: ShapeLike | None = None, dtype: object = None
) -> Buffer:
    """The memory of a SlangPy buffer or contiguous tensor, with no copy, for steps that run in the queue.

    A tensor of numbers, vectors or matrices gives its own shape and dtype. Otherwise `dtype` defaults to bytes, and
    `shape` to all that fits. The source stays alive for as long as the result, its recordings or their work need it.
    """
    check_owner(bridge, source, (slangpy.Buffer, slangpy.Tensor), "buffer")
    if isinstance(source, slangpy.Tensor):
        storage, (start, own_shape, element) = source.storage, _lay_out(source, dtype)
    else:
        storage, start, element = source, 0, as_dtype("u1" if dtype is None else dtype)
        own_shape = (source.size // element.itemsize,)
    sizes = own_shape if shape is None else as_shape(shape)
    if math.prod(sizes) > math.prod(own_shape):
        raise ArgumentError(f"this {type(source).__name__} has {math.prod(own_shape):,} {element}, too few for {sizes}")

    def wrap() -> Buffer:
        usage = _usage(storage.desc, _BUFFER_USES, "BUFFER") | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
        label = storage.desc.label or None
        return bridge.wrap_buffer(storage.native_handle.value, storage.size, "u1", usage=usage, label=label)

    whole = _whole(bridge, storage, wrap)
    return whole[start : start + math.prod(sizes) * element.itemsize].view(element).reshape(sizes)


@creation
def image(bridge: Bridge, texture: slangpy.Texture) -> Image:
    """A SlangPy texture, with no copy, for steps that run in the queue. They leave it in its default state.

    The texture stays alive for as long as the result, its recordings or their work need it.
    """
    check_owner(bridge, texture, (slangpy.Texture,), "image")
    desc, kind = texture.desc, texture.type.name
    if "1d" in kind:
        raise UnsupportedError("images have two or three dimensions: make the texture 2D, with a height of 1")
    spec = ImageSpec(
        _format(texture.format.name),
        texture.width,
        texture.height,
        texture.depth if "3d" in kind else None,
        texture.layer_count if "array" in kind or "cube" in kind else None,
        texture.mip_count,
        "cube" in kind,
        desc.sample_count,
    )
    state = desc.default_state.name
    if state == "undefined":
        state = next(iter(_uses(desc, _TEXTURE_USES)), "general")
    if state not in _LAYOUTS:
        raise ArgumentError(f"a texture cannot be in the state {state}: create it with another default_state")
    layout, usage = getattr(vk, f"IMAGE_LAYOUT_{_LAYOUTS[state]}"), _usage(desc, _TEXTURE_USES, "IMAGE")
    flags = vk.IMAGE_CREATE_CUBE_COMPATIBLE_BIT * spec.cube
    flags |= vk.IMAGE_CREATE_MUTABLE_FORMAT_BIT * bool(desc.usage & slangpy.TextureUsage.typeless)

    def wrap() -> Image:
        handle = texture.native_handle.value
        return wrap_image(bridge_pool(bridge), handle, spec, usage, flags, layout, None, desc.label or None)

    return _whole(bridge, texture, wrap)._view()


def _whole(bridge: Bridge, resource: Any, wrap: Callable[[], T]) -> T:
    """The one wrapper of a resource. Users get views of it, so that steps on two of them have a barrier between."""
    key = record_of(bridge), resource.native_handle
    whole: T | None = _wholes.get(key)
    if whole is None or whole.closed:
        whole = _wholes[key] = wrap()
        keep(record_of(whole), resource)
    return whole


def _lay_out(tensor: slangpy.Tensor, dtype: object) -> tuple[int, tuple[int, ...], DType]:
    """Where a tensor starts in its buffer, its shape, and the dtype of that shape."""
    if not tensor.is_contiguous():
        raise ArgumentError("this tensor is not contiguous: wrap its .storage, and give the strides to the kernel")
    type, stride = tensor.dtype, tensor.dtype.buffer_layout.stride
    if dtype is None:
        scalar = type.type_reflection.scalar_type.name.replace("bool", "uint32")
        if scalar not in np.sctypeDict or scalar == "void":
            raise ArgumentError(f"a tensor of {type.full_name} needs a dtype=, such as a record of {stride} bytes")
        dtype = scalar
    element = as_dtype(dtype)
    count, rest = divmod(stride, element.itemsize)
    if rest:
        raise ArgumentError(f"each {type.full_name} of this tensor takes {stride} bytes, which {element} does not fill")
    inner = tuple(type.shape.as_tuple())
    inner = inner if math.prod(inner) == count else (count,) * (count > 1)
    return tensor.offset * stride, (*tensor.shape.as_tuple(), *inner), element


def _uses(desc: Any, table: Mapping[str, list[str]]) -> list[str]:
    copies = desc.memory_type == slangpy.MemoryType.device_local
    return [name for name in table if desc.usage & type(desc.usage)[name] or (copies and name.startswith("copy"))]


def _usage(desc: Any, table: Mapping[str, list[str]], kind: str) -> int:
    return sum({getattr(vk, f"{kind}_USAGE_{bit}_BIT") for name in _uses(desc, table) for bit in table[name]})


def _format(name: str) -> Format:
    channels, _, number = name.partition("_")
    ours = re.sub(r"^d(?=\d)", "depth", channels) + _SUFFIXES.get(number, number)
    if ours not in formats():
        raise UnsupportedError(
            f"a bridge has no images in {name}: use a format of 1, 2 or 4 equal channels, such as rgba16_float"
        )
    return formats()[ours]
