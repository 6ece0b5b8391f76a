"""Arguments as bytes: what kernel parameters and push constants are packed into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .._array import Operand
from .._errors import ArgumentError, show

Locate: TypeAlias = Callable[[Operand], int]
"""Gives a buffer's address, or an image's handle, on the caller's route. Raises if it is closed or someone else's."""


@dataclass(frozen=True)
class Param:
    """A placeholder for a value that each `submit()` supplies by name. Made by `gpu.param`.

    Attributes:
        name: The keyword that `submit` takes.
    """

    name: str


def param(name: str) -> Param:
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
    return Param(name)


class Late(NamedTuple):
    """Where a `Param` goes. `encode` checks a value as any argument is checked, and returns its bytes."""

    name: str
    offset: int
    encode: Callable[[object], bytes]


Packed: TypeAlias = tuple[bytes, Sequence[Operand], Sequence[Operand], Sequence[Late]]
"""The bytes (zero where a `Param` goes), what is only read, what may be written, and the late values."""
