import ml_dtypes
import numpy as np
import pytest

import gpu
from tests.support import leaks

from .helpers import latched, run

RECORD = np.dtype([("position", "f4", 3), ("id", "u2"), ("mass", "f8")], align=True)


@pytest.mark.parametrize("memory", ["vulkan", "cuda", "host"])
def test_every_kind_of_memory_is_seen_by_kernels_and_shaders(bridge, add, shader, memory):
    x = bridge.array(np.arange(100, dtype="i4"), memory=memory)
    with bridge.record() as work:
        work.launch(add, 1, 128, x, 1, 100)
        work.dispatch(shader, 2, x, push=(10,))
        work.launch(add, 1, 128, x, 100, 100)
    work.submit()
    assert x.numpy().tolist() == list(range(111, 211))


def test_host_memory_is_the_same_memory_for_the_cpu(bridge, add):
    x = bridge.zeros(8, "i4", memory="host")
    view = x.mapped()
    view[:] = 5
    run(bridge, "launch", add, 1, 8, x, 2, 8).wait()
    x.close()
    bridge.trim()
    assert view.tolist() == [7] * 8


@pytest.mark.routes("nv", "nvx", "stream")
def test_device_memory_has_no_mapping(bridge):
    with pytest.raises(gpu.ArgumentError, match='memory="host"'):
        bridge.empty(4, "i4").mapped()


def test_odd_sized_neighbours_keep_their_own_patterns(bridge):
    sizes = [1, 3, 255, 256, 257, 1023, 4097, 5121, 70001] * 3
    patterns = [np.random.default_rng(i).integers(0, 256, size, "u1") for i, size in enumerate(sizes)]
    buffers = [bridge.array(pattern) for pattern in patterns]
    assert len({buffer.handle for buffer in buffers}) < len(buffers)
    for buffer, pattern in zip(buffers, patterns, strict=True):
        assert buffer.offset % 256 == 0
        np.testing.assert_array_equal(buffer.numpy(), pattern)


@pytest.mark.parametrize(
    "data",
    [
        np.arange(24, dtype="f4").reshape(4, 6)[::2, ::-1],
        np.asfortranarray(np.arange(24, dtype="i2").reshape(4, 6)),
        np.arange(5, dtype=">f8"),
        np.broadcast_to(np.float32(3), (2, 3)),
        np.empty((0, 3), "f4"),
        np.float32(2.5),
        np.array([True, False]),
        np.array([1 + 2j], "c8"),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array([((1, 2, 3), 4, 5.5)] * 3, RECORD),
    ],
    ids=lambda data: f"{data.dtype.name}{list(data.shape)}",
)
def test_arrays_arrive_with_the_right_values(bridge, data):
    x = bridge.array(data)
    assert (x.shape, x.dtype, x.nbytes) == (data.shape, data.dtype.newbyteorder("="), data.nbytes)
    assert x.numpy().tolist() == data.tolist() if not data.dtype.names else (x.numpy() == data).all()


def test_dtypes_by_name(bridge):
    assert bridge.array([1.5], "bfloat16").numpy().astype("f4").tolist() == [1.5]
    assert bridge.zeros((2, 3), RECORD).numpy()["mass"].tolist() == [[0.0] * 3] * 2


