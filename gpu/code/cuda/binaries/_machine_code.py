"""The one fact that a cubin records only in its instructions: whether a kernel synchronizes the whole grid.

`this_grid().sync()` finds its barrier through two environment registers, which machine code reads from constant bank 0,
and traps if there is none. From Volta on, an instruction has 128 bits, and the low 64 hold all that matters here.
"""

from __future__ import annotations

import numpy as np

_TRAP = 0x95C
_UNIFORM_LOAD = 0x7AC  # its offset stands one bit lower than that of other instructions
_CONSTANT_FORMS = (3, 5)  # bits 9 to 11 of an instruction that has a constant operand
_ENVIRONMENT = {7: 0x8C, 8: 0x8C, 9: 0x44, 10: 0x254, 11: 0x254, 12: 0x254}
"""For each generation, where the first of the two registers lies in the bank, as nvdisasm shows it."""


def synchronizes_grid(code: bytes, architecture: int) -> bool | None:
    """Whether `code` does. None for a generation whose instructions are not known here."""
    first = _ENVIRONMENT.get(architecture // 10)
    if first is None:
        return None
    words = np.frombuffer(code, "<u8", len(code) // 8)[::2]
    opcodes = words & 0xFFF
    if _TRAP not in opcodes:
        return False
    places = np.where(opcodes == _UNIFORM_LOAD, words >> 37, words >> 38) & 0x1FFFFF  # the bank, then the offset
    read = places[np.isin(opcodes >> 9, _CONSTANT_FORMS)]
    return first in read and first + 4 in read
