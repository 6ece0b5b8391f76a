"""Arguments as bytes: what kernel parameters and push constants are packed into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._array import Operand
from .._dtypes import DType, as_dtype
from .._errors import ArgumentError, show
from ._sizes import Size

Locate: TypeAlias = Callable[[Operand], int]
"""Gives a buffer's address, or an image's handle, on the caller's route. Raises if it is closed or someone else's."""


@dataclass(frozen=True)
class Param:
    """A placeholder for a value that each `submit()` supplies by name. Made by `gpu.param`.

    Attributes:
        name: The keyword that `submit` takes.
        dtype: The type of its values, for a kernel that takes its types from its arguments, as Numba's and Triton's do.
    """

    name: str
    dtype: DType | None = None


def param(name: str, dtype: object = None) -> Param:
    """Stand in for a scalar or struct argument whose value is given later, as `work.submit(name=value)`.

    Examples:
        x = bridge.empty(2, "i4")
        with bridge.record() as work:
            work.fill(x, gpu.param("number"))
        work.submit(number=5)
        assert x.numpy().tolist() == [5, 5]
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ArgumentError(f"a parameter's name must be a Python identifier, not {show(name)}")
    return Param(name, None if dtype is None else as_dtype(dtype))


class Late(NamedTuple):
    """Where a `Param` goes. `encode` checks a value as any argument is checked, and returns its bytes."""

    name: str
    offset: int
    encode: Callable[[object], bytes]
    dtype: DType | None = None
    """Where the value is plain numbers: their type, with their shape if there are several."""


class Range(NamedTuple):
    """The `size` bytes from `start` of a buffer, or of a memory that a program knows by its number.

    With no size, a pointer to `start` may reach the whole buffer.
    """

    memory: Any
    start: Size
    size: Size | None = None


class Relocation(NamedTuple):
    """The eight bytes at `at` of an argument block. They get an address or an image's handle once a route is known."""

    at: int
    target: Operand | Range | int
    """A buffer or an image, a range of memory, or an address that the user gave as an integer."""
    writes: bool
    align: int = 1
    what: str = ""
    """Names the parameter in errors."""
    table: bool = False
    """Whether the parameter is a `T**`, so that the code follows addresses which `target` holds."""


class ArgumentBlock(NamedTuple):
    """Checked arguments, the same for every route. `data` is zero where a relocation or a late value goes."""

    data: bytes = b""
    relocations: Sequence[Relocation] = ()
    late: Sequence[Late] = ()


Packed: TypeAlias = tuple[bytes, Sequence[Operand], Sequence[Operand], Sequence[Late]]
"""The bytes (zero where a `Param` goes), what is only read, what may be written, and the late values."""
