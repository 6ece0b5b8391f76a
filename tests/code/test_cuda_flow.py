"""What a kernel's code shows beyond its declarations: stores through const pointers, types, and grid syncs."""

import struct

import numpy as np
import pytest

import gpu
from gpu.code.cuda._module import load

from .cuda_samples import BASE, SCALE, Array, build, locate, needs_nvcc, ptx

PRELUDE = """
#include <cuda_pipeline.h>
#include <mma.h>
using namespace nvcuda;
struct Pair { const float* a; const float* b; };
__device__ __noinline__ float get(const float* p) { return *p; }
__device__ __noinline__ void set(const float* p) { *(float*)p = 1; }
__device__ __noinline__ const float* next(const float* p, int n) { return n ? next(p + 1, n - 1) + n : p; }
__device__ __noinline__ float pick(Pair p, int n) { return *(&p.a)[n]; }
__device__ __noinline__ void spoil(Pair p, int n) { *(float*)(&p.a)[n] = 1; }
__device__ void (*hook)(const float*) = set;
__device__ const float* kept;
"""
HONEST = {
    "copy": "y[threadIdx.x] = x[threadIdx.x];",
    "scatter": "y[(int)x[threadIdx.x]] = 1;",
    "optional": "*y = x ? *x : 0;",
    "loop": "for (int i = 0; i < n; i++) atomicAdd(y + i, __ldg(x + i));",
    "called": "set(y); *y = get(x);",
    "returned": "*y = *next(x, n);",
    "printed": 'printf("%p", x);',
    "listed": "const float* both[] = {x, x + 9, x + n}; *y = *both[n] > 0;",
    "staged": "__shared__ float s[4]; __pipeline_memcpy_async(s, x, 16); __pipeline_wait_prior(0); *y = s[n];",
    "matrix": "wmma::fragment<wmma::accumulator, 16, 16, 16, float> f;"
    "wmma::load_matrix_sync(f, x, 16, wmma::mem_row_major); wmma::store_matrix_sync(y, f, 16, wmma::mem_row_major);",
}
STORING = {
    "cast": "((float*)x)[threadIdx.x] = 1;",
    "atomic": "atomicAdd((float*)x, 1);",
    "chosen": "*(n ? (float*)x : y) = 1;",
    "callee": "set(x);",
    "result": "*(float*)next(x, n) = 1;",
    "indirect": "hook(x);",
    "escaped": "kept = x;",
    "by_value": "spoil(Pair{y, x}, n);",
    "stack": "const float* both[] = {y, x, y + n}; *(float*)both[n] = 1;",
    "shuffled": "*(float*)__shfl_sync(~0u, (unsigned long long)x, n) = 1;",
    "assembly": 'asm volatile("{ .reg .u64 t; add.u64 t, %0, 4; st.f32 [t], 0f3F800000; }" :: "l"(x));',
    "fragment": "wmma::fragment<wmma::accumulator, 16, 16, 16, float> f; wmma::fill_fragment(f, 1);"
    "wmma::store_matrix_sync((float*)x, f, 16, wmma::mem_row_major);",
}
MEMBERS = "__global__ void members(Pair p) { *(float*)p.b = *p.a; }\n"


def source(bodies):
    kernels = (
        f"__global__ void {name}(const float* x, float* y, int n) {{ {body} }}\n" for name, body in bodies.items()
    )
    return PRELUDE + "".join(kernels)


def is_written(binary, name):
    x = Array()
    answers = {x in binary.kernel(name).pack((x, Array(), 1), locate)[2] for _ in range(2)}
    answers.add(binary.kernel(name).arguments((x, Array(), 1)).relocations[0].writes)
    (answer,) = answers
    return answer


@pytest.mark.parametrize("target", [80, 120])
def test_const_counts_only_where_the_code_bears_it_out(target):
    binary = load(source=source(HONEST | STORING) + MEMBERS).build(target)
    assert [name for name in HONEST | STORING if is_written(binary, name)] == [*STORING]
    relocations = binary.kernel("members").arguments(({"a": Array(), "b": Array()},)).relocations
    assert [each.writes for each in relocations] == [False, True]


