"""Triton reads a kernel's source from its file, so these have one of their own."""

import triton
import triton.language as tl


@triton.jit
def scale(x, out, gain, stride, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index * stride, mask=index < n, other=0.0)
    tl.store(out + index, values * gain - tl.max(values), mask=index < n)


@triton.jit
def pick(pair, flag, small):
    if flag:
        tl.store(pair[0], pair[1] + small)
