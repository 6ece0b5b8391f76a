"""A bridge on a real SlangPy device, whose own validation must stay silent."""

import gc
import sys

import numpy as np
import pytest

import gpu
from tests.interop.helpers import ADD, child, latched, recorded, run
from tests.support import layer, standin

spy = pytest.importorskip("slangpy")
pytestmark = pytest.mark.routes("nvx", "stream", "cpu")

SLANG = """
[shader("compute")] [numthreads(64, 1, 1)]
void twice(uint i : SV_DispatchThreadID, uniform RWStructuredBuffer<int> x) { x[i] *= 2; }
[shader("compute")] [numthreads(64, 1, 1)]
void total(uint i : SV_DispatchThreadID, uniform StructuredBuffer<int> x, uniform RWStructuredBuffer<int> sum) {
    sum[i] += x[i];
}
[shader("compute")] [numthreads(1, 1, 1)]
void look(uniform Texture2D<float> picture, uniform RWStructuredBuffer<float> seen) { seen[0] = picture[int2(1, 0)]; }
struct Pair { float a; int b; };
"""
KERNELS = """
__global__ void slowly_set(int *x, int value) {
    for (long long start = clock64(); clock64() - start < 200000;) {}
    x[threadIdx.x] = value;
}
__global__ void paint(cudaSurfaceObject_t picture, float value) { surf2Dwrite(value, picture, 4, 0); }
"""
READ_WRITE = spy.BufferUsage.shader_resource | spy.BufferUsage.unordered_access


@pytest.fixture(scope="module")
def theirs():
    device = spy.create_device(spy.DeviceType.vulkan, enable_debug_layers=True, enable_hot_reload=False)
    yield device
    device.close()


@pytest.fixture(scope="module")
def module(theirs):
    return theirs.load_module_from_source("tests", SLANG)


@pytest.fixture
def bridge(theirs, route, capfd):
    with gpu.slangpy.adopt(theirs, route=route) as bridge:
        yield bridge
    assert bridge.device.closed
    errors = "".join(capfd.readouterr()).split("ERROR")[1:]
    assert not [each for each in errors if "Invalid source language" not in each]  # older layers do not know Slang
    assert not layer.Control().take_violations()


def slang(module, name):
    device = module.session.device
    return device.create_compute_kernel(device.link_program([module], [module.entry_point(name)]))


def words(device, value=0):
    return device.create_buffer(data=np.full(64, value, "i4"), usage=READ_WRITE, label="words")


def test_submissions_run_in_turn_and_neither_side_waits(theirs, module, bridge):
    source, twice = words(theirs), slang(module, "twice")
    twice.dispatch([64, 1, 1], x=source)  # SlangPy compiles at first use
    x = gpu.slangpy.buffer(bridge, source, dtype="i4")
    work = recorded(bridge, "dispatch", bridge.shader(source=ADD), 1, x, push=(1,))
    with latched(bridge, x):
        for _ in range(10):
            last = work.submit()
            twice.dispatch([64, 1, 1], x=source)
        assert not last.done
    assert source.to_numpy().view("i4").tolist() == x.numpy().tolist() == [2046] * 64
    assert (x.label, x.shape) == ("words", (64,))


@pytest.mark.routes("nvx")
def test_a_slow_kernel_ends_before_slangpy_reads(theirs, module, bridge):
    """SlangPy places no barrier before it reads a buffer that it has not written itself."""
    source, sums, total = words(theirs), words(theirs), slang(module, "total")
    x, slowly_set = gpu.slangpy.buffer(bridge, source, dtype="i4"), bridge.module(source=KERNELS).function("slowly_set")
    work = recorded(bridge, "launch", slowly_set, 1, 64, x, gpu.param("value"))
    for value in range(100):
        work.submit(value=value)
        total.dispatch([64, 1, 1], x=source, sum=sums)
    assert sums.to_numpy().view("i4").tolist() == [sum(range(100))] * 64


def test_our_work_ends_with_a_barrier_for_slangpy(theirs, bridge):
    x, before = gpu.slangpy.buffer(bridge, words(theirs)), layer.Control().calls()["vkCmdPipelineBarrier"]
    recorded(bridge, "fill", x, 1)
    assert layer.Control().calls()["vkCmdPipelineBarrier"] - before == 2


