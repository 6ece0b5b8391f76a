"""Tensor cores. A fragment's elements lie where PTX says for `mma`; runtime/products.cpp multiplies them."""

from __future__ import annotations

import re

from ._context import Context, translates, uncovered
from ._memory import check, mark_loaded, marks_stored, pointer, require_storable, shared_pointer, site
from ._syntax import BITS, Instruction, Operand

_SHAPES = "m16n16k16 m32n8k16 m8n32k16 m16n16k8 m8n8k4 m8n8k16 m16n8k4 m16n8k8 m16n8k16 m16n8k32"
_MEET = "exchange(WarpOp::sync, ~0u, 0);"


def _shape(i: Instruction) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", min(i.flags & set(_SHAPES.split()))))
    return m, n, k


def _registers(operand: Operand, kind: str) -> tuple[list[Operand], str]:
    """A fragment's registers, and the type that holds each."""
    return operand if isinstance(operand, list) else [operand], "b64" if kind == "f64" else "b32"


def _array(c: Context, name: str, operand: Operand, kind: str, *, filled: bool = True) -> str:
    registers, held = _registers(operand, kind)
    values = ", ".join(c.get(each, held) for each in registers) if filled else ""
    marks = ", ".join(map(c.mark, registers)) if filled else ", ".join(["never_written"] * len(registers))
    marks = f"Mark {name}_marks[] = {{{marks}}};" if c.unit.sanitize else f"Mark* {name}_marks = nullptr;"
    return f"u{BITS[held]} {name}[{len(registers)}] = {{{values}}}; {marks}"


def _assigned(c: Context, name: str, operand: Operand, kind: str) -> str:
    registers, held = _registers(operand, kind)
    return " ".join(
        c.put(each, held, f"{name}[{at}]") + c.put_mark(each, f"{name}_marks[{at}]")
        for at, each in enumerate(registers)
    )


@translates("wmma mma", f"{_SHAPES} mma sync aligned row col rn satfinite")
def _multiply(c: Context, i: Instruction) -> str:
    d, a, b, addend = i.types if len(i.types) == 4 else (i.types[0], "f16", "f16", i.types[-1])
    if _shape(i) == (8, 8, 4) and a != "f64":  # which works in quarters of a warp
        raise uncovered(i)
    kinds = {"d": d, "a": a, "b": b, "c": addend}
    arrays = (_array(c, name, each, kinds[name], filled=name != "d") for name, each in zip("dabc", i.args, strict=True))
    types = ", ".join(f"Element::{kinds[name]}" for name in "abcd")
    product = "{{{}, {}, {}}}, {}, {}".format(*_shape(i), types, int("satfinite" in i.flags))
    fragments = ", ".join(f"{{{name}, {name}_marks}}" for name in "abcd")
    return (
        f"{{ {' '.join(arrays)} static constexpr Product product{{{product}}}; "
        f"Share own{{product, {{{fragments}}}}}; exchange(WarpOp::product, ~0u, u64(&own)); "
        f"{_assigned(c, 'd', i.args[0], d)} }}"
    )


@translates("wmma", f"{_SHAPES} load store a b c d sync aligned row col global shared")
def _move_fragment(c: Context, i: Instruction) -> str:
    (kind,), (matrix,), (m, n, k), stores = i.types, i.flags & set("abcd"), _shape(i), "store" in i.flags
    address, fragment = i.args[:2] if stores else i.args[1::-1]
    size, (rows, columns) = BITS[kind] // 8, {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    major, minor, natural = ("row", "column", columns) if "row" in i.flags else ("column", "row", rows)
    stride = c.get(i.args[2], "u32") if len(i.args) > 2 else natural
    place = f"{c.get(address, 'u64')} + (u64(cell.{major}) * {stride} + cell.{minor}) * {size}"
    start = shared_pointer(c, i, f"u32({place})", size, writes=stores) if "shared" in i.flags else f"(char*)({place})"
    own = f"(char*)x + e * {size}"
    copy = f"__builtin_memcpy(p, {own}, {size});" if stores else f"__builtin_memcpy({own}, p, {size});"
    mark = f"x_marks[e * {size} / sizeof *x]"
    if c.unit.sanitize and stores:
        copy += marks_stored(c, i, address, size, [mark]) + require_storable(c, i, address, mark)
    elif c.unit.sanitize:
        copy += f"{mark} = all_of({mark}, {mark_loaded(c, i, address, size)});"
    return (
        f"{{ {_array(c, 'x', fragment, kind, filled=stores)} {_MEET} for (u32 e = 0; e < sizeof x / {size}; ++e) {{ "
        f"const Cell cell = cell_of('{matrix}', {{{m}, {n}, {k}}}, {size}, e); char* p = {start}; "
        f"{check(c, i, address, size, 'write' if stores else 'read', own)} {copy} }} "
        f"{_MEET} {'' if stores else _assigned(c, 'x', fragment, kind)} }}"
    )


@translates("ldmatrix stmatrix", "sync aligned m8n8 x1 x2 x4 trans shared")
def _move_matrices(c: Context, i: Instruction) -> str:
    stores = i.op == "stmatrix"
    address, fragment = i.args if stores else i.args[::-1]
    count = len(_registers(fragment, "f16")[0])
    if i.types != ("b16",) or f"x{count}" not in i.flags:
        raise uncovered(i)
    row = f"lane() < {8 * count} ? {pointer(c, i, address, 16, writes=stores)} : nullptr"
    call = f"({row}, {site(c, i, address, 16)}, {count}, {int('trans' in i.flags)}, x, x_marks);"
    move = f"store_matrices{call}" if stores else f"load_matrices{call} {_assigned(c, 'x', fragment, 'f16')}"
    return f"{{ {_array(c, 'x', fragment, 'f16', filled=stores)} {move} }}"


@translates("movmatrix", "sync aligned m8n8 trans")
def _transpose(c: Context, i: Instruction) -> str:
    return (
        f"{{ {_array(c, 'x', i.args[1], 'f16')} transpose_matrix(x, x_marks); {_assigned(c, 'x', i.args[0], 'f16')} }}"
    )
