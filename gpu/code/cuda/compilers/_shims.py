"""The standard headers that kernels commonly include, for NVRTC, which has none.

NVRTC declares the C functions that run on a GPU by itself, and libcu++ has the rest under `cuda::std`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

_FROM_LIBCUDACXX = (
    "array", "bit", "complex", "cstddef", "cstdint", "functional", "initializer_list", "limits",
    "tuple", "type_traits", "utility",
)  # fmt: skip
_FROM_C = ("assert", "float", "inttypes", "limits", "math", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string")
_MATH_FUNCTIONS = """
    abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor fma
    fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nearbyint
    nextafter pow remainder remquo rint round scalbn sin sinh sqrt tan tanh tgamma trunc
"""
_MATH_CONSTANTS = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)", "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "HUGE_VALF": "INFINITY", "HUGE_VAL": "((double)INFINITY)",
    "M_E": math.e, "M_LOG2E": math.log2(math.e), "M_LOG10E": math.log10(math.e),
    "M_LN2": math.log(2), "M_LN10": math.log(10), "M_PI": math.pi, "M_PI_2": math.pi / 2, "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi, "M_2_PI": 2 / math.pi, "M_2_SQRTPI": 2 / math.sqrt(math.pi), "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}  # fmt: skip
# The real one declares the driver's host functions. Kernel files include it out of habit, or for these.
_CUDA_H = """
#include <cstdint>
#include <cstdlib>
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
typedef unsigned long long CUdeviceptr;
typedef struct CUtensorMap_st { alignas(CUDA_VERSION < 13000 ? 64 : 128) uint64_t opaque[16]; } CUtensorMap;
"""
# libcu++ has these in <cuda/std/algorithm>, but only in its newest versions.
_ALGORITHM = """
#include <utility>
namespace std {
template <class _Tp> __device__ constexpr const _Tp& min(const _Tp& __a, const _Tp& __b) {
    return __b < __a ? __b : __a;
}
template <class _Tp> __device__ constexpr const _Tp& max(const _Tp& __a, const _Tp& __b) {
    return __a < __b ? __b : __a;
}
template <class _Tp> __device__ constexpr const _Tp& clamp(const _Tp& __x, const _Tp& __low, const _Tp& __high) {
    return __x < __low ? __low : __high < __x ? __high : __x;
}
}
"""


def _in_std(names: list[str]) -> str:
    return "namespace std {\n" + "".join(f"using ::{name};\n" for name in names) + "}\n"


def _macros(values: Mapping[str, object]) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _float_limits() -> dict[str, object]:
    """CUDA 12's libcu++ lacks these."""
    limits: dict[str, object] = {"FLT_RADIX": 2}
    for prefix, suffix, info in (("FLT", "f", np.finfo(np.float32)), ("DBL", "", np.finfo(np.float64))):
        values = {"MAX": info.max, "MIN": info.tiny, "EPSILON": info.eps, "TRUE_MIN": info.smallest_subnormal}
        limits |= {f"{prefix}_{name}": f"{float(value)!r}{suffix}" for name, value in values.items()}
        limits |= {f"{prefix}_DIG": info.precision, f"{prefix}_MANT_DIG": info.nmant + 1}
        limits |= {f"{prefix}_MAX_EXP": info.maxexp, f"{prefix}_MIN_EXP": f"({info.minexp + 1})"}
    return limits


def _headers() -> dict[str, str]:
    headers = {
        name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
        for name in _FROM_LIBCUDACXX
    }
    functions = _MATH_FUNCTIONS.split()
    floats = [f"{name}f" for name in functions if name != "abs"]
    basics = _macros({"NULL": "nullptr"}) + _in_std(["size_t"])
    headers |= {
        "algorithm": _ALGORITHM,
        "cassert": "#ifdef NDEBUG\n#undef assert\n#define assert(condition) ((void)0)\n#endif\n",
        "cfloat": "#include <cuda/std/cfloat>\n" + _macros(_float_limits()),
        "climits": "#include <cuda/std/climits>\n",
        "cinttypes": "#include <cstdint>\n",
        # CUDA 12's libcu++ makes these two doubles.
        "cmath": "#undef INFINITY\n#undef NAN\n"
        + _macros(_MATH_CONSTANTS)
        + _in_std([*functions, *floats, "isfinite", "isinf", "isnan", "signbit"]),
        "cstdbool": "",
        "cstdio": basics + _in_std(["printf"]),
        "cstdlib": basics + _macros({"RAND_MAX": 2**31 - 1}) + _in_std(["abs", "labs", "llabs", "malloc", "free"]),
        "cuda.h": _CUDA_H,
        "cstring": basics + _in_std(["memcpy", "memset"]),
    }
    headers |= {f"{name}.h": f"#include <c{name}>\n" for name in _FROM_C}
    return {name: f"#pragma once\n{text}" for name, text in headers.items()}


HEADERS = _headers()
"""The text of each header, by the name that includes it."""

BROUGHT_BY_NVCC = {
    "uint": "typedef unsigned int uint;",
    "ushort": "typedef unsigned short ushort;",
    "ulong": "typedef unsigned long ulong;",
    "ssize_t": "typedef long ssize_t;",
    **dict.fromkeys((*_MATH_CONSTANTS, "std"), "#include <cmath>"),
    **dict.fromkeys(("NULL", "RAND_MAX"), "#include <cstdlib>"),
    **{f"{sign}int{bits}_t": "#include <cstdint>" for sign in ("", "u") for bits in (8, 16, 32, 64, "ptr")},
    **{
        f"{sign}{kind}_{end}": "#include <climits>"
        for sign in ("", "U")
        for kind in ("CHAR", "SHRT", "INT", "LONG", "LLONG")
        for end in ("MIN", "MAX", "BIT")
    },
}
"""Names that nvcc declares in every file, through the headers that it includes, and the line that gives each."""
