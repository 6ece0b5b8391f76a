"""Reading and writing the descriptions that travel with exported handles. Calls no driver."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np

from ..._dtypes import DType, as_dtype, as_shape, whole_number
from ..._errors import ArgumentError, show
from ...vk import DeviceInfo
from ...vk.driver._physical import as_uuid
from ...vk.memory._formats import find_format
from ...vk.memory._native_image import ImageSpec

VERSION = 1

_MAX_BYTES = 1 << 48
_MAX_DIMENSIONS = 32
_MAX_NESTING = 8
_DTYPE_NAME = re.compile(r"[|<]?(?!a)\w+")
"""One plain name. NumPy would parse anything longer as a record, and warns of names that start with "a"."""


def header(kind: str, device: DeviceInfo) -> dict[str, object]:
    """What every description starts with."""
    return {"version": VERSION, "kind": kind, "device_uuid": str(device.uuid), "driver_uuid": str(device.driver_uuid)}


def dtype_to_json(dtype: DType) -> object:
    """A name such as "float32", or for a record its size and fields."""
    if not dtype.fields:
        return dtype.name if dtype.kind != "V" or "float" in dtype.name else dtype.str
    fields = [
        {"name": name, "dtype": dtype_to_json(field[0].base), "shape": list(field[0].shape), "offset": field[1]}
        for name, field in dtype.fields.items()
    ]
    return {"itemsize": dtype.itemsize, "fields": fields}


@dataclass(frozen=True)
class Description:
    """Someone else's description. Every accessor checks what it returns."""

    fields: Mapping[str, Any]

    def check(self, kind: str, device: DeviceInfo) -> None:
        """Raise unless this describes a `kind` on that device."""
        if (version := self._get("version")) != VERSION:
            raise ArgumentError(f"the description has version {show(version)}, and this library reads {VERSION}")
        if self._get("kind") != kind:
            raise ArgumentError(f"the description is of a {show(self.fields['kind'])}, not a {kind!r}")
        self._check_uuid("device_uuid", device.uuid)
        if self.fields.get("driver_uuid") is not None:  # CUDA has no way to tell it
            self._check_uuid("driver_uuid", device.driver_uuid)

    def number(self, name: str, least: int = 0) -> int:
        """A whole number that must be there."""
        return whole_number(self._get(name), f"the description's {name}", least, _MAX_BYTES)

    def optional(self, name: str, least: int = 0) -> int | None:
        """A whole number, or None."""
        return None if self.fields.get(name) is None else self.number(name, least)

    def flag(self, name: str, default: bool = False) -> bool:
        """True or false."""
        value = self.fields.get(name, default)
        if not isinstance(value, bool):
            raise ArgumentError(f"the description's {name} must be true or false, not {show(value)}")
        return value

    def array(self) -> tuple[tuple[int, ...], DType, int]:
        """A buffer's shape, dtype and offset, which fit its allocation."""
        shape, dtype, offset = _shape(self._get("shape")), _dtype(self._get("dtype")), self.optional("offset") or 0
        nbytes, size = math.prod(shape) * dtype.itemsize, self.number("size", 1)
        if offset + nbytes > size or offset % dtype.alignment:
            raise ArgumentError(f"{nbytes:,} bytes of {dtype} at offset {offset:,} do not fit a size of {size:,}")
        return shape, dtype, offset

    def image(self) -> ImageSpec:
        """An image's geometry."""
        return ImageSpec(
            find_format(self._plain("format")),
            self.number("width", 1),
            self.number("height", 1),
            self.optional("depth", 1),
            self.optional("layers", 1),
            self.optional("levels", 1) or 1,
            self.flag("cube"),
        )

    def _get(self, name: str) -> Any:
        if name not in self.fields:
            raise ArgumentError(f"the description has no {name!r}")
        return self.fields[name]

    def _plain(self, name: str) -> object:
        if not isinstance(value := self._get(name), str | int | UUID):
            raise ArgumentError(f"the description's {name} must be a string, not {show(value)}")
        return value

    def _check_uuid(self, name: str, ours: UUID) -> None:
        if as_uuid(str(theirs := self._plain(name))) != ours:
            raise ArgumentError(f"the description's {name} is {theirs}, and this bridge's is {ours}")


def _shape(given: object) -> tuple[int, ...]:
    if not isinstance(given, list | tuple) or len(given) > _MAX_DIMENSIONS:
        raise ArgumentError(f"a description's shape is a list of at most {_MAX_DIMENSIONS} sizes")
    return as_shape([whole_number(size, "a size in the description's shape", 0, _MAX_BYTES) for size in given])


def _dtype(given: object) -> DType:
    try:
        return as_dtype(_read_dtype(given, 0))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"the description's dtype is neither a name nor a record: {error}") from None


def _read_dtype(given: Any, depth: int) -> DType:
    if isinstance(given, str) and _DTYPE_NAME.fullmatch(given):
        return as_dtype(given)
    if depth > _MAX_NESTING:
        raise ValueError(f"a record may have {_MAX_NESTING} levels of records inside it at most")
    fields = given["fields"]
    layout = {
        "names": [field["name"] for field in fields],
        "formats": [(_read_dtype(field["dtype"], depth + 1), _shape(field["shape"])) for field in fields],
        "offsets": [field["offset"] for field in fields],
        "itemsize": given["itemsize"],
    }
    return np.dtype(layout)  # type: ignore[call-overload,no-any-return]
