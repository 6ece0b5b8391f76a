"""Networks that need no PyTorch: the saved one, and one in CUDA C++, whose kernels the stand-in driver can run."""

import functools
import struct
from pathlib import Path

import numpy as np

from gpu.code._packed import Range, Relocation
from gpu.code._sizes import combine
from gpu.code.cuda._module import load
from gpu.networks._code import SCRATCH, WEIGHTS, Compiled, NetworkCode, Weight
from gpu.networks._shapes import Condition, NamedSize, Sizes, Spec
from gpu.work._actions import Launch
from gpu.work._program import Program
from gpu.work._steps import Number, Step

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

LOOKUP = """extern "C" __global__
void lookup(float *y, const int *x, const float *table, int *alarm, int n, int first) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    if (first && (x[i] < 0 || x[i] > 2)) *alarm = 1;
    y[i] = first ? table[min(max(x[i], 0), 2)] : 2 * __int_as_float(x[i]);
}"""

F4 = np.dtype("f4")
X, SKIP, Y, PLAIN = 2, 3, 4, 5


def compiled(source, target):
    module = load(source=source)
    return Compiled(module.build(target).data, module.build(target, want="ptx").data.rstrip(b"\0"))


def values():
    return {"matrix": np.arange(12, dtype=F4).reshape(4, 3), "bias": np.array([100, 200, 300], F4)}


def expected(x, skip, matrix, bias):
    return x @ matrix + bias + skip, x @ matrix


@functools.cache
def code(target=90):
    """`expected`, for x of 2 × 4 and skip of 2 × 3. The matrix lies in memory transposed."""

    def add(y, a, b, period):
        pointers = (Relocation(8 * i, Range(*place), not i) for i, place in enumerate((y, a, b)))
        return Step(
            Launch(compiled(ADD, target), "add", (1, 1, 1, 6, 1, 1, 0)),
            (),
            struct.pack("<24xi", period),
            tuple(pointers),
        )

    places = {0: Range(PLAIN, 0, 24), 8: Range(X, 0, 32), 24: Range(WEIGHTS, 0, 48)}
    pointers = tuple(Relocation(at, place, not at) for at, place in places.items())
    launches = (
        Step(
            Launch(compiled(PRODUCT, target), "product", (2, 1, 1, 3, 1, 1, 0)),
            (),
            struct.pack("<16xi12x", 4),
            pointers,
        ),
        add((SCRATCH, 128, 24), (SKIP, 0, 24), (WEIGHTS, 128, 12), 3),
        add((Y, 0, 24), (PLAIN, 0, 24), (SCRATCH, 128, 24), 6),
    )
    wide, narrow = Spec((2, 4), F4), Spec((2, 3), F4)
    weights = Weight("matrix", Spec((4, 3), F4), (1, 0), True), Weight("bias", Spec((3,), F4), (0,), False)
    names = {"input_names": ("x", "skip"), "output_names": ("y", "plain"), "unused": ("steps",)}
    return NetworkCode("handmade", (wide, narrow), (narrow, narrow), weights, target, 256, Program(launches), **names)


@functools.cache
def lookup(target=90):
    """`2 * table[index]`, for any even number of indices up to 4096. The table has 3 values."""
    count, nbytes, kernel = "count", "bytes", compiled(LOOKUP, target)

    def step(to, source, first):
        places = (Range(to, 0, nbytes), Range(source, 0, nbytes), Range(WEIGHTS, 0, 12), Range(4, 0, 4))
        pointers = tuple(Relocation(8 * i, place, i in (0, 3)) for i, place in enumerate(places))
        action = Launch(kernel, "lookup", (combine("//", combine("+", count, 31), 32), 1, 1, 32, 1, 1, 0))
        return Step(action, (), struct.pack("<36xi", first), pointers, numbers=(Number(32, 4, count),))

    is_even = Condition(combine("%", count, 2), "count % 2 == 0")
    return NetworkCode(
        "lookup",
        (Spec((count,), np.dtype("i4")),),
        (Spec((count,), F4),),
        (Weight("table", Spec((3,), F4), (0,), True),),
        target,
        nbytes,
        Program((step(SCRATCH, 2, 1), step(3, SCRATCH, 0))),
        sizes=Sizes((NamedSize(count, 2, 4096, 4),), (is_even,), ((nbytes, combine("*", count, 4)),)),
        input_names=("index",),
        output_names=("y",),
        has_alarm=True,
    )
