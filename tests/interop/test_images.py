import numpy as np
import pytest

import gpu
from gpu.code.cuda._module import load
from gpu.vk.memory._formats import formats
from tests.support import standin

from .helpers import recorded, run

KINDS = {
    "2d": {"width": 37, "height": 11, "levels": 3},
    "3d": {"width": 9, "height": 7, "depth": 5, "levels": 2},
    "layered": {"width": 13, "height": 5, "layers": 3, "levels": 2},
    "cube": {"width": 9, "height": 9, "cube": True, "levels": 2},
    "cubes": {"width": 5, "height": 5, "cube": True, "layers": 12},
}
COLOUR_FORMATS = [name for name in formats() if not name.startswith("depth")]
IN_KERNELS = pytest.mark.skipif(standin.active(), reason="the stand-in driver has no surfaces or textures")

SURFACES = """
template <class T> __device__ T load(int kind, cudaSurfaceObject_t s, int x, int y, int z) {
    x *= sizeof(T);
    if (kind == 0) return surf2Dread<T>(s, x, y);
    if (kind == 1) return surf3Dread<T>(s, x, y, z);
    if (kind == 2) return surf2DLayeredread<T>(s, x, y, z);
    return kind == 3 ? surfCubemapread<T>(s, x, y, z) : surfCubemapLayeredread<T>(s, x, y, z);
}
template <class T> __device__ void store(int kind, T v, cudaSurfaceObject_t s, int x, int y, int z) {
    x *= sizeof(T);
    if (kind == 0) surf2Dwrite(v, s, x, y);
    else if (kind == 1) surf3Dwrite(v, s, x, y, z);
    else if (kind == 2) surf2DLayeredwrite(v, s, x, y, z);
    else if (kind == 3) surfCubemapwrite(v, s, x, y, z);
    else surfCubemapLayeredwrite(v, s, x, y, z);
}
// Exchanges every texel with a buffer's. A block is a row.
template <class T> __global__ void exchange(cudaSurfaceObject_t s, void *data, int kind) {
    int x = threadIdx.x, y = blockIdx.x, z = blockIdx.y;
    T *mine = (T *)data + (z * gridDim.x + y) * blockDim.x + x, old = load<T>(kind, s, x, y, z);
    store<T>(kind, *mine, s, x, y, z);
    *mine = old;
}
"""
TEXEL_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}

TEXTURES = """
__global__ void sample(cudaTextureObject_t t, const float4 *at, float4 *out, int kind) {
    float4 p = at[threadIdx.x];
    out[threadIdx.x] = kind == 0   ? tex2DLod<float4>(t, p.x, p.y, p.w)
                       : kind == 1 ? tex3DLod<float4>(t, p.x, p.y, p.z, p.w)
                       : kind == 2 ? tex2DLayeredLod<float4>(t, p.x, p.y, (int)p.z, p.w)
                                   : texCubemapLod<float4>(t, p.x, p.y, p.z, p.w);
}
__global__ void sample_integers(cudaTextureObject_t t, int4 *out) { *out = tex2DLod<int4>(t, 0.5f, 0.5f, 0); }
"""
SAMPLE = """#version 460
layout(local_size_x = 32) in;
layout(binding = 0) uniform SAMPLER image;
layout(binding = 1) readonly buffer At { vec4 at[]; };
layout(binding = 2) buffer Out { vec4 result[]; };
void main() { vec4 p = at[gl_LocalInvocationIndex]; result[gl_LocalInvocationIndex] = textureLod(image, p.AXES, p.w); }
"""
SAMPLERS = {"2d": "sampler2D", "3d": "sampler3D", "layered": "sampler2DArray", "cube": "samplerCube"}
INVERT = """#version 460
layout(local_size_x = 1) in;
layout(binding = 0, rgba8) uniform IMAGE image;
void main() { imageStore(image, AT, 1 - imageLoad(image, AT)); }
"""


def noise(image, seed=0):
    """Any bits at all, but for depth, which must lie between 0 and 1."""
    random = np.random.default_rng(seed)
    if image.format == "depth32f":
        return random.random(image.shape, "f4")
    size = int(np.prod(image.shape)) * image.dtype.itemsize
    return random.integers(0, 256, size, "u1").view(image.dtype).reshape(image.shape)


