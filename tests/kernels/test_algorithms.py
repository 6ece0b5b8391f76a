"""Whole algorithms against NumPy, on every route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .launching import blocks, load, run


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def reductions(bridge):
    return load(bridge, "reduce.cu", templates=["tree_sum<float>", "tree_sum<long long>"])


def matrices(bridge):
    return load(bridge, "matrix.cu", templates=["product<8>", "product<16>"])


def sorts(bridge):
    return load(bridge, "sort.cu", templates=["bitonic<float>", "bitonic<unsigned short>"])


def test_saxpy(bridge, rng):
    x, y = rng.random((2, 300_001), "f4")
    result = bridge.array(y)
    run(bridge, load(bridge, "saxpy.cu").function("saxpy"), 500, 256, len(x), 2.5, bridge.array(x), result)
    assert_allclose(result.numpy(), 2.5 * x + y, rtol=1e-6)


def test_coordinates(bridge):
    out = bridge.zeros((2, 3, 4, 3, 5, 7, 6), "u4")
    run(bridge, load(bridge, "saxpy.cu").function("coordinates"), (4, 3, 2), (7, 5, 3), out)
    assert_array_equal(out.numpy(), np.moveaxis(np.indices(out.shape[:-1]), 0, -1))


@pytest.mark.parametrize(("name", "dtype", "block"), [("float", "f4", 256), ("long long", "i8", 1024)])
def test_tree_sum(bridge, rng, name, dtype, block):
    x = rng.integers(-1000, 1000, 70_001).astype(dtype)
    partial = bridge.empty(blocks(len(x), block), dtype)
    kernel = reductions(bridge).function(f"tree_sum<{name}>")
    run(bridge, kernel, partial.shape[0], block, bridge.array(x), partial, len(x), shared_bytes=block * x.itemsize)
    assert_array_equal(partial.numpy(), np.add.reduceat(x, np.arange(0, len(x), block)))


def test_shuffle_sum(bridge, rng):
    x, total = rng.integers(-1000, 1000, 10_001, "i4"), bridge.zeros(1, "i4")
    run(bridge, reductions(bridge).function("shuffle_sum"), blocks(len(x), 192), 192, bridge.array(x), total, len(x))
    assert total.numpy()[0] == x.sum()


def test_softmax(bridge, rng):
    x = rng.normal(100, 3, (9, 333)).astype("f4")
    y = bridge.empty(x.shape, "f4")
    run(bridge, reductions(bridge).function("softmax"), 9, 128, bridge.array(x), y, 333)
    expected = np.exp(x.astype("f8"))
    assert_allclose(y.numpy(), expected / expected.sum(1, keepdims=True), rtol=1e-4)


def test_warp_synchronous_sum(bridge, rng):
    x, partial = rng.integers(-1000, 1000, (20, 128), "i4"), bridge.empty(20, "i4")
    run(bridge, load(bridge, "lock_step.cu").function("unrolled_sum"), 20, 128, bridge.array(x), partial)
    assert_array_equal(partial.numpy(), x.sum(1))


def test_last_block_sum(bridge, rng):
    x, total = rng.integers(-1000, 1000, (40, 64), "i4"), bridge.zeros(1, "i4")
    kernel = load(bridge, "lock_step.cu").function("last_block_sum")
    run(bridge, kernel, 40, 64, bridge.array(x), bridge.empty(40, "i4"), bridge.zeros(1, "u4"), total)
    assert total.numpy()[0] == x.sum()


def test_compaction(bridge, rng):
    x, kept, count = rng.integers(-99, 99, 3000, "i4"), bridge.zeros(3000, "i4"), bridge.zeros(1, "i4")
    run(bridge, load(bridge, "lock_step.cu").function("compact"), 24, 128, bridge.array(x), kept, count, 3000)
    assert_array_equal(np.sort(kept.numpy()[: count.numpy()[0]]), np.sort(x[x > 0]))


def test_scan(bridge, rng):
    x = rng.integers(-99, 99, 32 * 512, "i4")
    module, y, totals = load(bridge, "scan.cu"), bridge.empty(x.shape, "i4"), bridge.empty(32, "i4")
    source = bridge.array(x)
    with bridge.record() as work:
        work.launch(module.function("scan_blocks"), 32, 256, source, y, totals, shared_bytes=512 * 4)
        work.launch(module.function("scan_totals"), 1, 32, totals)
        work.launch(module.function("add_totals"), 32, 512, y, totals)
    work.submit()
    assert_array_equal(y.numpy(), x.cumsum() - x)


@pytest.mark.parametrize("tile", [8, 16])
def test_matrix_product(bridge, rng, tile):
    a, b, c = rng.random((70, 45), "f4"), rng.random((45, 51), "f4"), bridge.empty((70, 51), "f4")
    kernel, grid = matrices(bridge).function(f"product<{tile}>"), (blocks(51, tile), blocks(70, tile))
    run(bridge, kernel, grid, (tile, tile), bridge.array(a), bridge.array(b), c, 70, 45, 51)
    assert_allclose(c.numpy(), a @ b, rtol=1e-5)


def test_transpose(bridge, rng):
    x, y = rng.random((100, 75)), bridge.empty((75, 100), "f8")
    run(bridge, matrices(bridge).function("transpose"), (3, 4), (32, 8), bridge.array(x), y, 100, 75)
    assert_array_equal(y.numpy(), x.T)


def test_sparse_product(bridge, rng):
    dense = rng.random((50, 200), "f4") * (rng.random((50, 200)) < rng.random((50, 1)))
    rows, columns = dense.nonzero()
    starts, x, y = np.searchsorted(rows, np.arange(51)), rng.random(200, "f4"), bridge.empty(50, "f4")
    inputs = map(bridge.array, (starts.astype("i4"), columns.astype("i4"), dense[rows, columns], x))
    run(bridge, matrices(bridge).function("sparse_product"), 13, 128, *inputs, y, 50)
    assert_allclose(y.numpy(), dense @ x, rtol=1e-5)


def test_blur(bridge, rng):
    x, y = rng.random((37, 50), "f4"), bridge.empty((37, 50), "f4")
    run(bridge, load(bridge, "images.cu").function("blur"), (4, 3), (16, 16), bridge.array(x), y, 50, 37)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), (3, 3))
    assert_allclose(y.numpy(), (windows * np.outer([1, 2, 1], [1, 2, 1])).sum((2, 3)) / 16, rtol=1e-5)


def test_life(bridge, rng):
    cells = rng.integers(0, 2, (48, 48), "u1")
    kernel, now, then = load(bridge, "images.cu").function("life"), bridge.array(cells), bridge.empty((48, 48), "u1")
    for _ in range(5):
        run(bridge, kernel, (3, 6), (16, 8), now, then, 48)
        now, then = then, now
        around = sum(np.roll(cells, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1)) - cells
        cells = ((around == 3) | ((around == 2) & (cells == 1))).astype("u1")
    assert_array_equal(now.numpy(), cells)


def test_histogram(bridge, rng):
    data, bins = rng.binomial(255, 0.3, 200_003).astype("u1"), bridge.zeros(256, "u4")
    run(bridge, load(bridge, "images.cu").function("histogram"), 16, 96, bridge.array(data), bins, len(data))
    assert_array_equal(bins.numpy(), np.bincount(data, minlength=256))


def test_grey(bridge, rng):
    expected = rng.integers(0, 256, (640, 4), "u1")
    pixels = bridge.array(expected)
    run(bridge, load(bridge, "images.cu").function("to_grey"), 10, 64, pixels)
    expected[:, :3] = expected[:, :3] @ [[77], [150], [29]] >> 8
    assert_array_equal(pixels.numpy(), expected)


def test_mandelbrot(bridge, rng):
    points, counts = rng.uniform(-1.5, 1, (4096, 2)).astype("f4"), bridge.empty(4096, "i4")
    run(bridge, load(bridge, "images.cu").function("mandelbrot"), 32, 128, bridge.array(points), counts, 100)
    x, y = np.zeros((2, 4096), "f4")
    expected = np.zeros(4096, "i4")
    for _ in range(100):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, [x * x - y * y + points[:, 0], 2 * x * y + points[:, 1]], [x, y])
        expected += inside
    assert_array_equal(counts.numpy(), expected)


def test_n_body(bridge, rng):
    bodies, out = rng.random((384, 4), "f4"), bridge.empty((384, 3), "f4")
    kernel = load(bridge, "physics.cu").function("accelerations")
    run(bridge, kernel, 3, 128, bridge.array(bodies), out, 384, 0.01, shared_bytes=128 * 16)
    apart = bodies[None, :, :3].astype("f8") - bodies[:, None, :3]
    pull = bodies[:, 3] * ((apart**2).sum(2) + 0.01) ** -1.5
    assert_allclose(out.numpy(), (pull[..., None] * apart).sum(1), rtol=1e-4, atol=1e-2)


def test_diffusion(bridge, rng):
    x, y = rng.random((19, 19, 19)), bridge.empty((19, 19, 19), "f8")
    run(bridge, load(bridge, "physics.cu").function("diffuse"), (3, 5, 5), (8, 4, 4), bridge.array(x), y, 19, 0.1)
    change = sum(np.roll(x, step, axis) - x for step in (-1, 1) for axis in range(3))
    x[1:-1, 1:-1, 1:-1] += 0.1 * change[1:-1, 1:-1, 1:-1]
    assert_allclose(y.numpy(), x, rtol=1e-12)


def test_fourier(bridge, rng):
    signal = rng.normal(size=(512, 2)).astype("f4")
    data = bridge.array(signal)
    run(bridge, load(bridge, "physics.cu").function("fourier"), 1, 256, data, shared_bytes=signal.nbytes)
    assert_allclose(data.numpy() @ [1, 1j], np.fft.fft(signal @ [1, 1j]), atol=1e-3)


@pytest.mark.parametrize(("name", "dtype", "block"), [("float", "f4", 1024), ("unsigned short", "u2", 64)])
def test_bitonic_sort(bridge, rng, name, dtype, block):
    x = rng.uniform(0, 60_000, (3, block)).astype(dtype)
    data = bridge.array(x)
    run(bridge, sorts(bridge).function(f"bitonic<{name}>"), 3, block, data)
    assert_array_equal(data.numpy(), np.sort(x))


def test_odd_even_sort(bridge, rng):
    x = rng.integers(-999, 999, 201, "i4")
    data = bridge.array(x)
    run(bridge, sorts(bridge).function("odd_even"), 1, 101, data, 201)
    assert_array_equal(data.numpy(), np.sort(x))


def test_hash_table(bridge, rng):
    keys, table = rng.integers(1, 700, 2048, "u4"), bridge.zeros(1024, "u4")
    run(bridge, load(bridge, "atomics.cu").function("insert"), 16, 128, bridge.array(keys), table, 1024)
    found = table.numpy()
    assert_array_equal(np.sort(found[found != 0]), np.unique(keys))
