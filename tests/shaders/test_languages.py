"""Slang and HLSL, run for their results."""

import numpy as np
import pytest

import gpu
from gpu.code.shaders._shader import load_shader
from tests.interop.helpers import recorded, run

from .helpers import glsl, image_of, results

pytestmark = pytest.mark.needs("slangpy")

UNIFORMS = """uniform float gain; uniform uint n; uniform float other; RWStructuredBuffer<float> o; Texture2D spare;
    [shader("compute")] [numthreads(4, 1, 1)] void fill(uint i : SV_DispatchThreadID, uniform float w[2]) {
        if (i < n) o[i] = gain * w[i % 2];
    }"""


@pytest.mark.parametrize("compiled", [False, True], ids=["source", "spirv"])
def test_global_and_entry_point_uniforms_take_plain_values(bridge, compiled):
    shader = bridge.shader(source=load_shader(source=UNIFORMS).spirv if compiled else UNIFORMS)
    for options in [
        {"gain": 2, "n": 3, "w": (1, 5)},
        {"push": {"gain": 2, "n": 3, "w": (1, 5)}, "other": 7},
        {"globalParams": (2, 3, 0), "push": ((1, 5),)},
    ]:
        assert results(bridge, shader, 4, **options) == [2, 10, 2, 0]
    out = bridge.zeros(4, "f4")
    recorded(bridge, "dispatch", shader, 1, o=out, gain=gpu.param("g"), n=4, w=gpu.param("w")).submit(g=3, w=(1, 2))
    assert out.numpy().tolist() == [3, 6, 3, 6]
    block = bridge.array(np.array((1, 1, 0), shader.dtype("globalParams")))
    run(bridge, "dispatch", shader, 1, block, out, push={"w": {"data": (9, 9)}})
    assert out.numpy().tolist() == [9, 6, 3, 6]
    for options, words in [
        ({"gain": 1}, "lacks a value for 'n'"),
        ({"gian": 1}, "Did you mean gain="),
        ({}, "uniforms gain, n"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            results(bridge, shader, 4, w=(1, 1), **options)
    if not compiled:  # the compiler drops it, and only the source tells that it was there
        assert results(bridge, shader, 1, gain=1, n=1, w=(1, 1), spare=image_of(bridge, [0])) == [1]


def test_hlsl_registers_of_different_kinds_may_share_a_number(bridge):
    shader = bridge.shader(
        source="""RWStructuredBuffer<float> o : register(u0);
        Texture2D<float> picture : register(t0); SamplerState how : register(s0);
        cbuffer Settings : register(b0) { float2 at; float gain; }
        [numthreads(1, 1, 1)] void CSMain() { o[0] = gain * picture.SampleLevel(how, at, 0); }""",
        entry="CSMain",
    )
    assert {(each.name, each.set, each.binding) for each in shader.bindings} == {
        (name, 0, 0) for name in ("o", "picture", "how", "Settings")
    }
    out, picture = bridge.zeros(1, "f4"), image_of(bridge, [4, 8])
    for given, expected in [
        ({"picture": picture, "how": bridge.sampler(filter="nearest")}, 8),
        ({"picture": picture}, 10),
        ({"picture": picture.texture(filter="nearest")}, 8),
    ]:
        run(bridge, "dispatch", shader, 1, o=out, Settings={"at": (0.375, 0.5), "gain": 2}, **given)
        assert out.numpy() == expected


def test_a_parameter_block_takes_one_dict_and_whole_structs_are_copied(bridge):
    shader = bridge.shader(
        source="""struct Material { float gain; Texture2D<float> picture; SamplerState how; };
        struct Item { float3 at; float w[2]; };
        RWStructuredBuffer<float> o; StructuredBuffer<Item> items; ParameterBlock<Material> material;
        float weigh(Item item) { return item.at.z * item.w[1]; }
        [shader("compute")] [numthreads(1, 1, 1)] void main() {
            Item item = items[1];
            item.w[int(o[0])] += 1;
            o[0] = weigh(item) + material.gain * material.picture.SampleLevel(material.how, float2(0.5), 0);
        }"""
    )
    items = np.zeros(2, shader.dtype("Item"))
    items[1] = (0, 0, 100), (0, 2)
    material = {"gain": 3, "picture": image_of(bridge, [4, 8]), "how": bridge.sampler()}
    assert results(bridge, shader, 1, items=bridge.array(items), material=material) == [218]


A, V = np.arange(6, dtype="f4").reshape(2, 3), np.array([1, 10, 100], "f4")


@pytest.mark.parametrize("language", ["glsl", "hlsl", "slang"])
def test_the_rules_for_matrices(bridge, language):
    """A value is indexed as the language indexes it. So is a record's field, unless its name ends in `.T`."""
    if language == "glsl":
        declarations = """layout(binding = 1) uniform U { mat3x2 u; }; layout(binding = 2) buffer B { mat3x2 b[]; };
            layout(push_constant) uniform P { mat3x2 p; };"""
        body = """vec3 v = vec3(1, 10, 100);
            for (int i = 0; i < 2; i++) o[i] = (p * v)[i], o[2 + i] = (u * v)[i], o[4 + i] = (b[0] * v)[i];"""
        shader, value = glsl(bridge, declarations, body), A.T
    else:
        source = """RWStructuredBuffer<float> o; cbuffer U { float2x3 u; }
            struct M { float2x3 b; }; StructuredBuffer<M> B;
            struct P { float2x3 p; }; [[vk::push_constant]] P push;
            [numthreads(2, 1, 1)] void main(uint i : SV_DispatchThreadID) {
                float3 v = float3(1, 10, 100);
                o[i] = mul(push.p, v)[i]; o[2 + i] = mul(u, v)[i]; o[4 + i] = mul(B[0].b, v)[i];
            }"""
        shader, value = bridge.shader(source=source, language=language), A
    stored = np.zeros(1, shader.dtype("B"))
    field = "b.T" if language == "hlsl" else "b"
    assert stored.dtype.names == (field,)
    part = value.T if language == "hlsl" else value
    stored[field][:, : part.shape[0], : part.shape[1]] = part
    assert results(bridge, shader, 6, U={"u": value}, B=bridge.array(stored), push={"p": value}) == list(A @ V) * 3


def test_printf_and_specialization(bridge, capsys):
    source = """[vk::constant_id(3)] const int N = 1; RWStructuredBuffer<float> o;
        [numthreads(1, 1, 1)] void main() { o[0] = N; printf("n is %d\\n", N); }"""
    assert results(bridge, bridge.shader(source=source, constants={"N": 5}), 1) == [5]
    assert capsys.readouterr().out == "n is 5\n"


def test_both_stages_from_one_file(bridge, tmp_path):
    """The compiler drops `uv`, which must keep its place in the rows. Each stage has uniforms of its own."""
    (tmp_path / "flat.slang").write_text("""
        struct Corner { float2 at; float2 uv; float green; };
        struct Shade { float4 at : SV_Position; float size : SV_PointSize; float green; };
        [SpecializationConstant] const float BLUE = 0;
        uniform float alpha;
        [shader("vertex")] Shade vs(Corner corner, uniform float scale) {
            Shade shade;
            shade.at = float4(corner.at * scale, 0, 1); shade.size = 1; shade.green = corner.green;
            return shade;
        }
        [shader("fragment")] float4 fs(Shade shade, uniform int red) : SV_Target {
            return float4(red, shade.green, BLUE, alpha);
        }""")
    files = dict.fromkeys(("vertex", "fragment"), tmp_path / "flat.slang")
    pipeline = bridge.pipeline(**files, vertex_entry="vs", fragment_entry="fs", constants={"BLUE": 3})
    target = bridge.image(width=2, height=2, format="rgba32f")
    corners = bridge.array([(x, y, 9, 9, 2) for x, y in [(-0.5, -0.5), (1.5, -0.5), (-0.5, 1.5)]], "f4")
    run(bridge, "draw", pipeline, target=target, vertices=corners, scale=2, red=1, alpha=4)
    np.testing.assert_allclose(target.numpy().reshape(4, 4), [(1, 2, 3, 4)] * 4, 1e-6)


def test_a_point_size_in_a_struct_that_three_stages_see(bridge):
    source = """struct Point { float4 at : SV_Position; float size : SV_PointSize; };
        [shader("compute")] [numthreads(1, 1, 1)] void move(uniform RWStructuredBuffer<float> o) { o[0] = 5; }
        [shader("vertex")] Point vs() { Point p; p.at = float4(0, 0, 0, 1); p.size = 2; return p; }
        [shader("fragment")] float4 fs(Point p) { return p.at; }"""
    assert results(bridge, bridge.shader(source=source), 1) == [5]
    target = bridge.image(width=4, height=4, format="r32f")
    pipeline = bridge.pipeline(vertex_source=source, fragment_source=source, topology="points")
    run(bridge, "draw", pipeline, target=target, count=1)
    assert target.numpy()[1:3, :, 0].tolist() == [[0, 1.5, 2.5, 0]] * 2


def test_hlsl_stages_from_two_texts_keep_their_own_resources(bridge):
    """The compiler gives both constant buffers the first number."""
    vertex = """cbuffer Place { float2 at; }
        struct Out { float4 at : SV_Position; [[vk::builtin("PointSize")]] float size : PSIZE; };
        Out main() { Out o; o.at = float4(at, 0, 1); o.size = 1; return o; }"""
    fragment = "cbuffer Look { float4 colour; } float4 main() : SV_Target { return colour; }"
    pipeline = bridge.pipeline(vertex_source=vertex, fragment_source=fragment, topology="points")
    target = bridge.image(width=2, height=2)
    run(bridge, "draw", pipeline, target=target, count=1, Place={"at": (0.5, -0.5)}, Look={"colour": (1, 0, 0, 1)})
    assert target.numpy()[..., 0].tolist() == [[0, 255], [0, 0]]


def test_storage_images_with_no_declared_format_are_read_and_written(bridge):
    shader = bridge.shader(
        source="""RWTexture2D<float4> total; RWTexture2D<float4> part;
        [numthreads(1, 1, 1)] void main() { total[int2(0)] += part[int2(0)]; }"""
    )
    total = bridge.image(width=1, height=1, format="rgba32f")
    for format in ("rgba8", "rgba16f", "rgba32f"):
        part = bridge.image(width=1, height=1, format=format)
        run(bridge, "fill", part, (1, 0, 1, 0))
        run(bridge, "dispatch", shader, 1, total, part)
    assert total.numpy().ravel().tolist() == [3, 0, 3, 0]