def sampler(bridge, kind):
    return bridge.shader(source=SAMPLE, defines={"SAMPLER": SAMPLERS[kind], "AXES": "xy" if kind == "2d" else "xyz"})


def test_every_format_makes_a_bit_exact_round_trip(bridge):
    for name in formats():
        with bridge.image(width=37, height=11, format=name) as a, bridge.image(width=37, height=11, format=name) as b:
            assert not a.numpy().view("u1").any()
            a.write(data := noise(a))
            run(bridge, "copy", src=a, dst=b)
            assert b.numpy().tobytes() == data.tobytes(), name


@pytest.mark.parametrize("kind", KINDS)
def test_levels_and_layers_keep_their_own_contents(bridge, kind):
    image = bridge.image(**KINDS[kind], format="rg16ui")
    levels = [image.level(index) for index in range(image.levels)]
    for seed, level in enumerate(levels):
        level.write(noise(level, seed))
    for seed, level in enumerate(levels):
        np.testing.assert_array_equal(level.numpy(), noise(level, seed))
    if kind not in ("2d", "3d"):
        np.testing.assert_array_equal(image.layer(2).numpy(), noise(image)[2])


@IN_KERNELS
@pytest.mark.parametrize("kind", KINDS)
def test_surfaces_agree_with_vulkan_bit_for_bit(bridge, kind):
    module = bridge.module(source=SURFACES, templates=[f"exchange<{name}>" for name in TEXEL_TYPES.values()])
    wrong = []
    for name in COLOUR_FORMATS:
        with bridge.image(**KINDS[kind], format=name) as whole:
            for image in (whole, whole.level(whole.levels - 1)):
                function = module.function(f"exchange<{TEXEL_TYPES[image.shape[-1] * image.dtype.itemsize]}>")
                image.write(first := noise(image, 1))
                data = bridge.array(second := noise(image, 2))
                grid = (image.height, image.shape[0] if kind != "2d" else 1)
                run(bridge, "launch", function, grid, image.width, image, data, list(KINDS).index(kind))
                if (data.numpy().tobytes(), image.numpy().tobytes()) != (first.tobytes(), second.tobytes()):
                    wrong.append(repr(image))
    assert not wrong


@IN_KERNELS
@pytest.mark.parametrize("kind", SAMPLERS)
def test_kernels_and_shaders_sample_alike(bridge, kind):
    function, shader = bridge.module(source=TEXTURES).function("sample"), sampler(bridge, kind)
    random = np.random.default_rng(0)
    points = random.uniform(-0.3, 1.3, (32, 4)).astype("f4")
    points[:, 3] = random.integers(0, 2, 32)
    if kind == "layered":
        points[:, 2] = random.integers(0, 3, 32)
    if kind == "cube":  # well inside a face, since only Vulkan filters across their edges
        points[:, :3] = random.uniform(-0.5, 0.5, (32, 3))
        points[np.arange(32), random.integers(0, 3, 32)] = random.choice([-1, 1], 32)
    at, ours, theirs = bridge.array(points), bridge.empty((32, 4), "f4"), bridge.empty((32, 4), "f4")
    wrong = []
    for name in ("rgba8", "rgba8_srgb", "bgra8", "rgba16_snorm", "rgba16f", "rgba32f"):
        image = bridge.image(**KINDS[kind], format=name)
        for level in map(image.level, range(image.levels)):
            level.write(random.random(level.shape).astype(level.dtype) if "f" in name else noise(level))
        for part, filter, address in (
            (image, "linear", "clamp"),
            (image, "nearest", "repeat"),
            (image, "linear", "mirror"),
            (image, "linear", "border"),
            (image.level(1), "linear", "clamp"),
        ):
            texture = part.texture(filter=filter, address=address)
            with bridge.record() as work:
                work.launch(function, 1, 32, texture, at, ours, list(SAMPLERS).index(kind))
                work.dispatch(shader, 1, texture, at, theirs)
            work.submit()
            seen = ours.numpy()[:, [2, 1, 0, 3]] if name == "bgra8" else ours.numpy()
            if not np.allclose(seen, theirs.numpy(), atol=0.02) or not seen.any():
                wrong.append((repr(part), filter, address))
    assert not wrong


