"""Networks that need no PyTorch: the saved one, and one in CUDA C++, whose kernels the stand-in driver can run."""

import functools
import struct
from pathlib import Path

import numpy as np

from gpu.code._packed import Range, Relocation
from gpu.code.cuda._module import load
from gpu.networks._code import SCRATCH, WEIGHTS, Compiled, NetworkCode, Spec, Weight
from gpu.work._actions import Launch
from gpu.work._program import Program
from gpu.work._steps import Step

SAVED = Path(__file__).with_name("small.vkn")
"""Linear(8, 160), ReLU and Linear(160, 4) on 6 rows of float16, as version 1 of the format, for sm_90."""

PRODUCT = """extern "C" __global__ void product(float *y, const float *x, int depth, const float *w) {
    float sum = 0;
    for (int k = 0; k < depth; k++) sum += x[blockIdx.x * depth + k] * w[threadIdx.x * depth + k];
    y[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}"""
ADD = """extern "C" __global__ void add(float *y, const float *a, const float *b, int period) {
    y[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x % period];
}"""

F4 = np.dtype("f4")
X, SKIP, Y, PLAIN = 2, 3, 4, 5


def values():
    return {"matrix": np.arange(12, dtype=F4).reshape(4, 3), "bias": np.array([100, 200, 300], F4)}


def expected(x, skip, matrix, bias):
    return x @ matrix + bias + skip, x @ matrix


@functools.cache
def code(target=90):
    """`expected`, for x of 2 × 4 and skip of 2 × 3. The matrix lies in memory transposed."""

    def compiled(source):
        module = load(source=source)
        return Compiled(module.build(target).data, module.build(target, want="ptx").data.rstrip(b"\0"))

    def add(y, a, b, period):
        pointers = (Relocation(8 * i, Range(*place), not i) for i, place in enumerate((y, a, b)))
        return Step(
            Launch(compiled(ADD), "add", (1, 1, 1, 6, 1, 1, 0)), (), struct.pack("<24xi", period), tuple(pointers)
        )

    places = {0: Range(PLAIN, 0, 24), 8: Range(X, 0, 32), 24: Range(WEIGHTS, 0, 48)}
    pointers = tuple(Relocation(at, place, not at) for at, place in places.items())
    launches = (
        Step(Launch(compiled(PRODUCT), "product", (2, 1, 1, 3, 1, 1, 0)), (), struct.pack("<16xi12x", 4), pointers),
        add((SCRATCH, 128, 24), (SKIP, 0, 24), (WEIGHTS, 128, 12), 3),
        add((Y, 0, 24), (PLAIN, 0, 24), (SCRATCH, 128, 24), 6),
    )
    wide, narrow = Spec((2, 4), F4), Spec((2, 3), F4)
    weights = Weight("matrix", Spec((4, 3), F4), (1, 0), True), Weight("bias", Spec((3,), F4), (0,), False)
    return NetworkCode("handmade", (wide, narrow), (narrow, narrow), weights, target, 256, Program(launches))
