"""PTX as other compilers and people write it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu

from .host import Host

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


@pytest.mark.parametrize("sixteen", ["16", "0x10", "0X10U", "020", "0b10000"])
def test_an_integer_means_the_same_in_every_base(sixteen):
    body = """.visible .entry k(.param .u64 x) {
        .reg .b64 %rd<2>; .reg .b32 %r<N>; .reg .f32 %f;
        .shared .align N .b8 s[N];
        ld.param.u64 %rd1, [x];
        mov.u32 %r15, s;
        cp.async.cg.shared.global [%r15], [%rd1+N], N;
        cp.async.wait_all;
        ld.shared.u32 %r1, [s+12];
        add.u32 %r1, %r1, N;
        st.global.u32 [%rd1], %r1;
    }"""
    x = np.arange(8, dtype="i4")
    Host(HEADER + body.replace("N", sixteen)).launch("k", 1, 1, x)
    assert_array_equal(x, [23, *range(1, 8)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (".reg .b32 %r<2000000000>;", "registers"),
        ("{" * 50_000 + "}" * 50_000, "deep"),
        (".reg .b32 %r; mov.b32 %r, " + "(" * 5000 + "1" + ")" * 5000 + ";", "deep"),
        (".local .b8 own[4294967312];", "524,288 bytes"),
    ],
    ids=["registers", "braces", "operands", "locals"],
)
def test_ptx_beyond_the_limits_is_refused(body, message):
    with pytest.raises(gpu.Error, match=message):
        Host(HEADER + f".visible .entry k() {{ {body} ret; }}").launch("k", 1, 1)


def test_ranges_of_registers_hide_outer_names():
    body = """.visible .entry k(.param .u64 x) {
        .reg .b64 p; .reg .b32 r1, r7, r1x<3>;
        ld.param.u64 p, [x];
        mov.u32 r1, 1; mov.u32 r7, 7;
        { .reg .b32 r<2>; mov.u32 r1, 20; add.u32 r1x2, r1, r7; }
        st.global.v2.u32 [p], {r1, r1x2};
    }"""
    assert_array_equal(Host(HEADER + body).ints("k", 1, 1, count=2), [1, 27])


def test_reports_name_the_python_line_that_called_a_framework():
    body = """.visible .entry k() {
        .loc 1 12 4
        .loc 2 290 36, function_name $L__info_string0, inlined_at 1 12 4
        trap;
    }
    .file 1 "/home/me/model.py"
    .file 2 "/lib/site-packages/triton/language/standard.py"
    """
    with pytest.raises(gpu.KernelError, match=r"__trap, at /home/me/model\.py:12$"):
        Host(HEADER + body).launch("k", 1, 1)
