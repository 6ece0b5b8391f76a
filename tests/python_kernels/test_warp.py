"""Warp's kernels, on every route and under the sanitizer."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import gpu
from tests.support import standin

from .helpers import finds, launch, random

wp = pytest.importorskip("warp")


@wp.kernel
def scale(x: wp.array2d[float], out: wp.array2d[float], gain: float):
    i, j = wp.tid()
    out[i, j] = x[i, j] * gain + float(i)


@wp.kernel
def move(points: wp.array[wp.vec3], turns: wp.array[wp.mat33], shear: wp.mat33, shift: wp.vec3):
    i = wp.tid()
    points[i] = shear * (turns[i] * points[i]) + shift


@wp.struct
class Wind:
    on: bool
    force: wp.vec3
    drag: wp.float64


@wp.struct
class World:
    steps: wp.int16
    speeds: wp.array[wp.vec3]
    wind: Wind


@wp.kernel
def blow(world: World, winds: wp.array[Wind]):
    i = wp.tid()
    if world.wind.on and winds[i].on:
        world.speeds[i] = float(world.steps) * world.wind.force + float(world.wind.drag) * winds[i].force


@wp.kernel
def product(a: wp.array2d[float], b: wp.array2d[float], c: wp.array2d[float], total: wp.array[float]):
    i, j = wp.tid()
    part = wp.tile_zeros(shape=(8, 8), dtype=float)
    for k in range(a.shape[1] // 8):
        left = wp.tile_load(a, shape=(8, 8), offset=(8 * i, 8 * k))
        wp.tile_matmul(left, wp.tile_load(b, shape=(8, 8), offset=(8 * k, 8 * j)), part)
    wp.tile_store(c, part, offset=(8 * i, 8 * j))
    wp.tile_atomic_add(total, wp.tile_sum(part))


@wp.func
def energy(p: wp.vec3):
    return wp.sin(p[0]) + wp.dot(p, p)


@wp.kernel
def loss(points: wp.array[wp.vec3], weight: float, total: wp.array[float]):
    wp.atomic_add(total, 0, weight * energy(points[wp.tid()]))


@wp.kernel
def double(x: wp.array[Any]):
    i = wp.tid()
    x[i] = x[i] + x[i]


@wp.kernel
def nearest(mesh: wp.uint64, faces: wp.array[int]):
    faces[0] = wp.mesh_query_point(mesh, wp.vec3(), 1.0).face


@wp.kernel
def density(volume: wp.uint64, out: wp.array[float]):
    out[0] = wp.volume_sample_f(volume, wp.vec3(), wp.Volume.LINEAR)


@wp.kernel
def indexed(x: wp.indexedarray[float]):
    x[0] = 1.0


@wp.func
def after(x: wp.array[float], i: int):
    return x[i + 1]  # faulty


@wp.kernel
def past_the_end(x: wp.array[float], out: wp.array[float]):
    out[wp.tid()] = after(x, wp.tid())


@wp.kernel
def past_the_row(x: wp.array2d[float], out: wp.array[float]):
    out[wp.tid()] = x[0, wp.tid()]  # faulty


@wp.kernel
def racing(x: wp.array[float], total: wp.array[float]):
    total[0] = total[0] + x[wp.tid()]  # faulty


def check_product(bridge, block):
    a, b = random(16, 24), random(24, 32)
    c, total = bridge.empty((16, 32), "f4"), bridge.zeros(1, "f4")
    launch(bridge, product, (2, 4, block), block, bridge.array(a), bridge.array(b), c, total)
    np.testing.assert_allclose(c.numpy(), a @ b, atol=1e-4)
    np.testing.assert_allclose(total.numpy(), (a @ b).sum(), atol=1e-2)


def check_gradient(bridge):
    points = random(300, 3)
    x, total, gradient = bridge.array(points), bridge.zeros(1, "f4"), bridge.zeros((300, 3), "f4")
    module = bridge.module(loss)
    assert module.kernel_names == ("loss", "backward")
    with bridge.record() as work:
        work.launch(module.function(), 300, None, x, 0.5, total)
        work.launch(module.function("backward"), 300, None, x, 0.5, total, gradient, None, bridge.array([2], "f4"))
    work.submit()
    np.testing.assert_allclose(total.numpy(), 0.5 * (np.sin(points[:, 0]).sum() + (points**2).sum()), rtol=1e-4)
    np.testing.assert_allclose(gradient.numpy(), 2 * points + np.cos(points) * [1, 0, 0], atol=1e-5)


def test_arrays_slices_and_a_value_given_at_submit(bridge, route):
    data = random(40, 33)
    x, out = bridge.array(data), bridge.zeros((39, 33), "f4")
    with bridge.module(scale) as module:
        function = module.function()
    with bridge.record() as work:
        work.launch(function, (37, 33), None, x[3:], out, gpu.param("gain"))
        work.launch(function, (0, 33), None, x, out, 9.0)
    function.close()
    assert "launch scale" in str(work.explain()) and route in str(work.explain())
    for gain in (0.5, -2):
        work.submit(gain=gain)
        np.testing.assert_allclose(out.numpy()[:37], data[3:] * gain + np.arange(37)[:, None], atol=1e-5)
        assert not out.numpy()[37:].any()


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, wp.mat33, np.ravel])
def test_vectors_and_matrices(bridge, form):
    points, turns, shear = random(50, 3), random(50, 3, 3), random(3, 3)
    x = bridge.array(points)
    launch(bridge, move, 50, None, x, bridge.array(turns), form(shear), wp.vec3(1, 2, 3))
    expected = np.einsum("ab,nbc,nc->na", shear, turns, points) + np.array([1, 2, 3])
    np.testing.assert_allclose(x.numpy(), expected, atol=1e-4)


def test_structs_that_hold_arrays_and_arrays_of_structs(bridge):
    winds = np.zeros(3, Wind.numpy_dtype())
    winds["on"], winds["force"] = [True, False, True], np.eye(3)
    wind, speeds = Wind(), bridge.zeros((3, 3), "f4")
    wind.on, wind.force, wind.drag = True, wp.vec3(1, 2, 3), 0.5
    launch(bridge, blow, 3, None, {"steps": 2, "speeds": speeds, "wind": wind}, bridge.array(winds))
    assert speeds.numpy().tolist() == [[2.5, 4, 6], [0, 0, 0], [2, 4, 6.5]]

    late = {"on": True, "force": gpu.param("force"), "drag": 0}
    with bridge.record() as work:
        world = {"steps": 1, "speeds": speeds, "wind": late}
        work.launch(bridge.module(blow).function(), 1, None, world, bridge.array(winds))
    work.submit(force=wp.vec3(7, 8, 9))
    assert speeds.numpy()[0].tolist() == [7, 8, 9]


@pytest.mark.parametrize("block", [32, 64])
def test_tiles(bridge, block):
    check_product(bridge, block)


def test_the_backward_kernel(bridge):
    check_gradient(bridge)


def test_a_generic_kernel_takes_its_types_from_buffers_on_any_thread(bridge):
    function = bridge.module(double).function()

    def doubled(data):
        x = bridge.array(data)
        with bridge.record() as work:
            work.launch(function, len(data), None, x)
        work.submit()
        return x.numpy()

    inputs = [np.arange(5, dtype="i4"), random(7, 2, dtype="f8"), np.arange(9, dtype="i4")]
    with ThreadPoolExecutor(3) as threads:
        for data, result in zip(inputs, threads.map(doubled, inputs), strict=True):
            np.testing.assert_array_equal(result, 2 * data)


@pytest.mark.parametrize(("kernel", "name", "dtype"), [(nearest, "wp.Mesh", "i4"), (density, "wp.Volume", "f4")])
def test_meshes_and_volumes_are_refused_by_name(bridge, kernel, name, dtype):
    with pytest.raises(gpu.UnsupportedError, match=f"{name}.*wp.launch inside on_cuda"):
        launch(bridge, kernel, 1, None, 1 << 40, bridge.zeros(1, dtype))


def test_bad_launches_are_explained(bridge):
    x, flat = bridge.zeros((4, 4), "f4"), bridge.zeros(16, "f4")
    for grid, block, arguments, message in [
        (4, None, (x, x), r"scale\(x, out, gain\) takes 3 arguments, not 2"),
        (4, None, (flat, x, 1.0), r"argument x of scale .* shape \(n, m\)"),
        (4, None, (x, x.view("i4"), 1.0), "argument out of scale takes a buffer of float32"),
        (4, None, (np.zeros((4, 4), "f4"), x, 1.0), "argument x of scale"),
        (4, None, (x, x, "1"), "argument gain of scale"),
        (-1, None, (x, x, 1.0), "Warp's dim"),
        (gpu.param("n"), None, (x, x, 1.0), "Warp's dim"),
        (4, (8, 8), (x, x, 1.0), "Warp's block_dim"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            launch(bridge, scale, grid, block, *arguments)
    with pytest.raises(gpu.ArgumentError, match=r"records laid out as .*Wind"):
        launch(bridge, blow, 1, None, {"steps": 1, "speeds": None, "wind": Wind()}, flat)
    with pytest.raises(gpu.ArgumentError, match="dict of steps, speeds, wind"):
        launch(bridge, blow, 1, None, {"steps": 1}, None)
    with pytest.raises(gpu.UnsupportedError, match="indexedarray"):
        launch(bridge, indexed, 1, None, flat)
    with pytest.raises(gpu.ArgumentError, match="no kernel 'other': it has scale, backward"):
        bridge.module(scale).function("other")
    with pytest.raises(gpu.ArgumentError, match="takes no defines="):
        bridge.module(scale, defines={"A": 1})
    with pytest.raises(gpu.ArgumentError, match="constants= is for Triton"):
        bridge.module(scale, constants={"A": 1})


def test_what_warp_cannot_compile_is_a_compile_error(bridge):
    @wp.kernel(module="unique")
    def mistyped(x: wp.array[float]):
        x[0] = wp.vec3()

    with pytest.raises(gpu.CompileError, match=r"Warp cannot compile mistyped of .*test_warp\.py"):
        launch(bridge, mistyped, 1, None, bridge.zeros(1, "f4"))


@pytest.mark.skipif(standin.active(), reason="Warp's own launches need more of a driver than the stand-in has")
def test_warp_launches_on_buffers_before_and_after_a_recording_has_used_its_kernel(bridge, route):
    device = wp.get_device("cpu" if route == "cpu" else "cuda")
    x, out = bridge.array([[1, 2]], "f4"), bridge.zeros((1, 2), "f4")
    kernel = wp.kernel(scale.func, module="unique")  # or Warp would compile all of this file's
    for gain in (2, 3):
        with bridge.on_cuda(x, out, stream=None if device.is_cpu else device.stream):
            wp.launch(kernel, (1, 2), [x, out, gain], device=device)
        launch(bridge, kernel, (1, 2), None, out, x, 10)
    assert x.numpy().tolist() == [[600, 1200]]


def test_the_sanitizer_passes_tiles_and_gradients(sanitized):
    check_product(sanitized, 64)
    check_gradient(sanitized)


@pytest.mark.parametrize(
    ("kernel", "faulty", "shape", "report"),
    [
        (past_the_end, after, (64,), "out of bounds.*Buffer 'x'"),
        (racing, racing, (64,), "a race"),
    ],
)
def test_the_sanitizer_names_the_python_line(sanitized, kernel, faulty, shape, report):
    x = sanitized.array(random(*shape), label="x")
    with finds(faulty.func, report):
        launch(sanitized, kernel, 64, None, x, sanitized.zeros(64, "f4"))
