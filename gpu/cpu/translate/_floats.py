"""Arithmetic, comparisons and conversions. include/floats.h has the functions that they call.

A 16-bit float is widened, worked on in double precision and rounded once. An approximate instruction is as exact as the
host's library.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ._context import Context, c_type, translates, uncovered
from ._integers import COMPARISONS, FLOATS, arithmetic, formula, pack
from ._syntax import BITS, Instruction, Operand

_FORMULAS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "rcp": "1 / {0}", "neg": "-{0}",
    "fma": "fused({0}, {1}, {2})", "mad": "fused({0}, {1}, {2})", "sqrt": "root({0})", "abs": "magnitude({0})",
    "rsqrt": "1 / root(double({0}))", "min": "lesser({0}, {1})", "max": "greater({0}, {1})",
    "copysign": "with_sign({1}, {0})", "sin": "__builtin_sinf({0})", "cos": "__builtin_cosf({0})",
    "ex2": "power_of_two({0})", "lg2": "__builtin_log2f({0})", "tanh": "__builtin_tanhf({0})",
}  # fmt: skip
_DIRECTED = {
    "add": "add, {0}, {1}", "sub": "add, {0}, -{1}", "mul": "multiply, {0}, {1}", "div": "divide, {0}, {1}",
    "rcp": "divide, decltype(+{0})(1), {0}", "sqrt": "root, {0}", "fma": "fma, {0}, {1}, {2}",
    "mad": "fma, {0}, {1}, {2}",
}  # fmt: skip
_MODES = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}
_FRACTIONS = {"f16": 10, "bf16": 7}
_LEAST_NORMAL = {"f32": "0x1p-126f", "f16": "0x1p-14f"}
_SCALED = {"mul": (0,), "div": (0,), "fma": (0, 2), "mad": (0, 2)}
"""The operands that double a result if they are doubled."""
_QUARTERS = {"e4m3x2": 3, "e5m2x2": 2}
"""The pairs of 8-bit floats, and how many bits of fraction each stores."""
_TESTS = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in COMPARISONS.items()},
    "lo": "{0} < {1}", "ls": "{0} <= {1}", "hi": "{0} > {1}", "hs": "{0} >= {1}",
    "ne": "{0} < {1} || {0} > {1}", "equ": "!({0} < {1} || {0} > {1})", "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})", "leu": "!({0} > {1})", "gtu": "!({0} <= {1})", "geu": "!({0} < {1})",
    "num": "{0} == {0} && {1} == {1}", "nan": "{0} != {0} || {1} != {1}",
}  # fmt: skip
_COMBINATIONS = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "__builtin_isfinite({0})", "infinite": "__builtin_isinf({0})", "number": "{0} == {0}",
    "notanumber": "{0} != {0}", "normal": "{0} == 0 || __builtin_isnormal({0})",
    "subnormal": "{0} != 0 && __builtin_isfinite({0}) && !__builtin_isnormal({0})",
}  # fmt: skip


@translates(" ".join(_FORMULAS), "rn rz rm rp approx full ftz sat relu NaN xorsign abs lo hi wide cc")
def _arithmetic(c: Context, i: Instruction) -> str:
    (kind,) = i.types
    if kind not in FLOATS:
        return arithmetic(c, i)
    mode, element = _mode(i), kind.removesuffix("x2")
    template = _FORMULAS[i.op] if mode == "rn" else f"rounded(Rounding::{mode}, Operation::{_DIRECTED[i.op]})"
    if f"{{{len(i.args) - 1}}}" in template or f"{{{len(i.args) - 2}}}" not in template:
        raise uncovered(i)
    if mode != "rn" and (i.op, kind) == ("fma", "f32"):
        template = f"fused(Rounding::{mode}, {{0}}, {{1}}, {{2}})"
    if i.op == "div" and "approx" in i.flags:
        template = "quick_quotient({0}, {1})"
    if "xorsign" in i.flags:
        template = f"with_sign_of_product({template.format('magnitude({0})', 'magnitude({1})')}, {{0}}, {{1}})"
    if "NaN" in i.flags:
        template = f"{{0}} != {{0}} || {{1}} != {{1}} ? {{0}} + {{1}} : {template}"
    if element in _FRACTIONS and i.op == "fma":
        template = "fused_to_odd({0}, {1}, {2})"
    rows = _elements(c, i, i.args[1:], kind)
    values = [template.format(*row) for row in rows]
    if "ftz" in i.flags and i.op in _SCALED and "approx" not in i.flags and element in _LEAST_NORMAL:
        values = [_unless_tiny(template, row, element, i) for row in rows]
    results = [_finished(value, element, i, "rn") for value in values]
    return c.put(i.args[0], kind, _joined(results))


def _unless_tiny(template: str, row: Sequence[str], element: str, i: Instruction) -> str:
    """A result is flushed if it is too small before it is rounded to a denormal, which twice the result shows."""
    doubled = template.format(*(f"({each} * 2)" if at in _SCALED[i.op] else each for at, each in enumerate(row)))
    if fraction := _FRACTIONS.get(element):
        doubled = f"widen<{fraction}>(narrow({doubled}, {fraction}, Rounding::rn))"
    return f"unless_tiny({template.format(*row)}, {_LEAST_NORMAL[element]}, [&] {{ return {doubled}; }})"


@translates("setp set", " ".join([*_TESTS, *_COMBINATIONS, "ftz"]))
def _compare(c: Context, i: Instruction) -> str:
    kind = i.types[-1]
    (test,) = i.flags & _TESTS.keys()
    template = "{0} != {1}" if test == "ne" and kind not in FLOATS else _TESTS[test]
    tests = [f"({template.format(*row)})" for row in _elements(c, i, i.args[1:3], kind)]
    if i.op == "setp" and isinstance(i.args[0], list) and len(tests) == 1:
        tests.append(f"!{tests[0]}")
    for name in i.flags & _COMBINATIONS.keys():
        tests = [f"({each} {_COMBINATIONS[name]} {c.get(i.args[3], 'pred')})" for each in tests]
    if i.op == "set":
        result = i.types[0]
        true = {"f32": "1.0f", "f16": "0x3c00", "bf16": "0x3f80"}.get(result.removesuffix("x2"), "-1")
        return c.put(i.args[0], result, _joined([f"({each} ? {true} : 0)" for each in tests]))
    if not isinstance(i.args[0], list):
        return c.put(i.args[0], "pred", tests[0])
    first, second = i.args[0]
    return f"{{ const bool p = {tests[0]}, q = {tests[1]}; {c.put(first, 'pred', 'p')} {c.put(second, 'pred', 'q')} }}"


@translates("slct")
def _select_by_sign(c: Context, i: Instruction) -> str:
    return formula(c, i, "{2} >= 0 ? {0} : {1}", f"{i.types[0]} {i.types[0]} {i.types[0]} T")


@translates("testp", " ".join(_CLASSES))
def _classify(c: Context, i: Instruction) -> str:
    return formula(c, i, _CLASSES[min(i.flags)], "pred T")


@translates("cvt", "rn rz rm rp rni rzi rmi rpi rna ftz sat relu satfinite pack s4 u4 s2 u2")
def _convert(c: Context, i: Instruction) -> str:
    if "pack" in i.flags:
        return pack(c, i)
    to, source = i.types
    mode, element = _mode(i), to.removesuffix("x2")
    if fraction := _QUARTERS.get(source):
        pair = [f"widen_byte({c.get(i.args[1], source)} >> {shift}, {fraction})" for shift in (0, 8)]
        return c.put(i.args[0], to, _joined([_finished(value, element, i, mode) for value in pair]))
    if source not in FLOATS:
        value = c.get(i.args[1], source)
        if to not in FLOATS:
            return c.put(i.args[0], to, f"saturated<{c_type(to)}>({value})" if "sat" in i.flags else value)
        values = [f"to_odd({value})" if element in _FRACTIONS else value]
    else:  # of two sources, the first goes to the upper half
        values = [row[0] for operand in reversed(i.args[1:]) for row in _elements(c, i, [operand], source)]
    if to == "tf32":
        rounding = f"Rounding::{mode}, {int('rna' in i.flags)}, {int('satfinite' in i.flags)}"
        return c.put(i.args[0], to, f"to_tf32({_limited(values[0], i)}, {rounding})")
    if fraction := _QUARTERS.get(to):
        low, high = (f"narrow_to_byte({_limited(value, i)}, {fraction})" for value in values)
        return c.put(i.args[0], to, f"{low} | {high} << 8")
    if to not in FLOATS:
        value = f"float({values[0]})" if source in _FRACTIONS else values[0]  # a double's NaN converts differently
        return c.put(i.args[0], to, f"to_integer<{c_type(to)}>({value}, Rounding::{mode})")
    if i.flags & {"rni", "rzi", "rmi", "rpi"}:
        values = [f"whole({value}, Rounding::{mode})" for value in values]
    elif mode != "rn" and element not in _FRACTIONS:
        values = [f"to_real<{c_type(to)}>({value}, Rounding::{mode})" for value in values]
    return c.put(i.args[0], to, _joined([_finished(value, element, i, mode) for value in values]))


def sum_of(kind: str, a: str, b: str) -> str:
    """The sum of two values of any type, for an atomic."""
    if (fraction := _FRACTIONS.get(kind.removesuffix("x2"))) is None:
        return f"{a} + {b}"
    shifts = range(0, BITS[kind], 16)
    sums = (f"double(widen<{fraction}>({a} >> {shift})) + widen<{fraction}>({b} >> {shift})" for shift in shifts)
    return _joined([f"narrow({each}, {fraction}, Rounding::rn)" for each in sums])


def _mode(i: Instruction) -> str:
    return next((_MODES[flag[:2]] for flag in i.flags if flag.removesuffix("i") in _MODES), "rn")


def _elements(c: Context, i: Instruction, operands: Sequence[Operand], kind: str) -> list[list[str]]:
    """For each element of `kind`, the lower first, that element of every operand as a number."""
    element = kind.removesuffix("x2")
    flush = _flush(element, i)
    values = [c.get(operand, kind) for operand in operands]
    if element not in _FRACTIONS:
        return [[flush(value) for value in values]]
    widen = f"double(widen<{_FRACTIONS[element]}>({{}}))"
    return [[widen.format(flush(f"u16({value} >> {shift})")) for value in values] for shift in range(0, BITS[kind], 16)]


def _limited(value: str, i: Instruction) -> str:
    if "sat" in i.flags:
        value = f"clamped_to_unit({value})"
    return f"rectified({value})" if "relu" in i.flags else value


def _finished(value: str, element: str, i: Instruction, mode: str) -> str:
    value = _limited(value, i)
    if fraction := _FRACTIONS.get(element):
        bits = f"narrow({value}, {fraction}, Rounding::{mode})"
        return f"finite<{fraction}>({bits})" if "satfinite" in i.flags else _flush(element, i)(bits)
    return _flush(element, i)(f"{c_type(element)}({value})")


def _flush(element: str, i: Instruction) -> Callable[[str], str]:
    """A conversion flushes only its 32-bit side, and one to half precision flushes nothing."""
    if "ftz" not in i.flags or element not in FLOATS or (i.op == "cvt" and (element != "f32" or i.types[0] == "f16")):
        return str
    return (f"flushed<{_FRACTIONS[element]}>({{}})" if element in _FRACTIONS else "flushed({})").format


def _joined(elements: list[str]) -> str:
    return elements[0] if len(elements) == 1 else f"u16({elements[0]}) | u32({elements[1]}) << 16"