def test_slices_and_views_share_memory(bridge, add):
    x = bridge.zeros((4, 8), "i4")
    run(bridge, "launch", add, 1, 16, x[1:3], 7, 16)
    x[3, 2:4].write([1, 2])
    x[0].view("f4")[-1].write(1.0)
    expected = np.zeros((4, 8), "i4")
    expected[1:3], expected[3, 2:4], expected[0, 7] = 7, (1, 2), 0x3F800000
    np.testing.assert_array_equal(x.numpy(), expected)
    assert x.view("i8").shape == (4, 4)
    assert x.reshape(32)[30:99].shape == (2,)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (np.s_[::2], "contiguous"),
        (np.s_[:, 1], "contiguous"),
        (4, "outside"),
        ((0, 0, 0), "too many"),
        ("a", "integers"),
    ],
)
def test_bad_slices(bridge, key, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        bridge.empty((4, 8), "i4")[key]


def test_closing_a_slice_leaves_its_base_and_closing_the_base_ends_its_slices(bridge):
    x = bridge.zeros(8, "i4", label="x")
    first, second = x[:4], x[4:]
    first.close()
    assert second.numpy().tolist() == [0] * 4
    x.close()
    for closed in (first, second, x):
        with pytest.raises(gpu.ClosedError, match="Buffer 'x'"):
            closed.numpy()


def test_a_slice_keeps_a_dropped_base(bridge):
    part = bridge.array(np.arange(8, dtype="i4"))[2:4]
    bridge.trim()
    assert part.numpy().tolist() == [2, 3]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.zeros((2, 3), "f8"), "holds int32, not float64"),
        (np.zeros((3, 2), "i4"), "does not fit"),
        (np.zeros(5, "i4"), "does not fit"),
        ([1.5] * 6, "cannot hold"),
        ([2**40] * 6, "cannot hold"),
        (["a"] * 6, "cannot be converted"),
    ],
)
def test_a_refused_write_changes_nothing(bridge, data, words):
    x = bridge.array(np.ones((2, 3), "i4"))
    with pytest.raises(gpu.ArgumentError, match=words):
        x.write(data)
    assert x.numpy().sum() == 6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((-1, "f4"), "negative"), ((1.5, "f4"), "shape"), ((4, "nonsense"), "not a dtype"), ((4, object), "cannot live")],
)
def test_bad_allocations(bridge, arguments, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        bridge.empty(*arguments)


def test_an_impossible_size_is_reported_with_the_sizes(bridge):
    with pytest.raises(gpu.OutOfMemoryError, match="cannot allocate 1,125,899,906,842,624 bytes with"):
        bridge.empty(1 << 50, "u1")
    assert bridge.array([1], "i4").numpy() == 1


def test_read_into_a_strided_array(bridge):
    out = np.zeros((3, 4), ">i4")
    assert bridge.array(np.arange(6, dtype="i4").reshape(3, 2)).read(out=out[:, ::2]) is not None
    assert out[:, ::2].ravel().tolist() == list(range(6))
    with pytest.raises(gpu.ArgumentError, match="writable"):
        bridge.zeros(2, "i4").read(out=np.broadcast_to(np.int32(0), 2))


def test_write_does_not_wait_and_is_ordered(bridge, shader):
    x = bridge.zeros(64, "i4")
    data = np.full(64, 5, "i4")
    with latched(bridge, x):
        before = run(bridge, "dispatch", shader, 1, x, push=(100,))
        x.write(data)
        data[:] = -1
        run(bridge, "dispatch", shader, 1, x, push=(1,))
        assert not before.done
    assert x.numpy().tolist() == [6] * 64


def test_buffers_copy_to_each_other(bridge):
    x = bridge.array([1, 2, 3], "i4")
    y = bridge.array(x)
    z = y.read(out=bridge.empty(3, "i4"))
    assert np.asarray(z).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("f4", 1.5), ("i1", -3), ("u2", 515), ("f8", 0.1), ("i8", -1), ("c8", 1j), (RECORD, ((1, 2, 3), 4, 5.0))],
    ids=str,
)
@pytest.mark.parametrize("span", [np.s_[:], np.s_[1:-2], np.s_[3:4], np.s_[5:5]], ids=str)
def test_fill_sets_exactly_its_range(bridge, dtype, value, span):
    x, expected = bridge.zeros(10_000, dtype), np.zeros(10_000, dtype)
    run(bridge, "fill", x[span], value)
    expected[span] = value
    assert (x.numpy() == expected).all()


def test_slots_are_reused_and_slabs_given_back(bridge):
    with bridge.empty(4096, "u1") as first:
        place = first.handle, first.offset
    with bridge.empty(4000, "u1") as second:
        assert (second.handle, second.offset) == place
    assert "slab" in {each.kind for each in leaks.live_objects()}
    bridge.trim()
    assert "slab" not in {each.kind for each in leaks.live_objects()}


def test_other_bridges_buffers_come_in_through_the_host(bridge):
    with gpu.Bridge(bridge.device, route=bridge.route) as other, bridge.device.buffer(2, "i4") as plain:
        plain.write([3, 4])
        assert other.array(bridge.array(plain)).numpy().tolist() == [3, 4]
    assert np.asarray(bridge.image(width=2, height=1)).shape == (1, 2, 4)


def test_odd_arguments_get_clear_errors(bridge, add):
    x, image = bridge.zeros(4, "i4"), bridge.image(width=1, height=1)
    for misuse in (
        lambda: x[0].read(out=np.int32(5)),
        lambda: x.read(out=[0] * 4),
        lambda: bridge.array(image.texture()),
        lambda: bridge.empty((1,) * 70, "u1"),
        lambda: bridge.empty((0, 2**70), "u1"),
        lambda: bridge.record().fill(x, 0),
        lambda: image.texture(address=[]),
        lambda: run(bridge, "fill", x.view("V4"), 0),
        lambda: run(bridge, "fill", image, x),
        lambda: run(bridge, "launch", add, 1, 1, x, 1, 1, route=[]),
        lambda: run(bridge, "launch", add, 1, 1, x, 1, 1, route=bridge.route, uses=np.zeros(3)),
        lambda: x.wait(float("nan")),
    ):
        with pytest.raises(gpu.ArgumentError):
            misuse()
    with bridge.record() as work:
        work.fill(x[:0], gpu.param("self"))
    work.submit(self=1).wait(10**400)


def test_reshape_as_in_numpy(bridge):
    data = np.arange(6, dtype="i4")
    x = bridge.array(data)
    for shape in [(-1,), (3, 2), ((3, 2),), ([-1, 3],), (2, -1, 1), (np.int64(-1), 2)]:
        np.testing.assert_array_equal(x.reshape(*shape).numpy(), data.reshape(*shape), strict=True)
    assert x[:0].reshape(-1, 2).shape == (0, 2) and x[:1].reshape(()).shape == ()
    for shape in [(-1, -1), (4, -1), (0, -1), (-2, 3), (2.0, 3), ((2,), 3), ("6",)]:
        with pytest.raises(gpu.ArgumentError, match="shape"):
            x.reshape(*shape)
