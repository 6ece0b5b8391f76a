"""A module's `__device__` and `__constant__` variables, which all its kernels share."""

from __future__ import annotations

import ctypes
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..code.cuda.binaries._contents import Symbol
from ..code.cuda.binaries._declarations import NAME, integer
from ..code.cuda.binaries._mangling import same_in_every_build, variable_name
from ._sanitizing import Allocation
from .translate._context import function_address
from .translate._syntax import BITS, Source, Uncovered

_ALIGNMENT = 256
_ADDRESS = re.compile(rf"(?:(0[xX][fF0]+)\()?(?:generic\()?({NAME})\)?(?:\+(-?\w+))?\)?")


class Variables:
    """Each gets its memory when it is first asked for. The caller keeps other threads out."""

    def __init__(self) -> None:
        self.allocations: dict[object, Allocation] = {}
        self._arrays: list[NDArray[Any]] = []

    def find(self, source: Source, symbol: str) -> Allocation:
        """A variable of `source`, which is the same one for every build of the module. Raises `Uncovered`."""
        variable = source.variables[symbol]
        size = variable.size or BITS[variable.type] // 8 * (variable.initial.count(",") + 1)
        # A compiler numbers its own strings and tables afresh in each build.
        key = (source, symbol) if Symbol(symbol, size, "global").internal else (same_in_every_build(symbol), size)
        if key not in self.allocations:
            align = max(variable.align, _ALIGNMENT)
            self._arrays.append(array := np.zeros(size + 2 * align, "u1"))
            address = array.ctypes.data + -array.ctypes.data % align
            self.allocations[key] = Allocation(address, size, f"the variable `{variable_name(symbol)}`")
            try:
                items = "".join(variable.initial.split()).split(",")
                data = b"".join(self._encode(source, item, variable.type) for item in items if item)
            except (ValueError, OverflowError, Uncovered):
                del self.allocations[key]
                raise Uncovered(f"the initial value of {variable_name(symbol)}") from None
            ctypes.memmove(address, data, min(len(data), size))
        return self.allocations[key]

    def _encode(self, source: Source, item: str, kind: str) -> bytes:
        if item.isdecimal() and kind[0] in "bsu" and item[0] != "0":
            value = int(item)
        elif match := _ADDRESS.fullmatch(item):
            mask, name, offset = match.groups()
            if name not in source.declared and (name not in source.variables or source.variables[name].is_extern):
                raise ValueError(name)
            value = function_address(name) if name in source.declared else self.find(source, name).address
            value = value + integer(offset or "0") >> (max(int(mask, 16).bit_length() - 8, 0) if mask else 0)
        elif re.match("0[fFdD]", item):
            value = int(item[2:], 16)
        elif kind in ("f32", "f64"):
            return struct.pack("<f" if kind == "f32" else "<d", float(item))
        else:
            value = integer(item)
        return (value % (1 << BITS[kind])).to_bytes(BITS[kind] // 8, "little")
