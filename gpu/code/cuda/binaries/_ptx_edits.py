"""Changes to PTX that has been through `clean`. Every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ._contents import DEVICE_RUNTIME, FROM_THE_DRIVER
from ._ptx import FUNCTION, statements

_MOST_REGISTERS = 255
_LEAST_REGISTERS = 24  # that ptxas accepts as a limit


def with_version(ptx: str, isa: tuple[int, int]) -> str:
    """PTX that claims an older version. An assembler refuses it if it uses anything that came later."""
    return re.sub(r"\.version\s+\d+\.\d+", ".version {}.{}".format(*isa), ptx, count=1)


def with_register_limits(ptx: str, registers: Mapping[str, int]) -> str:
    """PTX whose kernels stay within so many registers, rounded up to the lots of 8 that they are dealt in."""

    def limited(match: re.Match[str]) -> str:
        if match[2] not in registers:
            return match[0]
        most = min(max(-(-registers[match[2]] // 8) * 8, _LEAST_REGISTERS), _MOST_REGISTERS)
        if own := re.search(r"\.maxnreg\s+(\d+)", match[3]):
            return match[1] + match[3].replace(own[0], f".maxnreg {min(most, int(own[1]))}")
        return f"{match[1]} .maxnreg {most}{match[3]}"

    return re.sub(r"(\.entry\s++([\w$%]++)(?:\s*+\([^()]*+\))?+)(?!\s*+;)([^{};]*+)", limited, ptx)


def unresolved_calls(ptx: str) -> tuple[set[str], set[str]]:
    """The functions that PTX wants from CUDA's device runtime, and those that it wants from other files."""
    names = {match[2] for found in re.finditer(r"\.extern\s+", ptx) if (match := FUNCTION.match(ptx, found.end()))}
    runtime = set(filter(DEVICE_RUNTIME.match, names))
    return runtime, names - runtime - FROM_THE_DRIVER


def without_calls(ptx: str, names: Collection[str]) -> str:
    """PTX in which a function that calls one of `names` only traps. The other kernels then load with no linking."""
    if not names:
        return ptx
    mentions = re.compile(rf"(?<![\w$])(?:{'|'.join(map(re.escape, names))})(?![\w$])")
    pieces: list[str] = []
    done = 0
    for head, body, end in statements(ptx, 0):
        if body and FUNCTION.search(head) and mentions.search(body):
            pieces += ptx[done : end - len(body)], " trap; " + "\n" * body.count("\n")
            done = end
    return "".join(pieces) + ptx[done:]
