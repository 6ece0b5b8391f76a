"""Shuffles, votes, barriers and atomics against NumPy, on every route."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .launching import load, run


@pytest.mark.parametrize("width", [2, 8, 32])
def test_shuffles(bridge, width):
    x, out = np.random.default_rng(1).integers(-(2**62), 2**62, 64), bridge.empty((32, 4, 64), "i8")
    run(bridge, load(bridge, "warps.cu").function("shuffles"), 1, 64, bridge.array(x), out, width)
    thread, operand = np.arange(64), np.arange(32)[:, None]
    first = thread // width * width
    last = first + width - 1
    at, up, down, across = out.numpy().swapaxes(0, 1)
    assert_array_equal(at, x[first + (thread + operand) % width])
    assert_array_equal(up, x[np.where(thread - operand < first, thread, thread - operand)].astype("i4"))
    assert_array_equal(down, x[np.where(thread + operand > last, thread, thread + operand)].astype("i4"))
    assert_array_equal(across, x[np.where(thread ^ operand > last, thread, thread ^ operand)])


@pytest.mark.parametrize("block", [5, 64, 83])
def test_votes_of_divergent_groups_in_partial_warps(bridge, block):
    x, out = np.random.default_rng(2).integers(-8, 9, block, "i4"), bridge.empty((13, block), "i4")
    run(bridge, load(bridge, "warps.cu").function("votes"), 1, block, bridge.array(x), out)
    found = out.numpy()
    for thread, value in enumerate(x):
        group = np.flatnonzero((np.arange(block) // 32 == thread // 32) & (x % 2 == value % 2))
        bits, values = 1 << group % 32, x[group]
        votes = [bits[values > 0].sum(), any(values > 6), all(values > -8), bits[values == value].sum(), bits.sum(), 1]
        folds = [values.sum(), values.min(), values.astype("u4").max(), np.bitwise_xor.reduce(values)]
        assert_array_equal(found[:, thread], np.array([*votes, *folds, sum(x > 0), 1, 0], "i8").astype("i4"))


def test_barrier_after_whole_warps_have_returned(bridge):
    data = bridge.array(np.arange(256, dtype="i4"))
    run(bridge, load(bridge, "warps.cu").function("reverse"), 1, 256, data, 96)
    assert_array_equal(data.numpy(), np.r_[95:-1:-1, 96:256])


def test_atomics(bridge):
    x = np.random.default_rng(3).integers(-9999, 9999, 515 * 128, "i4")
    outputs = [bridge.zeros(size, dtype) for size, dtype in [(8, "i4"), (3, "u4"), (2, "u8"), (1, "f4"), (1, "f8")]]
    run(bridge, load(bridge, "atomics.cu").function("combine"), 515, 128, bridge.array(x), *outputs)
    ints, words, longs, floats, doubles = (output.numpy() for output in outputs)
    bitwise = [np.bitwise_xor.reduce(x), np.bitwise_or.reduce(x & 0x0F0F)]
    assert_array_equal(ints[:6], [x.sum(), -x.sum(), x.min(), x.max(), *bitwise])
    assert ints[6] + ints[7] == x.sum()
    assert_array_equal(words, [x.astype("u4").max(), len(x) % 100, -len(x) % 100])
    assert_array_equal(longs.view("i8"), [int(abs(x).sum()) << 20, int(x.min()) << 32])
    assert (floats[0], doubles[0]) == (np.fmod(x, 8).sum(), x.sum() / 2)