@pytest.mark.needs("cuda")
def test_integer_textures_and_objects_for_other_code(bridge):
    image, out = bridge.image(width=3, height=3, format="rgba16i"), bridge.empty(4, "i4")
    run(bridge, "fill", image, (-1, 2, -3, 4))
    run(bridge, "launch", bridge.module(source=TEXTURES).function("sample_integers"), 1, 1, image.texture(), out)
    assert out.numpy().tolist() == [-1, 2, -3, 4]
    run(bridge, "fill", image, 7)
    with bridge.context.load_module(source=TEXTURES) as module, bridge.on_cuda(image, out) as loan:
        assert image.cuda_array() and image.cuda_surface()
        module.function("sample_integers").launch(1, 1, image.cuda_texture(), out.address("stream"), stream=loan.stream)
    assert out.numpy().tolist() == [7] * 4


@pytest.mark.parametrize(
    ("kind", "declared", "format"),
    [
        ("2d", "image2D", "rgba8"),
        ("2d", "image2D", "bgra8_srgb"),
        ("3d", "image3D", "rgba8"),
        ("layered", "image2DArray", "rgba8"),
        ("cube", "imageCube", "rgba8"),
        ("cube", "image2DArray", "rgba8"),
    ],
)
def test_storage_images(bridge, kind, declared, format):
    at = "ivec2(gl_GlobalInvocationID)" if kind == "2d" else "ivec3(gl_GlobalInvocationID)"
    image = bridge.image(**KINDS[kind], format=format).level(1)
    image.write(data := noise(image))
    shader = bridge.shader(source=INVERT, defines={"IMAGE": declared, "AT": at})
    run(bridge, "dispatch", shader, image.shape[-2::-1], image)
    np.testing.assert_array_equal(image.numpy(), 255 - data)


def test_sampling_filters_and_decodes(bridge):
    at = bridge.array(np.tile(np.float32([0.5, 0.5, 0, 0]), (32, 1)))
    out = bridge.empty((32, 4), "f4")
    for format, expected in (
        ("rgba8", [0.5, 0, 0.25, 1]),
        ("bgra8", [0.25, 0, 0.5, 1]),
        ("rgba8_srgb", [0.5, 0, 0.108, 1]),
    ):
        image = bridge.image(width=2, height=1, format=format)
        image.write(np.uint8([[[255, 0, 128, 255], [0, 0, 0, 255]]]))
        run(bridge, "dispatch", sampler(bridge, "2d"), 1, image, at, out)
        np.testing.assert_allclose(out.numpy()[0], expected, atol=0.01)