@pytest.mark.routes("stream", "cpu")
def test_a_kernel_outside_the_queue_works_on_a_copy(theirs, module, bridge):
    source, twice, own = words(theirs, 1), slang(module, "twice"), bridge.empty(64, "i4")
    x = gpu.slangpy.buffer(bridge, source, dtype="i4")
    add = bridge.module(source="__global__ void add(int *x) { x[threadIdx.x] += 1; }").function()
    with bridge.record() as work:
        with pytest.raises(gpu.UnsupportedError, match="only steps in a Vulkan queue"):
            work.launch(add, 1, 64, x)
        work.copy(src=x, dst=own)
        work.launch(add, 1, 64, own)
        work.copy(src=own, dst=x)
    for _ in range(3):
        twice.dispatch([64, 1, 1], x=source)
        work.submit()
        if standin.active():  # its kernels need the GIL, which SlangPy keeps while it waits
            bridge.synchronize()
    assert source.to_numpy().view("i4").tolist() == [15] * 64


def test_fences(theirs, bridge):
    source, ready, done = words(theirs, 5), theirs.create_fence(), theirs.create_fence()
    x, copy = gpu.slangpy.buffer(bridge, source, dtype="i4"), bridge.zeros(64, "i4")
    bridge.synchronize()
    theirs.submit_command_buffers([theirs.create_command_encoder().finish()], signal_fences=[ready])
    bridge.wait(gpu.slangpy.semaphore(bridge, ready), x, value=ready.signaled_value, trusted=True)
    run(bridge, "copy", src=x, dst=copy)
    bridge.signal(gpu.slangpy.semaphore(bridge, done), copy, value=7)
    done.wait(7, 20 * 10**9)
    assert done.current_value == 7 and copy.numpy().tolist() == [5] * 64


@pytest.mark.parametrize(
    ("type", "inner", "dtype"),
    [("float", (), "f4"), ("int3", (3,), "i4"), ("half2", (2,), "f2"), ("float2x3", (2, 3), "f4")],
)
def test_a_tensor_gives_its_shape_and_dtype(theirs, bridge, type, inner, dtype):
    tensor = spy.Tensor.zeros(theirs, (4, 5), type)
    x, row = gpu.slangpy.buffer(bridge, tensor), gpu.slangpy.buffer(bridge, tensor[2])
    assert (x.shape, row.shape, x.dtype) == ((4, 5, *inner), (5, *inner), dtype)
    expected = np.arange(x.size, dtype=dtype).reshape(x.shape)
    x.write(expected)
    np.testing.assert_array_equal(tensor.to_numpy(), expected)
    np.testing.assert_array_equal(row.numpy(), expected[2])


