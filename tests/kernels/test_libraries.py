"""Cooperative groups, CUB and tensor cores against NumPy, on every route."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .launching import load, run

X = np.random.default_rng(0).integers(0, 100, 128, "i4")
SIZES = [4, 32, 64]


@pytest.fixture
def groups(auto_bridge):
    return load(auto_bridge, "groups.cu", templates=[f"tiles<{size}>" for size in SIZES])


def result(bridge, function, rows=1):
    out = bridge.zeros((rows, 128), "i4")
    run(bridge, function, 1, 128, bridge.array(X), out)
    return out.numpy().squeeze()


@pytest.mark.parametrize("size", SIZES)
def test_tiles_reduce_scan_and_shuffle(auto_bridge, groups, size):
    tiles = X.reshape(-1, size)
    expected = [tiles.sum(1).repeat(size), tiles.cumsum(1).ravel(), tiles.max(1).repeat(size), tiles[:, 1].repeat(size)]
    assert_array_equal(result(auto_bridge, groups.function(f"tiles<{size}>"), 4), expected)


def test_coalesced_and_labelled_groups(auto_bridge, groups):
    warps = X.reshape(4, 32)
    odd = warps * (warps % 2)
    expected = (100 * (odd.cumsum(1) - odd) + (warps % 2).sum(1, keepdims=True)) * (warps % 2)
    assert_array_equal(result(auto_bridge, groups.function("coalesced")), expected.ravel())
    same = warps[:, :, None] % 3 == warps[:, None] % 3
    assert_array_equal(result(auto_bridge, groups.function("labelled")), (same * warps[:, None]).sum(2).ravel())


def test_a_block_copies_together(auto_bridge, groups):
    assert_array_equal(result(auto_bridge, groups.function("mirrored")), X[::-1])


def test_a_grid_synchronizes(auto_bridge, groups):
    x = auto_bridge.array(np.arange(12 * 64, dtype="i4"))
    run(auto_bridge, groups.function("rotate"), 12, 64, x, 3)
    assert_array_equal(x.numpy(), np.roll(np.arange(12 * 64), -300) + 3)


def test_cub(bridge):
    expected = [np.r_[X.sum(), [0] * 127], X.cumsum() - X, X.reshape(4, 32).cumsum(1).ravel(), np.sort(X)]
    assert_array_equal(result(bridge, load(bridge, "libraries.cu").function("primitives"), 4), expected)


def test_tensor_cores(bridge):
    a, b = np.random.default_rng(1).integers(-9, 9, (2, 16, 16)).astype("f2")
    c = bridge.empty((16, 16), "f4")
    run(bridge, load(bridge, "libraries.cu").function("tensor_cores"), 1, 32, bridge.array(a), bridge.array(b), c)
    assert_array_equal(c.numpy(), a.astype("f4") @ b.T + 1)


def test_cub_on_tiles_that_are_not_full(bridge):
    x, out = np.random.default_rng(1).integers(-99, 99, 150, dtype="i4"), bridge.empty(150 + 1 + 128, "i4")
    run(bridge, load(bridge, "libraries.cu").function("partial_tiles"), 1, 48, bridge.array(x), out, len(x))
    assert out.numpy().tolist() == [*x, x[:40].max(), *np.sort(x[:128])]


@pytest.mark.parametrize("count", [192, 100])
def test_cub_merge_sort(bridge, count):
    x = np.random.default_rng(2).integers(-99, 99, count, dtype="i4")
    keys, places = bridge.array(x), bridge.empty(count, "i4")
    run(bridge, load(bridge, "libraries.cu").function("merge_sort"), 1, 64, keys, places, count)
    assert keys.numpy().tolist() == sorted(x)
    assert places.numpy().tolist() == np.argsort(x, kind="stable").tolist()