def test_blits_scale_and_convert(bridge):
    image = bridge.image(width=4, height=2, levels=2)
    floats = np.zeros((2, 4, 4), "f4")
    floats[:, :2], floats[0, 2:] = 1.0, 0.8
    small = bridge.empty((1, 2, 4), "f4")
    with bridge.record() as work:
        work.blit(src=bridge.array(floats), dst=image, filter="nearest", layout="hwc")
        work.blit(src=image, dst=image.level(1))
        work.blit(src=image.level(1), dst=small, layout="hwc")
    work.submit()
    assert image.numpy()[0, :, 0].tolist() == [255, 255, 204, 204]
    np.testing.assert_allclose(small.numpy()[0, :, 0], [1.0, 0.4], atol=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "rgb8"}, "use 'rgba8'"),
        ({"format": "bgr8_srgb"}, "use 'bgra8_srgb'"),
        ({"format": "rgb32f"}, "use 'rgba32f'"),
        ({"format": "depth24_stencil8"}, "try 'depth32f'"),
        ({"format": "bc7"}, "try 'rgba8'"),
        ({"width": 0}, "width"),
        ({"width": 1 << 20}, "above this device"),
        ({"levels": 5}, "at most 4"),
        ({"cube": True}, "square"),
        ({"depth": 2, "layers": 2}, "3D"),
    ],
)
def test_images_that_are_refused(bridge, options, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        bridge.image(**{"width": 8, "height": 4, **options})


def test_misused_images(bridge, add):
    image, layered = bridge.image(width=4, height=4), bridge.image(width=4, height=4, layers=2, format="r32ui")
    invert = bridge.shader(source=INVERT, defines={"IMAGE": "image2D", "AT": "ivec2(0)"})
    for words, misuse in {
        "work.copy": image.address,
        "does not fit": lambda: image.write(np.zeros((4, 4, 2), "u1")),
        "overlap": lambda: recorded(bridge, "blit", src=image, dst=image),
        "integers keep": lambda: recorded(bridge, "blit", src=image, dst=layered.layer(0)),
        "declared 2D": lambda: recorded(bridge, "dispatch", invert, 1, layered),
        "holds floats": lambda: recorded(bridge, "dispatch", invert, 1, layered.layer(0)),
        "needs r16f": lambda: recorded(bridge, "dispatch", invert, 1, bridge.image(width=1, height=1, format="r16f")),
        "not its texture": lambda: recorded(bridge, "dispatch", invert, 1, image.texture()),
        "filtered linearly": lambda: layered.texture(filter="linear"),
        "Image": lambda: recorded(bridge, "launch", add, 1, 1, image, 1, 1),
        "mip level": lambda: image.level(1),
        "no layers": lambda: image.layer(0),
        "3 channels": lambda: recorded(bridge, "fill", image, (1, 1, 1)),
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            misuse()
    with pytest.raises(BufferError, match="tiled"):
        np.from_dlpack(image)


@pytest.mark.routes("cpu")
def test_the_cpu_route_reports_a_misused_image(bridge):
    source = "__global__ void poke(cudaSurfaceObject_t s, int x) { surf2Dwrite(1u, s, x, 0); }"
    poke, image = bridge.module(source=source).function(), bridge.image(width=8, height=8)
    for given, x, words in [
        (image, 32, "<source>:1: byte 32 of row 0.* outside a surface of 8 x 8"),
        (image, 2, "x counts bytes"),
        (image.texture(), 0, "pass the image, not its texture"),
        (bridge.image(width=8, height=8, depth=2), 0, "a 3D image as a 2D surface"),
        (1234, 0, "not a surface that this launch was given"),
    ]:
        with pytest.raises(gpu.KernelError, match=words):
            run(bridge, "launch", poke, 1, 1, given, x)


@IN_KERNELS
def test_a_recording_sees_each_change_to_its_images(auto_bridge):
    source = """__global__ void halve(cudaTextureObject_t fine, cudaSurfaceObject_t coarse, cudaSurfaceObject_t again) {
        surf2Dwrite(tex2D<float>(fine, 0.5f, 0.5f), coarse, 0, 0);
    }"""
    halve = auto_bridge.module(source=source).function()
    image = auto_bridge.image(width=2, height=2, format="r32f", levels=2)
    with auto_bridge.record() as work:
        work.launch(halve, 1, 1, image.level(0).texture(), image.level(1), image.level(1))
    for gain in (1, 4):
        image.level(0).write(gain * np.array([[1, 2], [3, 6]], "f4"))
        work.submit()
        assert image.level(1).numpy().item() == 3 * gain


@pytest.mark.needs("cuda")
@pytest.mark.routes("nvx")
def test_a_cubin_samples_on_the_stream_since_a_queue_would_ignore_its_sampler(auto_bridge, bridge):
    major, minor = bridge.context.device.compute_capability
    cubin = load(source=TEXTURES).build(10 * major + minor).data

    def sample(bridge):
        image, out = bridge.image(width=2, height=1, format="rgba32f"), bridge.empty(4, "f4")
        image.write(np.float32([[[0] * 4, [2] * 4]]))
        function, at = bridge.module(source=cubin).function("sample"), bridge.array([0.5, 0.5, 0, 0], "f4")
        work = recorded(bridge, "launch", function, 1, 1, image.texture(), at, out, 0)
        work.submit()
        return work.explain(), out.numpy().tolist()

    plan, colour = sample(auto_bridge)
    assert "route stream (not nvx: it samples a texture" in plan
    assert colour == [1.0] * 4
    with pytest.raises(gpu.UnsupportedError, match="needs PTX"):
        sample(bridge)