def test_a_tensor_of_structs_takes_a_dtype(theirs, module, bridge):
    tensor = spy.Tensor.zeros(theirs, (3,), spy.Module(module).Pair)
    assert gpu.slangpy.buffer(bridge, tensor, dtype="f4,i4").shape == (3,)
    assert gpu.slangpy.buffer(bridge, tensor, dtype="u2").shape == (3, 4)
    for dtype, words in [(None, "needs a dtype=.* 8 bytes"), ("f4,f4,f4", "takes 8 bytes")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            gpu.slangpy.buffer(bridge, tensor, dtype=dtype)


def test_two_wrappers_of_one_buffer_are_ordered(theirs, bridge):
    source = words(theirs)
    with bridge.record() as work:
        work.fill(gpu.slangpy.buffer(bridge, source, dtype="i4"), 3)
        work.dispatch(bridge.shader(source=ADD), 1, gpu.slangpy.buffer(bridge, source, 32, "i4"), push=(1,))
    assert "barrier" in work.explain()
    work.submit()
    assert source.to_numpy().view("i4").tolist() == [4] * 32 + [3] * 32


@pytest.mark.parametrize("usage", ["shader_resource", "unordered_access", "render_target", "none"])
def test_a_texture_returns_to_its_default_state(theirs, bridge, usage):
    texture = theirs.create_texture(format=spy.Format.rgba8_unorm, width=3, height=2, usage=spy.TextureUsage[usage])
    image, texels = gpu.slangpy.image(bridge, texture), np.arange(24, dtype="u1").reshape(2, 3, 4)
    image.write(texels)
    np.testing.assert_array_equal(texture.to_numpy(), texels)
    texture.copy_from_numpy(texels + 1)
    np.testing.assert_array_equal(image.numpy(), texels + 1)


def test_slangpy_reads_what_was_painted(theirs, module, bridge):
    usage = spy.TextureUsage.shader_resource | spy.TextureUsage.unordered_access
    texture, seen = theirs.create_texture(format=spy.Format.r32_float, width=2, height=1, usage=usage), words(theirs)
    image = gpu.slangpy.image(bridge, texture)
    if bridge.route == "nvx":
        run(bridge, "launch", bridge.module(source=KERNELS).function("paint"), 1, 1, image, 2.5)
    else:
        run(bridge, "fill", image, 2.5)
    slang(module, "look").dispatch([1, 1, 1], picture=texture, seen=seen)
    assert seen.to_numpy().view("f4")[0] == 2.5


@pytest.mark.parametrize(
    ("kind", "format", "options", "ours", "shape"),
    [
        ("2d_array", "rg16_float", {"array_length": 3, "mip_count": 2}, "rg16f", (3, 4, 4, 2)),
        ("cube", "bgra8_unorm_srgb", {}, "bgra8_srgb", (6, 4, 4, 4)),
        ("3d", "r32_uint", {"depth": 2}, "r32ui", (2, 4, 4, 1)),
        ("2d", "d32_float", {"usage": spy.TextureUsage.depth_stencil}, "depth32f", (4, 4, 1)),
    ],
)
def test_kinds_of_texture(theirs, bridge, kind, format, options, ours, shape):
    texture = theirs.create_texture(spy.TextureType[f"texture_{kind}"], spy.Format[format], 4, 4, **options)
    image = gpu.slangpy.image(bridge, texture)
    assert (image.format, image.shape, image.levels) == (ours, shape, texture.mip_count)
    image.write(np.ones(shape, image.dtype))
    assert (texture.to_numpy(layer=texture.layer_count - 1) == 1).all()


def test_a_resource_lives_until_its_work_has_ended(theirs, bridge):
    source = words(theirs)
    references, x = sys.getrefcount(source), gpu.slangpy.buffer(bridge, source, dtype="i4")
    with latched(bridge, x):
        run(bridge, "fill", x, 1)
        del x
        gc.collect()
        gpu.live_objects()
        assert sys.getrefcount(source) == references + 1
    bridge.synchronize()
    assert sys.getrefcount(source) == references


def test_what_cannot_be_wrapped(theirs, bridge, device):
    def texture(format="r8_unorm", **options):
        return theirs.create_texture(format=spy.Format[format], **options)

    source, strided = words(theirs), spy.Tensor.zeros(theirs, (4, 4), "float").view((4,), (4,))
    with gpu.Bridge(device, route=bridge.route) as other:
        for misuse, reason in [
            (lambda: gpu.slangpy.adopt(device), "takes a slangpy.Device"),
            (lambda: gpu.slangpy.buffer(other, source), "a bridge from gpu.slangpy.adopt"),
            (lambda: gpu.slangpy.buffer(bridge, texture()), "slangpy.Buffer or slangpy.Tensor, not a Texture"),
            (lambda: gpu.slangpy.buffer(bridge, source, 65, "i4"), "has 64 int32"),
            (lambda: gpu.slangpy.buffer(bridge, strided), "not contiguous"),
            (lambda: gpu.slangpy.image(bridge, texture("r11g11b10_float")), "no images in r11g11b10_float"),
            (lambda: gpu.slangpy.image(bridge, texture(type=spy.TextureType.texture_1d)), "make the texture 2D"),
            (lambda: run(bridge, "dispatch", bridge.shader(source=ADD), gpu.slangpy.buffer(bridge, source, 3, "u4")),
             "INDIRECT_BUFFER"),
        ]:  # fmt: skip
            with pytest.raises((gpu.ArgumentError, gpu.UnsupportedError), match=reason):
                misuse()


def test_either_side_may_close_first_or_not_at_all(route):
    script = """
        import slangpy as spy
        def start():
            device = spy.Device(type=spy.DeviceType.vulkan)
            bridge = gpu.slangpy.adopt(device, route=ROUTE)
            x = gpu.slangpy.buffer(bridge, device.create_buffer(size=8), dtype="i4")
            x.write([1, 2])
            return device, bridge, x
        device, bridge, x = start()
        device.close()
        del device
        assert x.numpy().tolist() == [1, 2]
        bridge.close()
        assert not gpu.live_objects()
        left, (device, _, _) = start(), start()
        try:
            gpu.slangpy.buffer(left[1], device.create_buffer(size=8))
        except gpu.ArgumentError as error:
            print(error)
    """
    assert "another SlangPy device" in child(script, route, timeout=55).stdout
