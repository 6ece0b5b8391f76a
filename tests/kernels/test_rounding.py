"""Every route fuses, flushes and carries as a GPU does."""

import numpy as np
import pytest

from .launching import run

NEAR_ONE, ONCE, TWICE = 1 + 2**-12, 2**-11 + 2**-24, 2**-11


def after(bridge, body, values, dtype="f4", kind="float", **options):
    x = bridge.array(np.array(values, dtype))
    source = f"#include <cuda_fp16.h>\n__global__ void k({kind}* x) {{ {body} }}"
    run(bridge, bridge.module(source=source, **options).function(), 1, 1, x)
    return x.numpy().tolist()


@pytest.mark.parametrize(("options", "expected"), [([], ONCE), (["--fmad=false"], TWICE)])
def test_a_product_is_fused_with_its_sum_unless_that_is_turned_off(bridge, options, expected):
    body = "x[0] = x[0] * x[0] - x[3]; x[1] = x[3] - x[1] * x[1]; x[2] = x[2] * x[2] + x[4];"
    found = after(bridge, body, [NEAR_ONE] * 3 + [1, -1], options=options)
    assert found[:3] == [expected, -expected, expected]


def test_a_product_that_is_needed_by_itself_or_has_a_stated_rounding_is_not_fused(bridge):
    body = "float p = x[0] * x[0]; x[0] = p - x[2]; x[3] = p; x[1] = __fmul_rn(x[1], x[1]) - x[2];"
    assert after(bridge, body, [NEAR_ONE, NEAR_ONE, 1, 0])[:2] == [TWICE, TWICE]


def test_fast_math_flushes_denormals(bridge):
    for options, expected in ([], 2**-131), (["--use_fast_math"], 0):
        assert after(bridge, "x[0] *= x[1];", [2**-130, 0.5], options=options)[0] == expected


def test_a_quick_division_by_a_huge_number_gives_zero(bridge):
    body = "x[0] = __fdividef(x[0], x[2]); x[1] /= x[2];"
    assert after(bridge, body, [2.0**100, 2.0**100, 2.0**127])[:2] == [0, 2**-27]


def test_atomic_sums_flush_denormals_in_global_memory_only(bridge):
    body = "__shared__ float s; s = x[1]; atomicAdd(&s, x[2]); x[1] = s; atomicAdd(x, x[2]);"
    assert after(bridge, body, [2**-130] * 3)[:2] == [0, 2**-129]


@pytest.mark.parametrize(("a", "b", "m"), [(2, 5, 12), (2**61 - 3, 2**60 + 7, 1_000_000_007)])
def test_128_bit_division(bridge, a, b, m):
    body = "auto p = (unsigned __int128)x[0] * x[1]; x[0] = p % x[2]; x[1] = p / x[2];"
    assert after(bridge, body, [a, b, m], "u8", "unsigned long long")[:2] == [a * b % m, a * b // m % 2**64]
