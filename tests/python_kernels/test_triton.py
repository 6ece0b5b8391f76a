"""Triton's `@jit` functions, on every route and under the sanitizer."""

import runpy
import shutil

import numpy as np
import pytest

import gpu

from .helpers import finds, launch, random

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + i
    row = tl.load(x + at, mask=i < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), mask=i < n)


@triton.jit
def affine(x, out, n, step, gain, bias=None, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i * step, mask=i < n) * gain
    if bias is not None:
        value += tl.load(bias + i, mask=i < n)
    tl.store(out + i, value, mask=i < n)


@triton.jit
def product(a, b, c, depth, SIDE: tl.constexpr):
    i, total = tl.arange(0, SIDE), tl.zeros((SIDE, SIDE), tl.float32)
    for k in range(0, depth, SIDE):
        total += tl.dot(tl.load(a + i[:, None] * depth + k + i), tl.load(b + (k + i[:, None]) * SIDE + i))
    tl.store(c + i[:, None] * SIDE + i, total)


@triton.autotune([triton.Config({"BLOCK": 32}, num_warps=1), triton.Config({"BLOCK": 64}, num_warps=2)], key=["n"])
@triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
@triton.jit
def tuned(outs, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.store(outs[0], BLOCK + EVEN)
    tl.atomic_add(outs[1], 1)


@triton.jit
def unmasked(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    value = tl.load(x + i)  # faulty
    tl.store(out + i, value, mask=i < n)


@triton.jit
def in_place(x, totals, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = libdevice.tanh(tl.load(x + i, mask=i < n, other=0.0))  # which has branches
    tl.store(x + i, value, mask=i < n)
    tl.store(totals + tl.program_id(0), tl.load(totals + tl.program_id(0)) + 1)


@triton.jit
def dots(x, y, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + i) * tl.load(y + i)))


@triton.jit
def shifted(x, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i + 1))  # faulty


def check_softmax(bridge):
    data, out = random(3, 200), bridge.empty((3, 200), "f4")
    launch(bridge, softmax, 3, None, bridge.array(data), out, 200, constants={"BLOCK": 256})
    np.testing.assert_allclose(out.numpy(), np.exp(data) / np.exp(data).sum(1, keepdims=True), rtol=1e-4)


def check_product(bridge):
    a, b, c = random(32, 128, dtype="f2"), random(128, 32, dtype="f2"), bridge.empty((32, 32), "f4")
    launch(bridge, product, 1, None, bridge.array(a), bridge.array(b), c, 128, constants={"SIDE": 32, "num_stages": 3})
    np.testing.assert_allclose(c.numpy(), a.astype("f4") @ b.astype("f4"), atol=1e-3)


def test_a_softmax(bridge):
    check_softmax(bridge)


def test_a_pipelined_product(bridge):
    check_product(bridge)


def test_each_launch_gets_code_that_holds_for_its_arguments(bridge, route):
    """Triton compiles in a 1 and a None, and assumes multiples of 16 where the first call has them."""
    function, data = bridge.module(affine).function(), random(800)
    x, halves = bridge.array(data), bridge.array(data, "f2")
    cases = [(x, 256, 1, None), (x, 256, 3, None), (x[1:], 256, 1, None), (x, 250, 1, x), (halves, 1, 1, None)]
    outs = [bridge.zeros(256, "f4") for _ in cases]
    with bridge.record() as work:
        for (source, n, step, bias), out in zip(cases, outs, strict=True):
            work.launch(function, 2, None, source, out, n, step, 2.0, bias)
    work.submit()
    assert "launch affine" in str(work.explain()) and route in str(work.explain())
    for (source, n, step, bias), out in zip(cases, outs, strict=True):
        expected = 2 * source.numpy()[::step][:n] + (0 if bias is None else data[:n])
        np.testing.assert_allclose(out.numpy(), np.pad(expected, (0, 256 - n)), rtol=1e-6)


