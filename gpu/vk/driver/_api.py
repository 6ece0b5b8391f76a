"""The raw Vulkan API: the `vulkan` package's types and constants, loaded on first use, and result checking.

Calls go through plain function pointers. The package's own wrappers cost tens of microseconds each, lose nested
structs that are copied into arrays, and share callback slots with every other user in the process.
"""

from __future__ import annotations

import ctypes
import operator
import re
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

from ..._advice import loader_name, to_install
from ..._errors import ArgumentError, DeviceLostError, OutOfMemoryError, UnavailableError, VulkanError, show

Raw: TypeAlias = Any
"""A cffi handle, struct or function pointer."""

DEVICE_LOST = -4
QUEUE_FAMILY_IGNORED = 0xFFFFFFFF
QUEUE_FAMILY_EXTERNAL = 0xFFFFFFFE

_OUT_OF_MEMORY = (-1, -2)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-z])(?=[0-9])|(?<=ID)(?=[A-Z])")


class _Vulkan:
    """`vk.ffi`, `vk.lib`, `vk.NULL`, and every constant without its `VK_` prefix."""

    def __getattr__(self, name: str) -> Any:
        package = _package()
        if name in ("ffi", "lib"):
            value = getattr(package, name)
        else:
            value = package.ffi.NULL if name == "NULL" else getattr(package.lib, f"VK_{name}")
        setattr(self, name, value)
        return value


vk = _Vulkan()


class Functions:
    """A table of entry points, each looked up the first time that it is named."""

    def __init__(self, look_up: Callable[[bytes], Raw]) -> None:
        self._look_up = look_up

    def __getattr__(self, name: str) -> Raw:
        pointer = self._look_up(name.encode())
        if not pointer:
            raise UnavailableError(f"the Vulkan driver has no {name}: its extension or API version is not enabled")
        function = vk.ffi.cast(f"PFN_{name}", pointer)
        setattr(self, name, function)
        return function


def new(struct: str, /, **fields: Any) -> Raw:
    """Allocate a struct with its sType set. Strings, lists and structs that it points to live as long as it does."""
    ffi = vk.ffi
    pointer_type, members, structure_type = _layout(struct)
    pointer = ffi.new(pointer_type)
    if structure_type is not None:
        pointer.sType = structure_type
    kept = []
    for name, value in fields.items():
        if value is None:
            continue
        kept.append(value)
        member = members[name]
        if member.kind == "pointer" and isinstance(value, str):
            value = ffi.new("char[]", value.encode(errors="replace"))
        elif member.kind == "pointer" and isinstance(value, list):
            value = array(member.item.cname, value) if value else vk.NULL
        elif member.kind in ("struct", "union") and isinstance(value, ffi.CData):
            value = value[0]
        kept.append(value)
        setattr(pointer, name, value)
    return _keeping(pointer, kept)


def array(item: str, values: list[Any]) -> Raw:
    """Allocate an array of numbers, handles, strings, or structs from `new`."""
    ffi = vk.ffi
    values = [ffi.new("char[]", value.encode()) if isinstance(value, str) else value for value in values]
    by_value = ffi.typeof(item).kind == "struct"
    copies = [value[0] if by_value and isinstance(value, ffi.CData) else value for value in values]
    return _keeping(ffi.new(f"{item}[{len(values)}]", copies), values)  # ffi.gc forgets the length of an open array


def chain(*structs: Raw | None) -> Raw | None:
    """Link structs through pNext, skipping None, and return the first."""
    present = [struct for struct in structs if struct is not None]
    for first, second in pairwise(present):
        first.pNext = second
    return _keeping(present[0], present) if present else None


def enumerate_all(function: Raw, item: str, *arguments: Raw) -> Raw:
    """Make one of Vulkan's count-then-fill queries, and return the array."""
    count = vk.ffi.new("uint32_t *")
    check(function(*arguments, count, vk.NULL) or 0, f"the query for {item}")
    items = vk.ffi.new(f"{item}[]", count[0])
    check(function(*arguments, count, items) or 0, f"the query for {item}")
    return items if count[0] == len(items) else vk.ffi.new(f"{item}[]", list(items[0 : count[0]]))


def text(characters: Raw) -> str:
    """Decode a C string."""
    return str(vk.ffi.string(characters).decode(errors="replace"))


def to_int(handle: Raw) -> int:
    """A handle or pointer as an integer."""
    return int(vk.ffi.cast("uintptr_t", handle))


def from_user(value: object, kind: str) -> Raw:
    """Turn a handle or pointer given as an integer, a cffi object or a ctypes object into a `kind`."""
    number: Any = value
    if isinstance(value, vk.ffi.CData):
        is_struct = vk.ffi.typeof(value).kind == "struct"
        number = to_int(vk.ffi.addressof(value) if is_struct else value)
    elif isinstance(value, ctypes.Structure):
        number = ctypes.addressof(value)
    elif isinstance(value, ctypes._Pointer):
        number = ctypes.cast(value, ctypes.c_void_p).value or 0
    elif isinstance(value, ctypes._SimpleCData):
        number = value.value or 0
    try:
        number = operator.index(number)
    except TypeError:
        raise ArgumentError(f"a {kind} must be an integer, a cffi or a ctypes handle, not {show(value)}") from None
    if not 0 < number < 1 << 64:
        raise ArgumentError(f"the {kind} is null" if number == 0 else f"{number} is not a {kind}")
    return vk.ffi.cast(kind, number)


def check(result: int, call: str, subject: object = None) -> None:
    """Raise the error for a negative VkResult."""
    if result >= 0:
        return
    name = vk.ffi.typeof("VkResult").elements.get(result, f"VkResult {result}")
    message = f"{call} failed with {name}" + (f" for {subject}" if subject else "")
    kind = DeviceLostError if result == DEVICE_LOST else OutOfMemoryError if result in _OUT_OF_MEMORY else VulkanError
    raise kind(message, call, result)


@cache
def _package() -> Any:
    try:
        import vulkan
    except OSError:
        raise UnavailableError(
            f"the Vulkan loader ({loader_name()}) is not installed: {to_install('loader')}"
        ) from None
    return vulkan


@cache
def _layout(struct: str) -> tuple[Raw, dict[str, Raw], int | None]:
    members = {name: field.type for name, field in vk.ffi.typeof(struct).fields}
    constant = "STRUCTURE_TYPE_" + _WORD_BREAK.sub("_", struct.removeprefix("Vk")).upper()
    constant = re.sub(r"VULKAN_1(\d)", r"VULKAN_1_\1", constant).replace("WIN_32", "WIN32")
    return vk.ffi.typeof(f"{struct} *"), members, getattr(vk, constant) if "sType" in members else None


def _keeping(owner: Raw, kept: list[Any]) -> Raw:
    """`owner`, made to keep `kept` alive.

    The destructor only holds the list. It is a built-in method, because a Ctrl-C in a Python destructor is lost.
    """
    return vk.ffi.gc(owner, {None: kept}.get)
