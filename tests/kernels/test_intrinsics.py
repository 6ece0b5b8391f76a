"""Intrinsics against references in Python. On a GPU this shows that the references, and so the cpu route, are right."""

import functools
import math
import operator
from fractions import Fraction
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .launching import load, run

COUNT = 512
C_TYPES = {
    "uint32": "unsigned", "int64": "long long", "uint64": "unsigned long long", "float32": "float",
    "float64": "double", "float16": "__half", "bfloat16": "__nv_bfloat16",
}  # fmt: skip
ROUNDINGS = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}
INTEGERS = {"int": "i4", "uint": "u4", "ll": "i8", "ull": "u8"}


def sweep(bridge, references, operands, dtype):
    """For each expression in a, b and c: its text, what the kernel makes of it, and what its reference does."""
    defines = {
        "IN": C_TYPES[operands.dtype.name],
        "OUT": C_TYPES[np.dtype(dtype).name],
        "NARROW": operands.itemsize == 2,
        "RESULTS": " ".join(f"PUT({expression})" for expression in references),
    }
    out = bridge.empty((len(references), COUNT), dtype)
    kernel = load(bridge, "sweep.cu", defines=defines).function("sweep")
    run(bridge, kernel, COUNT // 64, 64, *map(bridge.array, operands), out)
    rows = (operands.astype("f8") if operands.itemsize == 2 else operands).T.tolist()
    for (expression, reference), found in zip(references.items(), out.numpy(), strict=True):
        yield expression, found, [reference(*row) for row in rows]


def mixed(edges, others, dtype):
    """Three rows of operands, which begin with every pair of `edges`."""
    operands = np.array(others).astype(dtype)
    pairs = np.array([(a, b) for a in edges for b in edges], dtype).T
    operands[:2, : pairs.shape[1]] = pairs
    return operands


def spread(low, high):
    """Numbers of either sign between two powers of two."""
    rng = np.random.default_rng(4)
    return rng.choice([-1, 1], (3, COUNT)) * 2 ** rng.uniform(low, high, (3, COUNT))


def signed(x, bits=32):
    return (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def parts(word, bits, is_signed):
    values = [word >> shift & (1 << bits) - 1 for shift in range(0, 32, bits)]
    return [signed(value, bits) for value in values] if is_signed else values


def packed(operation, bits, is_signed, a, b, _):
    results = map(operation, parts(a, bits, is_signed), parts(b, bits, is_signed))
    return sum(result % (1 << bits) << bits * i for i, result in enumerate(results))


def dot(a, b):
    return sum(map(operator.mul, a, b))


def to_integer(dtype, rounding, nan_is_top_bit, a, *_):
    info = np.iinfo(dtype)
    if math.isnan(a):
        return (info.min or 1 << info.bits - 1) if nan_is_top_bit or info.bits == 64 else 0
    return max(info.min, min(info.max, a if math.isinf(a) else rounding(a)))


def to_real(dtype, rounding, exact):
    """An exact value, rounded as IEEE 754 says."""
    if not exact or not math.isfinite(exact):
        return float(exact)
    info, exact = ml_dtypes.finfo(dtype), Fraction(exact)
    exponent = math.frexp(exact)[1] - 1
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = float(rounding(exact / step) * step)
    if abs(result) <= float(info.max):
        return result
    overflows = rounding(math.copysign(0.75, result)) != 0
    return math.copysign(math.inf if overflows else float(info.max), result)


def rounded(dtype, rounding, operation):
    return lambda *row: to_real(dtype, rounding, operation(*map(Fraction, row)))


def test_32_bit_integers(bridge):
    references = {
        "__popc(a)": lambda a, b, c: a.bit_count(),
        "__clz(a)": lambda a, b, c: 32 - a.bit_length(),
        "__ffs(a)": lambda a, b, c: (a & -a).bit_length(),
        "__brev(a)": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
        "__mul24(a, b)": lambda a, b, c: signed(a, 24) * signed(b, 24),
        "__umul24(a, b)": lambda a, b, c: a % 2**24 * (b % 2**24),
        "__mulhi(a, b)": lambda a, b, c: signed(a) * signed(b) >> 32,
        "__umulhi(a, b)": lambda a, b, c: a * b >> 32,
        "__hadd(int(a), int(b))": lambda a, b, c: signed(a) + signed(b) >> 1,
        "__rhadd(a, b)": lambda a, b, c: signed(a) + signed(b) + 1 >> 1,
        "__uhadd(a, b)": lambda a, b, c: a + b >> 1,
        "__urhadd(a, b)": lambda a, b, c: a + b + 1 >> 1,
        "__sad(a, b, c)": lambda a, b, c: abs(signed(a) - signed(b)) + c,
        "__usad(a, b, c)": lambda a, b, c: abs(a - b) + c,
        "__funnelshift_l(a, b, c)": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
        "__funnelshift_r(a, b, c)": lambda a, b, c: (b << 32 | a) >> c % 32,
        "__funnelshift_lc(a, b, c % 64)": lambda a, b, c: (b << 32 | a) << min(c % 64, 32) >> 32,
        "__funnelshift_rc(a, b, c % 64)": lambda a, b, c: (b << 32 | a) >> min(c % 64, 32),
        "__byte_perm(a, b, c & 0x7777)": lambda a, b, c: sum(
            ((b << 32 | a) >> (c >> 4 * i & 7) * 8 & 255) << 8 * i for i in range(4)
        ),
        "__fns(a, b % 32, 2)": lambda a, b, c: [*(i for i in range(b % 32, 32) if a >> i & 1), -1, -1][1],
        "__dp4a(a, b, c)": lambda a, b, c: dot(parts(a, 8, False), parts(b, 8, False)) + c,
        "__dp4a(int(a), int(b), int(c))": lambda a, b, c: dot(parts(a, 8, True), parts(b, 8, True)) + c,
        "__dp2a_lo(a, b, c)": lambda a, b, c: dot(parts(a, 16, False), parts(b, 8, False)) + c,
        "__dp2a_hi(int(a), int(b), int(c))": lambda a, b, c: dot(parts(a, 16, True), parts(b, 8, True)[2:]) + c,
        "min(int(a), int(b))": lambda a, b, c: min(signed(a), signed(b)),
        "min(int(a), b)": lambda a, b, c: min(a, b),
        "max(a, int(b))": lambda a, b, c: max(a, b),
    }
    for count, bits in (2, 16), (4, 8):
        top = 1 << bits - 1
        for name, is_signed, operation in [
            ("add", False, operator.add),
            ("sub", False, operator.sub),
            ("addss", True, lambda a, b, top=top: max(-top, min(a + b, top - 1))),
            ("subus", False, lambda a, b: max(a - b, 0)),
            ("avgu", False, lambda a, b: a + b + 1 >> 1),
            ("mins", True, min),
            ("maxu", False, max),
            ("absdiffu", False, lambda a, b: abs(a - b)),
            ("cmpeq", False, lambda a, b: -(a == b)),
            ("cmplts", True, lambda a, b: -(a < b)),
        ]:
            references[f"__v{name}{count}(a, b)"] = functools.partial(packed, operation, bits, is_signed)
    edges = [0, 1, 0x80, 0x7FFF, 0x800000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF]
    operands = mixed(edges, np.random.default_rng(5).integers(0, 2**32, (3, COUNT)), "u4")
    for expression, found, expected in sweep(bridge, references, operands, "u4"):
        assert found.tolist() == [value % 2**32 for value in expected], expression


def test_64_bit_integers(bridge):
    references = {
        "__popcll(a)": lambda a, b, c: a.bit_count(),
        "__clzll(a)": lambda a, b, c: 64 - a.bit_length(),
        "__ffsll(a)": lambda a, b, c: (a & -a).bit_length(),
        "__brevll(a)": lambda a, b, c: int(f"{a:064b}"[::-1], 2),
        "__mul64hi(a, b)": lambda a, b, c: signed(a, 64) * signed(b, 64) >> 64,
        "__umul64hi(a, b)": lambda a, b, c: a * b >> 64,
        "min((long long)a, (long long)b)": lambda a, b, c: min(signed(a, 64), signed(b, 64)),
        "max((long long)a, b)": lambda a, b, c: max(a, b),
    }
    others = np.random.default_rng(6).integers(0, 2**64, (3, COUNT), "u8")
    for expression, found, expected in sweep(bridge, references, mixed([0, 1, 2**63, 2**64 - 1], others, "u8"), "u8"):
        assert found.tolist() == [value % 2**64 for value in expected], expression


@pytest.mark.parametrize(
    ("word", "dtype"), [("float", "f4"), ("double", "f8"), ("half", "f2"), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_conversions_to_integers_saturate(bridge, word, dtype):
    references = {
        f"__{word}2{name}_{mode}(a)": functools.partial(to_integer, integer, rounding, word == "double")
        for name, integer in INTEGERS.items()
        for mode, rounding in ROUNDINGS.items()
    }
    edges = [0, 0.5, -0.5, 1.5, 2.5, -2.5, 2**31, -(2**31), 2**32, 2**63, 2**64, math.inf, -math.inf, math.nan]
    with np.errstate(over="ignore"):
        operands = mixed(list(map(float, edges)), spread(-2, 17 if word == "half" else 66), dtype)
    for expression, found, expected in sweep(bridge, references, operands, "u8"):
        assert found.tolist() == [value % 2**64 for value in expected], expression


def test_conversions_from_integers(bridge):
    views = {"int": signed, "uint": lambda a: a % 2**32, "ll": lambda a: signed(a, 64), "ull": int}
    targets = [(name, "float", "f4") for name in views] + [(name, "double", "f8") for name in ("ll", "ull")]
    references = {
        f"__{name}2{word}_{mode}(a)": rounded(dtype, rounding, lambda a, b, c, view=views[name]: view(int(a)))
        for name, word, dtype in targets
        for mode, rounding in ROUNDINGS.items()
    }
    others = np.random.default_rng(7).integers(0, 2**64, (3, COUNT), "u8")
    operands = mixed([0, 2**24 + 1, 2**31 - 1, 2**53 + 1, 2**63, 2**64 - 1], others, "u8")
    for expression, found, expected in sweep(bridge, references, operands, "f8"):
        assert found.tolist() == expected, expression


@pytest.mark.parametrize(("prefix", "fused", "dtype"), [("__f", "__fmaf", "f4"), ("__d", "__fma", "f8")])
def test_arithmetic_with_a_stated_rounding(bridge, prefix, fused, dtype):
    operations = {
        f"{prefix}add_{{}}(a, b)": lambda a, b, c: a + b,
        f"{prefix}sub_{{}}(a, b)": lambda a, b, c: a - b,
        f"{prefix}mul_{{}}(a, b)": lambda a, b, c: a * b,
        f"{prefix}div_{{}}(a, b)": lambda a, b, c: a / b,
        f"{prefix}rcp_{{}}(a)": lambda a, b, c: 1 / a,
        f"{fused}_{{}}(a, b, c)": lambda a, b, c: a * b + c,
    }
    references = {
        pattern.format(mode): rounded(dtype, rounding, operation)
        for pattern, operation in operations.items()
        for mode, rounding in ROUNDINGS.items()
    }
    for mode, rounding in ROUNDINGS.items():
        references[f"__double2float_{mode}(a)"] = rounded("f4", rounding, lambda a, b, c: a)
    for expression, found, expected in sweep(bridge, references, spread(-20, 20).astype(dtype), "f8"):
        assert found.tolist() == expected, expression


@pytest.mark.parametrize(("word", "dtype", "span"), [("half", "f2", (-25, 15.9)), ("bfloat16", "bfloat16", (-30, 30))])
def test_16_bit_floats(bridge, word, dtype, span):
    nearest = functools.partial(rounded, dtype, round)
    ab, bc = (f"__halves2{word}2({pair})" for pair in ("a, b", "b, c"))
    references = {
        "__hadd(a, b)": nearest(lambda a, b, c: a + b),
        "a - b": nearest(lambda a, b, c: a - b),
        "a * b": nearest(lambda a, b, c: a * b),
        "__hfma(a, b, c)": nearest(lambda a, b, c: a * b + c),
        "__hfma_relu(a, b, c)": nearest(lambda a, b, c: max(a * b + c, 0)),
        "__hadd_sat(a, b)": nearest(lambda a, b, c: max(0, min(a + b, 1))),
        "-__habs(a)": lambda a, b, c: -abs(a),
        "__hmin(a, __hmax(b, c))": lambda a, b, c: min(a, max(b, c)),
        "hfloor(a)": lambda a, b, c: math.floor(a),
        "hrint(a)": lambda a, b, c: round(a),
        "(a < b) + 2 * __hge(a, c) + 4 * (a == b)": lambda a, b, c: (a < b) + 2 * (a >= c) + 4 * (a == b),
        f"__high2float(__hmul2({ab}, {bc}))": nearest(lambda a, b, c: b * c),
        f"__low2float({ab} + {bc})": nearest(lambda a, b, c: a + b),
        f"__{word}22float2(__hfma2({ab}, {bc}, {ab})).y": nearest(lambda a, b, c: b * c + b),
        f"__high2float(__hgt2({ab}, {bc}))": lambda a, b, c: b > c,
        f"__hblt2({ab}, {bc})": lambda a, b, c: a < b < c,
        "__shfl_xor_sync(~0u, __shfl_xor_sync(~0u, a, 5), 5)": lambda a, b, c: a,
    }
    for mode, rounding in ROUNDINGS.items():
        # The product of two such numbers is exact as a float.
        references[f"__float2{word}_{mode}(float(a) * float(b))"] = rounded(dtype, rounding, lambda a, b, c: a * b)
        references[f"__int2{word}_{mode}(__{word}_as_short(a) * 3)"] = rounded(
            dtype, rounding, lambda a, b, c: int(np.array(float(a), dtype).view("i2")) * 3
        )
    operands = spread(*span).astype(dtype)
    operands = mixed([0, 1, -1, 0.5, 3, 2**-24, 2**-14, 2048, 65280], np.where(operands == 0, 0, operands), dtype)
    for expression, found, expected in sweep(bridge, references, operands, "f4"):
        assert_array_equal(found, np.array(expected, "f4"), err_msg=expression)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13)])
def test_maths(bridge, dtype, tolerance):
    names = (
        "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt erf erfc"
    )
    references = {f"{name}(a)": lambda a, b, c, name=name: getattr(math, name)(a) for name in names.split()}
    references |= {
        "tgamma(a)": lambda a, b, c: math.gamma(a),
        "rsqrt(a)": lambda a, b, c: a**-0.5,
        "exp10(b)": lambda a, b, c: 10**b,
        "pow(a, b)": lambda a, b, c: a**b,
        "pow(b, 3)": lambda a, b, c: b**3,
        "atan2(b, c)": lambda a, b, c: math.atan2(b, c),
        "hypot(b, c)": lambda a, b, c: math.hypot(b, c),
        "fmod(b, a)": lambda a, b, c: math.fmod(b, a),
        "remainder(b, a)": lambda a, b, c: math.remainder(b, a),
        "sinpi(b)": lambda a, b, c: math.sin(math.pi * b),
        "cospi(b)": lambda a, b, c: math.cos(math.pi * b),
        "erf(erfinv(a))": lambda a, b, c: a,
        "erfcx(b)": lambda a, b, c: math.exp(b * b) * math.erfc(b),
        "normcdf(b)": lambda a, b, c: NormalDist().cdf(b),
        "normcdfinv(a)": lambda a, b, c: NormalDist().inv_cdf(a),
        "abs(b)": lambda a, b, c: abs(b),
        "min(b, c) + 2 * max(b, c)": lambda a, b, c: min(b, c) + 2 * max(b, c),
        "fmin(sqrt(-a), b)": lambda a, b, c: b,
        "floor(b) + 16 * ceil(c)": lambda a, b, c: math.floor(b) + 16 * math.ceil(c),
        "lrint(b)": lambda a, b, c: round(b),
        "ldexp(b, 3)": lambda a, b, c: 8 * b,
        "__saturatef(floor(b * 4) / 4)": lambda a, b, c: max(0, min(math.floor(b * 4) / 4, 1)),
        "sizeof(exp(a)) + sizeof(abs(a)) + sizeof(min(a, b))": lambda a, b, c: 3 * np.dtype(dtype).itemsize,
    }
    operands = np.random.default_rng(8).uniform([[0.01], [-4], [-4]], [[0.99], [4], [4]], (3, COUNT)).astype(dtype)
    for expression, found, expected in sweep(bridge, references, operands, "f8"):
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=expression)
