"""Tensor cores on the cpu route, against NumPy. test_instructions.py holds them against a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu
from gpu.testing import CheckedBridge
from tests.kernels.launching import run

from .host import Host

WMMA = """#include <mma.h>
using namespace nvcuda::wmma;

__global__ void f(const STORED* a, const STORED* b, SUM* c) {
    fragment<matrix_a, M, N, K, FACTOR, row_major> left;
    fragment<matrix_b, M, N, K, FACTOR, row_major> right;
    fragment<accumulator, M, N, K, SUM> sum;
    const int warp = threadIdx.x / 32;
    load_matrix_sync(left, a + warp * M * K, K);
    load_matrix_sync(right, b, N);
    load_matrix_sync(sum, c + warp * M * N, N, mem_row_major);
    mma_sync(sum, left, right, sum);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c + warp * M * N, sum, N, mem_row_major);
}"""
TYPES = {"half": "f2", "float": "f4", "double": "f8", "char": "i1", "int": "i4"}

MMA = """
__device__ void product(float (&d)[4], const unsigned (&a)[2], unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(b));
}

// Of 16 rows of a and 8 columns of b, all ones, line `unset` is never written. The product's `skipped` is not stored.
__global__ void edge(float* out, int unset, int skipped) {
    __shared__ uint4 lines[24];
    const unsigned lane = threadIdx.x, ones = 0x3c003c00;
    if (lane < 24 && lane != unset) lines[lane] = {ones, ones, ones, ones};
    __syncthreads();
    unsigned a[2], b;
    const auto shared = [](void* line) { return unsigned(__cvta_generic_to_shared(line)); };
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(a[0]), "=r"(a[1]) : "r"(shared(lines + lane % 16)));
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(b) : "r"(shared(lines + 16 + lane % 8)));
    float d[4] = {};
    product(d, a, b);
    for (int i = 0; i < 4; ++i) {
        const int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
        if (row != skipped && 16 + column != skipped) out[row * 8 + column] = d[i];
    }
}

__global__ void apart(int* out) {
    float d[4] = {};
    if (threadIdx.x < 16) product(d, {0, 0}, 0);
    else asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%0, %1};"
                      : "+r"(out[0]), "+r"(out[1]) : "r"(threadIdx.x));
    out[2] = d[0];
}"""


@pytest.mark.parametrize(
    ("shape", "factor", "total"),
    [
        *((shape, "half", total) for shape in ((16, 16, 16), (32, 8, 16), (8, 32, 16)) for total in ("half", "float")),
        ((16, 16, 8), "precision::tf32", "float"),
        ((16, 16, 16), "signed char", "int"),
        ((8, 8, 4), "double", "double"),
    ],
)
def test_each_warp_adds_its_own_product(shape, factor, total):
    (m, n, k), stored = shape, "float" if "tf32" in factor else factor
    defines = {"M": m, "N": n, "K": k, "FACTOR": factor, "STORED": stored, "SUM": total}
    source = WMMA.replace("\n", "\n" + "".join(f"#define {name} {value}\n" for name, value in defines.items()), 1)
    draw = np.random.default_rng(0).integers
    a, b = (draw(-5, 6, each).astype(TYPES[stored.split()[-1]]) for each in ((3 * m, k), (k, n)))
    c = draw(-5, 6, (3 * m, n)).astype(TYPES[total])
    wanted = c + 2 * (a.astype("f8") @ b)
    Host(source).launch("f", 1, 96, a, b, c)
    assert_array_equal(c, wanted)


def test_lanes_must_be_at_the_same_instruction(any_compiler):
    with pytest.raises(gpu.KernelError, match="the lanes of a warp are at different mma instructions"):
        Host(MMA).ints("apart", 1, 32)


@pytest.mark.parametrize("unset", [2, 13, 16, 21])
def test_an_undefined_row_or_column_spoils_only_its_own_part(unset):
    wanted = np.full((16, 8), 8, "f4")
    wanted[(unset,) if unset < 16 else (..., unset - 16)] = 0
    with CheckedBridge(sanitize=True) as bridge:
        edge, out = bridge.module(source=MMA).function("edge"), bridge.zeros((16, 8), "f4")
        run(bridge, edge, 1, 32, out, unset, unset)
        assert_array_equal(out.numpy(), wanted)
        with pytest.raises(gpu.KernelError, match=r"an uninitialised read: it stores .* `lines`"):
            run(bridge, edge, 1, 32, out, unset, unset + 1)
