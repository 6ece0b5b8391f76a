"""Numba-CUDA's kernels, on every route and under the sanitizer."""

import math

import numpy as np
import pytest

import gpu

from .helpers import finds, launch, random

pytest.importorskip("numba_cuda")
cuda = pytest.importorskip("numba.cuda")

WEIGHTS = np.array([1, 10, 100], "f4")


@cuda.jit(device=True)
def blend(a, b, gain):
    return a * gain + b


@cuda.jit
def axpy(x, y, gain):
    i = cuda.grid(1)
    if i < len(y):
        y[i] = blend(x[i], y[i], gain)


@cuda.jit
def weigh(cube, out):
    i, j = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        total = 0.0
        for k, value in enumerate(cube[i, j]):
            total += WEIGHTS[k] * math.tanh(value)
        out[i, j] = total


@cuda.jit
def block_sums(x, total):
    part, i = cuda.shared.array(0, np.float32), cuda.threadIdx.x
    part[i] = x[cuda.grid(1)]
    step = cuda.blockDim.x // 2
    while step:
        cuda.syncthreads()
        if i < step:
            part[i] += part[i + step]
        step //= 2
    if i == 0:
        cuda.atomic.add(total, 0, part[0])


@cuda.jit
def assorted(pair, turn, flag, small, records):
    if flag:
        pair[0][0] = turn * pair[1][0] + pair[1][1] + small + records[1].mass


@cuda.jit
def rows_in_turn(table):
    column, grid = cuda.grid(1), cuda.cg.this_grid()
    for row in range(1, table.shape[0]):
        table[row, column] = table[row - 1, table.shape[1] - 1 - column] + 1
        grid.sync()


@cuda.jit
def unguarded(x, out):
    i = cuda.grid(1)
    out[i] = x[i + 1]  # faulty


@cuda.jit
def no_barrier(x, out):
    part, i = cuda.shared.array(64, np.float32), cuda.threadIdx.x
    part[i] = x[i]
    out[i] = part[63 - i]  # faulty


def check_sums(bridge):
    data, total = random(512), bridge.zeros(1, "f4")
    launch(bridge, block_sums, 4, 128, bridge.array(data), total, shared_bytes=512)
    np.testing.assert_allclose(total.numpy(), data.sum(), atol=1e-3)


def test_types_come_from_the_arguments(bridge, route):
    function = bridge.module(axpy).function()
    cases = [("f4", 0.5), ("f8", np.float32(3)), ("i8", 1 << 40), ("c8", 2j), ("f4", -1.0)]
    pairs = [(bridge.array(np.arange(101), dtype)[1:], bridge.array(np.ones(100), dtype)) for dtype, _ in cases]
    with bridge.record() as work:
        for (x, y), (_, gain) in zip(pairs, cases, strict=True):
            work.launch(function, 2, 64, x, y, gain)
    work.submit()
    assert "launch axpy" in str(work.explain()) and route in str(work.explain())
    for (_, y), (_, gain) in zip(pairs, cases, strict=True):
        np.testing.assert_array_equal(y.numpy(), np.arange(1, 101) * gain + 1)


def test_values_given_at_submit_state_their_types(bridge):
    x, y, function = bridge.array([1, 2, 3], "f4"), bridge.zeros(3, "f4"), bridge.module(axpy).function()
    with bridge.record() as work:
        with pytest.raises(gpu.ArgumentError, match=r"gpu.param\('gain', 'f4'\)"):
            work.launch(function, 1, 1, x, y, gpu.param("gain"))
        work.launch(function, gpu.param("blocks"), 1, x, y, gpu.param("gain", "f4"))
    work.submit(blocks=3, gain=2)
    work.submit(blocks=1, gain=0.5)
    assert y.numpy().tolist() == [2.5, 4, 6]


def test_dimensions_and_constant_arrays(bridge):
    cube, out = random(9, 5, 3), bridge.empty((9, 5), "f8")
    launch(bridge, weigh, (2, 1), (8, 8), bridge.array(cube), out)
    np.testing.assert_allclose(out.numpy(), np.tanh(cube) @ WEIGHTS, atol=1e-4)


def test_dynamic_shared_memory_and_atomics(bridge):
    check_sums(bridge)


def test_tuples_records_and_small_scalars(bridge):
    out, records = bridge.zeros(1, "c16"), np.zeros(2, np.dtype([("tag", "i1"), ("mass", "f8")], align=True))
    records["mass"] = 100, 200
    launch(bridge, assorted, 1, 1, (out, (2, 0.5)), 1 + 3j, True, np.int8(-7), bridge.array(records))
    assert out.numpy().tolist() == [195.5 + 6j]


def test_float16_and_linked_cuda(bridge):
    twice = cuda.declare_device(
        "twice",
        "float32(float32)",
        link=cuda.CUSource('extern "C" __device__ int twice(float *out, float x) { *out = 2 * x; return 0; }'),
    )

    @cuda.jit
    def mixed(x, out):
        out[0] = twice(np.float32(x[0] * x[1]))

    out = bridge.zeros(1, "f4")
    launch(bridge, mixed, 1, 1, bridge.array([1.5, 3], "f2"), out)
    assert out.numpy().tolist() == [9]


def test_a_grid_sync_takes_a_route_that_has_one(auto_bridge):
    table = auto_bridge.zeros((5, 64), "i4")
    launch(auto_bridge, rows_in_turn, 2, 32, table)
    assert (table.numpy() == np.arange(5)[:, None]).all()


@pytest.mark.needs("cuda")
def test_a_declared_signature_decides_the_types(bridge):
    declared = cuda.jit("void(float32[::1], float32[:], float32)")(axpy.py_func)
    x, y = bridge.array([1, 2], "f4"), bridge.zeros(2, "f4")
    with bridge.record() as work:
        work.launch(bridge.module(declared).function(), 1, 2, x, y, gpu.param("gain"))
    work.submit(gain=3)
    assert y.numpy().tolist() == [3, 6]
    with pytest.raises(gpu.ArgumentError, match="argument x of axpy"):
        launch(bridge, declared, 1, 2, x.view("i4"), y, 1)


def test_bad_launches_are_explained(bridge):
    x = bridge.zeros(4, "f4")
    with pytest.raises(gpu.ArgumentError, match=r"axpy\(x, y, gain\) takes 3 arguments, not 1"):
        launch(bridge, axpy, 1, 4, x)
    with pytest.raises(gpu.ArgumentError, match="argument y of axpy"):
        launch(bridge, axpy, 1, 4, x, np.zeros(4, "f4"), 1.0)
    with pytest.raises(gpu.ArgumentError, match="block of axpy"):
        launch(bridge, axpy, 1, None, x, x, 1.0)
    with pytest.raises(gpu.CompileError, match=r"Numba cannot compile axpy of .*test_numba.py"):
        launch(bridge, axpy, 1, 4, 1.0, x, 1.0)
    with pytest.raises(gpu.ArgumentError, match="device function"):
        bridge.module(blend)


def test_the_sanitizer_passes_a_reduction(sanitized):
    check_sums(sanitized)


@pytest.mark.parametrize(
    ("kernel", "report"), [(unguarded, r"out of bounds.*Buffer 'x'.*\(argument x\)"), (no_barrier, "a race|uninit")]
)
def test_the_sanitizer_names_the_python_line(sanitized, kernel, report):
    with finds(kernel.py_func, f"(?:{report})"):
        launch(sanitized, kernel, 1, 64, sanitized.array(random(64), label="x"), sanitized.zeros(64, "f4"))
