"""PTX as other compilers and people write it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