def test_a_debug_build_hides_no_store():
    binary = build(source(STORING), options=["-G"])
    assert [name for name in STORING if is_written(binary, name)] == [*STORING]


def test_machine_code_alone_may_store_anywhere():
    assert is_written(load(source=build(source({"copy": HONEST["copy"]})).data).build(90), "copy")


def test_ptx_shows_types_in_its_instructions():
    text = ptx(""".visible .entry f(.param .u64 p, .param .b32 k, .param .b32 n, .param .b32 unused) {
        .reg .b64 a; .reg .b32 v, i;
        ld.param.u64 a, [p]; ld.param.b32 v, [k]; ld.param.b32 i, [n];
        add.f32 v, v, v; mad.wide.s32 a, i, 4, a; st.f32 [a], v; }""")
    kernel = load(source=text).build(90, stream=True).kernel()
    for _ in range(2):
        assert kernel.pack((Array(), 2, 3, np.int32(4)), locate)[0] == struct.pack("<Qfii", BASE, 2, 3, 4)
    for args, message in [
        ((Array(), 2, 3, 4), "NumPy scalar"),
        ((Array(), 2, 3.0, 0), "not float 3.0"),
        ((Array("f8"), 2, 3, 0), "buffer of float32"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            kernel.pack(args, locate)


@pytest.mark.parametrize(("target", "options"), [(75, []), (86, []), (90, []), (90, ["-G"]), (100, []), (120, [])])
def test_a_cubin_that_synchronizes_the_grid_stays_out_of_queues(target, options):
    text = """
    #include <cooperative_groups.h>
    __device__ __noinline__ void meet() { cooperative_groups::this_grid().sync(); }
    __global__ void direct(int* x) { cooperative_groups::this_grid().sync(); *x = 1; }
    __global__ void called(int* x) { meet(); *x = 1; }
    __global__ void traps(int* x) { __syncthreads(); if (*x) __trap(); }
    """
    built = gpu.compile(source=gpu.compile(source=text, target=target, options=options).binary, target=target)
    assert [each.name for each in built.kernels if "whole grid" in (each.reason or "")] == ["called", "direct"]


@pytest.mark.parametrize(
    ("body", "message"),
    [("{" * 50_000 + "}" * 50_000, "more than 256 deep"), (".reg .b32 %r<2000000000>;", "limit is 4,194,304")],
    ids=["braces", "registers"],
)
def test_ptx_past_the_limits_is_refused(body, message):
    with pytest.raises(gpu.CompileError, match=message):
        load(source=ptx(f".visible .entry f() {{ {body} ret; }}")).build(90)


@pytest.mark.parametrize("compiler", ["nvrtc", pytest.param("nvcc", marks=needs_nvcc)])
@pytest.mark.parametrize("name", ['q"uote', "caf\udce9", "back\\", "a'b $(c) `d`", "what??"], ids=ascii)
def test_a_files_name_stays_text(tmp_path, name, compiler):
    path = tmp_path / f"{name}.cu"
    path.write_text("#include <assert.h>\n__global__ void k(int* x) { assert(*x); }\n")
    assert load(path, compiler=compiler, options=["-lineinfo"]).build(90).kernel_names == ("k",)
    path.write_text("\n__global__ void k() { undefined(); }\n")
    with pytest.raises(gpu.CompileError) as caught:
        load(path, compiler=compiler).build(90)
    assert (caught.value.file, caught.value.line) == (str(path), 2) and str(caught.value).encode()


@needs_nvcc
@pytest.mark.parametrize("room", [0, 4096])
def test_a_full_disk_is_a_compile_error(tmp_path, room):
    resource = pytest.importorskip("resource")
    code, before = load(source=f"{SCALE}// {tmp_path}", compiler="nvcc"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(gpu.CompileError, match="free some space"):
            code.build(90)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert code.build(90).kernel_names == ("scale",)
