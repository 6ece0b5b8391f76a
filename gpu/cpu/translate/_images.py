"""Textures and surfaces. runtime/images.cpp reads and writes their texels."""

from __future__ import annotations

from ._context import Context, c_type, translates, uncovered
from ._syntax import BITS, Instruction, Operand

_SHAPES = {
    "1d": "line", "2d": "plane", "3d": "volume", "a1d": "lines", "a2d": "planes", "cube": "cube", "acube": "cubes",
}  # fmt: skip
_AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}


def _located(c: Context, i: Instruction, operand: Operand, kind: str) -> tuple[str, str, str]:
    """The handle and shape, the layer, and the coordinates as a list in braces."""
    (shape,) = i.flags & _SHAPES.keys()
    if not isinstance(operand, list) or len(operand) != 2:
        raise uncovered(i)
    coordinates = _items(operand[1])
    layer = c.get(coordinates.pop(0), "u32") if shape.startswith("a") else "0"
    image = f"{c.get(operand[0], 'u64')}, Shape::{_SHAPES[shape]}, {c.place(i)}"
    return image, layer, _braced(c, coordinates[: _AXES[shape]], kind)


def _items(operand: Operand) -> list[Operand]:
    return [*operand] if isinstance(operand, list) else [operand]


def _braced(c: Context, operands: list[Operand], kind: str) -> str:
    return "{" + ", ".join(c.get(operand, kind) for operand in operands) + "}"


@translates("tex tld4", f"{' '.join(_SHAPES)} v4 base level grad r g b a")
def _sample(c: Context, i: Instruction) -> str:
    kind, coordinate = i.types
    results, more = _items(i.args[0]), i.args[2:]
    # Integer coordinates are for textures over linear memory, which an image is not.
    if (
        BITS[kind] != 32
        or coordinate != "f32"
        or len(results) != 4
        or len(more) != ("level" in i.flags) + 2 * ("grad" in i.flags)
    ):
        raise uncovered(i)
    image, layer, point = _located(c, i, i.args[1], "f32")
    if i.op == "tld4":
        texel = f"gather({image}, {layer}, {point}, {'rgba'.index(min(i.flags & set('rgba')))})"
    elif "grad" in i.flags:
        slopes = ", ".join(_braced(c, _items(each)[:3], "f32") for each in more)
        texel = f"sample({image}, {layer}, {point}, level_for({image}, {slopes}))"
    else:
        texel = f"sample({image}, {layer}, {point}, {c.get(more[0], 'f32') if more else 0})"
    channels = (c.put(each, "b32", f"x.bits[{at}]") for at, each in enumerate(results))
    return f"{{ const Texel x = {texel}; {' '.join(channels)} }}"


@translates("suld sust", f"b {' '.join(_SHAPES)} v2 v4 trap clamp zero ca cg cs cv wb wt")
def _surface(c: Context, i: Instruction) -> str:
    (kind,), (beyond,) = i.types, i.flags & {"trap", "clamp", "zero"}
    where, parts = (i.args[1], _items(i.args[0])) if i.op == "suld" else (i.args[0], _items(i.args[1]))
    image, layer, point = _located(c, i, where, "s32")
    vector = f"{c_type(kind)}, {len(parts)}"
    find = f"char* p = surface_bytes({image}, {layer}, {point}, {len(parts) * BITS[kind] // 8}, Beyond::{beyond});"
    if i.op == "sust":
        defined = c.require_defined(i, c.mark(parts), "store")
        return f"{{ {find} {defined} if (p) store(p, Elements<{vector}>{_braced(c, parts, kind)}); }}"
    loads = (c.put(each, kind, f"p ? load<{vector}>(p)[{at}] : 0") for at, each in enumerate(parts))
    return f"{{ {find} {' '.join(loads)} }}"