def test_values_given_at_submit_are_not_specialised(bridge):
    x, out = bridge.array([1, 2, 3], "f4"), bridge.zeros(3, "f4")
    with bridge.record() as work:
        late = gpu.param("n", "i4"), 1, gpu.param("gain", "f4")
        work.launch(bridge.module(affine).function(), 1, None, x, out, *late)
    work.submit(n=3, gain=2)
    work.submit(n=1, gain=0.5)
    assert out.numpy().tolist() == [0.5, 4, 6]


@pytest.mark.parametrize(("constants", "expected"), [(None, [33, 3]), ({"BLOCK": 64}, [64, 2])])
def test_autotune_heuristics_tuples_and_a_grid_function(bridge, constants, expected):
    out = bridge.zeros(2, "i4")

    def grid(given):
        return (triton.cdiv(given["n"], given["BLOCK"]),)

    launch(bridge, tuned, grid, None, (out[:1], out[1:]), 96, constants=constants)
    assert out.numpy().tolist() == expected


def test_bad_launches_are_explained(bridge):
    x = bridge.zeros(4, "f4")
    for arguments, constants, error, message in [
        ((x, x, 4), None, gpu.ArgumentError, r"no value for BLOCK: pass constants=\{'BLOCK'"),
        ((x, x), {"BLOCK": 4}, gpu.ArgumentError, r"softmax\(x, out, n\) takes 3 arguments, not 2"),
        ((x, x, 4), {"BLOCKS": 4}, gpu.ArgumentError, "names 'BLOCKS', which is neither"),
        ((x, x, 4), [4], gpu.ArgumentError, "takes a dict"),
        ((x, np.zeros(4), 4), {"BLOCK": 4}, gpu.ArgumentError, "argument out of softmax"),
        ((x, x, 4, gpu.param("n", "i4")), None, gpu.ArgumentError, "tl.constexpr"),
        ((x, x, 4), {"BLOCK": 5}, gpu.CompileError, r"Triton cannot compile softmax of .*test_triton.py"),
    ]:
        with pytest.raises(error, match=message):
            launch(bridge, softmax, 1, None, *arguments, constants=constants)


def test_the_sanitizer_passes_reductions_and_pipelines(sanitized):
    check_softmax(sanitized)
    check_product(sanitized)


@pytest.mark.parametrize("size", [1, 8, 32, 64, 128])
def test_spare_threads_of_a_small_tile_do_not_race(sanitized, size):
    data = random(2 * size + 1)
    x, totals = sanitized.array(data), sanitized.zeros(3, "f4")
    launch(sanitized, in_place, 3, None, x, totals, len(data), constants={"BLOCK": size})
    np.testing.assert_allclose(x.numpy(), np.tanh(data), rtol=1e-5)
    assert totals.numpy().tolist() == [1, 1, 1]


def test_lanes_that_round_one_sum_differently_do_not_race(sanitized):
    (x, y), out = random(2, 16, 128), sanitized.empty(16, "f4")
    launch(sanitized, dots, 16, None, sanitized.array(x), sanitized.array(y), out, constants={"BLOCK": 128})
    np.testing.assert_allclose(out.numpy(), (x * y).sum(1), atol=1e-4)


def test_the_other_threads_of_a_small_tile_still_race(sanitized):
    with finds(shifted.fn, "a race"):
        launch(sanitized, shifted, 1, None, sanitized.array(random(65)), constants={"BLOCK": 64})


def test_the_sanitizer_names_the_python_line(sanitized):
    x, out = sanitized.array(random(200), label="x"), sanitized.zeros(200, "f4")
    with finds(unmasked.fn, r"out of bounds.*Buffer 'x'.*\(argument x\)"):
        launch(sanitized, unmasked, 1, None, x, out, 200, constants={"BLOCK": 256})


def test_a_copy_of_a_file_is_named_itself(sanitized, tmp_path):
    x, out = sanitized.array(random(200)), sanitized.zeros(200, "f4")
    launch(sanitized, unmasked, 1, None, sanitized.zeros(256, "f4"), out, 200, constants={"BLOCK": 256})
    copy = runpy.run_path(shutil.copy(__file__, tmp_path), run_name=__name__)["unmasked"]
    with pytest.raises(gpu.KernelError, match=tmp_path.name):
        launch(sanitized, copy, 1, None, x, out, 200, constants={"BLOCK": 256})
