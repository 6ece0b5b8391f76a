"""Instructions on integers, bits and predicates. include/integers.h has the functions that they call."""

from __future__ import annotations

from ._context import Context, c_type, translates, uncovered
from ._syntax import BITS, Instruction

FLOATS = frozenset({"f16", "bf16", "f16x2", "bf16x2", "f32", "f64"})

# Each is the C++, then the types of the result and of the operands, where T is the instruction's own.
_PLAIN = {
    "and": ("{0} & {1}", "T T T"), "or": ("{0} | {1}", "T T T"), "xor": ("{0} ^ {1}", "T T T"),
    "cnot": ("!{0}", "T T"), "mov": ("{0}", "T T"), "selp": ("{2} ? {0} : {1}", "T T T pred"),
    "shl": ("shift_left({0}, {1})", "T T u32"), "shr": ("shift_right({0}, {1})", "T T u32"),
    "rem": ("{0} % {1}", "T T T"), "sad": ("({0} < {1} ? {1} - {0} : {0} - {1}) + {2}", "T T T T"),
    "popc": ("__builtin_popcountll({0})", "u32 T"), "clz": ("leading_zeros({0})", "u32 T"),
    "brev": ("reversed({0})", "T T"), "fns": ("nth_set_bit({0}, {1}, {2})", "u32 u32 u32 s32"),
    "bfe": ("extract_bits({0}, {1}, {2})", "T T u32 u32"), "bfi": ("insert_bits({0}, {1}, {2}, {3})", "T T T u32 u32"),
    "prmt": ("permute({0}, {1}, {2})", "T T T T"), "lop3": ("look_up({0}, {1}, {2}, {3})", "T T T T T"),
}  # fmt: skip
_ARITHMETIC = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "div": "{0} / {1}", "neg": "-{0}", "abs": "{0} < 0 ? -{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}",
}  # fmt: skip
# For each mode of `prmt`, the selectors that the last two bits of its operand choose among, the first lowest.
_SELECTORS = {
    "f4e": 0x6543_5432_4321_3210, "b4e": 0x0123_7012_6701_5670, "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210, "ecr": 0x3210_2210_1110_0000, "rc16": 0x3232_1010_3232_1010,
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_VIDEO = {
    "vadd": "a + b", "vsub": "a - b", "vabsdiff": "a < b ? b - a : a - b", "vmin": "a < b ? a : b",
    "vmax": "a > b ? a : b", "vavrg": "(a + b + (a + b >= 0)) >> 1",
}  # fmt: skip


def formula(c: Context, i: Instruction, template: str, kinds: str) -> str:
    """The assignment of `template`, filled with the operands."""
    result, *sources = (i.types[-1] if kind == "T" else kind for kind in kinds.split())
    if len(sources) != len(i.args) - 1:
        raise uncovered(i)
    return c.put(i.args[0], result, template.format(*map(c.get, i.args[1:], sources)))


@translates(" ".join(_PLAIN))
def _plain(c: Context, i: Instruction) -> str:
    return formula(c, i, *_PLAIN[i.op])


@translates("prmt", " ".join(_SELECTORS))
def _permute_by_mode(c: Context, i: Instruction) -> str:
    return formula(c, i, f"permute({{0}}, {{1}}, {_SELECTORS[min(i.flags)]}ull >> {{2}} % 4 * 16)", "T T T T")


@translates("not")
def _not(c: Context, i: Instruction) -> str:
    return formula(c, i, "!{0}" if i.types == ("pred",) else "~{0}", "T T")


def arithmetic(c: Context, i: Instruction) -> str:
    """The integer forms of the instructions that floats have too."""
    if i.op in ("mul", "mad"):
        return _multiply(c, i)
    if i.op in ("add", "sub") and i.flags == {"cc"}:
        return _with_carry(c, i)
    if i.op in ("add", "sub") and i.flags == {"sat"}:
        return formula(c, i, f"saturated<i32>({_ARITHMETIC[i.op].replace('{0}', 'i64({0})')})", "T T T")
    if i.flags - {"relu"} or i.op not in _ARITHMETIC:
        raise uncovered(i)
    template = _ARITHMETIC[i.op].join(("rectified(", ")")) if i.flags else _ARITHMETIC[i.op]
    if i.types[0].endswith("x2"):
        half = c_type(i.types[0].removesuffix("x2"))
        operation = f"[](int a, int b) {{{{ return {template.format('a', 'b')}; }}}}"
        template = f"each_element<{half}, {half}, false>({{0}}, {{1}}, 0, {operation})"
    return formula(c, i, template, "T " * (2 if i.op in ("neg", "abs") else 3))


@translates("mul24 mad24 madc", "lo hi cc")
def _multiply(c: Context, i: Instruction) -> str:
    (kind,) = i.types
    if not i.flags <= {"lo", "hi", "wide", "cc"}:
        raise uncovered(i)
    wide, bits = f"{'i' if kind[0] == 's' else 'u'}{2 * BITS[kind]}", BITS[kind]
    a, b = (c.get(operand, kind) for operand in i.args[1:3])
    if i.op.endswith("24"):
        a, b, bits = f"extract_bits({a}, 0, 24)", f"extract_bits({b}, 0, 24)", 16
    product = f"{a} * {b}" if "lo" in i.flags else f"({wide}({a}) * {b} >> {bits * ('hi' in i.flags)})"
    if i.op == "madc" or "cc" in i.flags:
        return _with_carry(c, i, product)
    result = f"{kind[0]}{2 * bits}" if "wide" in i.flags else kind
    return c.put(i.args[0], result, " + ".join([product, *(c.get(operand, result) for operand in i.args[3:])]))


@translates("addc subc", "cc")
def _add_with_carry(c: Context, i: Instruction) -> str:
    return _with_carry(c, i)


def _with_carry(c: Context, i: Instruction, first: str | None = None) -> str:
    kind = f"u{BITS[i.types[0]]}"
    subtracts = i.op.startswith("sub")  # A GPU adds the complement, so the carry is set when nothing is borrowed.
    a, b = first or c.get(i.args[1], kind), c.get(i.args[-1], kind)
    total = f"u128({kind}({a})) + {'~' * subtracts}{b} + {'carry' if i.op.endswith('c') else int(subtracts)}"
    keep = f"carry = total >> {BITS[kind]} & 1;" * ("cc" in i.flags)
    return f"{{ const u128 total = {total}; {keep} {c.put(i.args[0], kind, 'total')} }}"


@translates("bfind", "shiftamt")
def _highest_bit(c: Context, i: Instruction) -> str:
    return formula(c, i, f"highest_bit({{0}}, {int('shiftamt' in i.flags)})", "u32 T")


@translates("shf bmsk szext", "l r wrap clamp")
def _with_count(c: Context, i: Instruction) -> str:
    def count(operand: int) -> str:
        return f"({{{operand}}} % 32)" if "wrap" in i.flags else f"({{{operand}}} < 32 ? {{{operand}}} : 32)"

    if i.op == "bmsk":
        return formula(c, i, f"((1ull << {count(1)}) - 1) << {count(0)}", "u32 u32 u32")
    if i.op == "szext":
        return formula(c, i, f"extract_bits({{0}}, 0, {count(1)})", "T T u32")
    shift = f"<< {count(2)} >> 32" if "l" in i.flags else f">> {count(2)}"
    return formula(c, i, f"(u64({{1}}) << 32 | {{0}}) {shift}", "u32 u32 u32 u32")


@translates("dp4a dp2a", "lo hi")
def _dot_product(c: Context, i: Instruction) -> str:
    a, b = c_type(f"{i.types[0][0]}{8 if i.op == 'dp4a' else 16}"), c_type(f"{i.types[1][0]}8")
    return formula(c, i, f"dot<{a}, {b}>({{0}}, {{1}} >> {16 * ('hi' in i.flags)}, {{2}})", "u32 u32 u32 u32")


@translates(" ".join(f"{op}{lanes}" for op in (*_VIDEO, "vset") for lanes in "24"), "sat add " + " ".join(COMPARISONS))
def _packed(c: Context, i: Instruction) -> str:
    bits, tests = 32 // int(i.op[-1]), i.flags & COMPARISONS.keys()
    result, a, b = (c_type(f"{kind[0]}{bits}") for kind in ("u", *i.types)[-3:])
    each = f"a {COMPARISONS[min(tests)]} b" if tests else _VIDEO[i.op[:-1]]
    each = f"saturated<{result}>({each})" if "sat" in i.flags else each
    operation = f"[](int a, int b) -> int {{{{ return {each}; }}}}"
    call = f"each_element<{a}, {b}, {int('add' in i.flags)}>({{0}}, {{1}}, {{2}}, {operation})"
    return formula(c, i, call, "u32 u32 u32 u32")


def pack(c: Context, i: Instruction) -> str:
    """Two integers are clamped and packed, below what is left of a third operand."""
    kind = min(i.flags - {"pack", "sat"}, default=i.types[0])
    bits, rest = int(kind[1:]), len(i.args) - 3
    a, b = (f"clamped_to_bits({{{at}}}, {bits}, {int(kind[0] == 's')})" for at in range(2))
    return formula(c, i, f"{a} << {bits} | {b}" + f" | {{2}} << {2 * bits}" * rest, "u32 s32 s32" + " u32" * rest)


@translates("vshl vshr", "clamp add")
def _shift_and_add(c: Context, i: Instruction) -> str:
    shift = f"shift_{'left' if i.op == 'vshl' else 'right'}({{0}}, {{1}})"
    adds = "add" in i.flags
    return formula(c, i, shift + " + {2}" * adds, f"u32 {i.types[1]} u32" + " u32" * adds)
