"""Samplers, texel buffers, open arrays, uniform values and printf, run for their results."""

import numpy as np
import pytest

import gpu
from tests.interop.helpers import recorded, run

from .helpers import glsl, image_of, results

SEPARATE = "layout(binding = 1) uniform texture2D picture; layout(binding = 2) uniform sampler how;"


def test_one_texture_through_several_samplers(bridge):
    body = "o[0] = textureLod(sampler2D(picture, how), vec2(0.375, 0.5), 0).x; o[1] = look(picture, how, 1.25);"
    look = "float look(texture2D t, sampler s, float x) { return textureLod(sampler2D(t, s), vec2(x, 0.5), 0).x; }"
    shader, picture = glsl(bridge, SEPARATE + look, body), image_of(bridge, [4, 8])
    for options, expected in [
        ({}, [5, 8]),
        ({"filter": "nearest", "address": "repeat"}, [4, 4]),
        ({"filter": "nearest", "address": "border", "border": "white"}, [4, 1]),
    ]:
        assert results(bridge, shader, 2, picture=picture, how=bridge.sampler(**options)) == expected
    for how, words in [(picture, "takes a sampler"), (bridge.sampler(compare="less"), "compares no depths")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            results(bridge, shader, 2, picture, how)
    with pytest.raises(gpu.ArgumentError, match="lacks how"):
        results(bridge, shader, 2, picture)


def test_a_recording_keeps_a_closed_sampler(bridge):
    shader = glsl(bridge, SEPARATE, "o[0] = textureLod(sampler2D(picture, how), vec2(0.5), 0).x;")
    out, picture = bridge.zeros(1, "f4"), image_of(bridge, [4, 8])
    with bridge.sampler(anisotropy=2, label="smooth") as how:
        work = recorded(bridge, "dispatch", shader, 1, out, picture, how)
    work.submit()
    assert out.numpy() == 6
    with pytest.raises(gpu.ClosedError, match="smooth"):
        recorded(bridge, "dispatch", shader, 1, out, picture, how)
    for wrong in ({"filter": "cubic"}, {"address": "wrap"}, {"compare": "<"}, {"anisotropy": 0}, {"border": 1}):
        with pytest.raises(gpu.ArgumentError, match=next(iter(wrong))):
            bridge.sampler(**wrong)


def test_integers_cannot_be_filtered_and_need_no_sampler_to_be_fetched(bridge):
    ids = image_of(bridge, [3, 9], "r32ui")
    fetch = glsl(bridge, "layout(binding = 1) uniform utexture2D ids;", "o[0] = texelFetch(ids, ivec2(1, 0), 0).x;")
    assert results(bridge, fetch, 1, ids) == [9]
    body = "o[0] = textureLod(usampler2D(picture, how), vec2(0.1), 0).x;"
    sample = glsl(bridge, SEPARATE.replace("texture2D", "utexture2D"), body)
    assert results(bridge, sample, 1, ids, bridge.sampler(filter="nearest")) == [3]
    with pytest.raises(gpu.ArgumentError, match="filter='nearest'"):
        results(bridge, sample, 1, ids, bridge.sampler())


def test_shadow_samplers(bridge):
    depth = bridge.image(width=2, height=2, format="depth32f")
    run(bridge, "fill", depth, 0.5)
    body = "o[0] = textureLod(SHADOW, vec3(0.5, 0.5, 0.25), 0); o[1] = textureLod(SHADOW, vec3(0.5, 0.5, 0.75), 0);"
    apart = glsl(bridge, SEPARATE, body.replace("SHADOW", "sampler2DShadow(picture, how)"))
    combined = glsl(bridge, "layout(binding = 1) uniform sampler2DShadow SHADOW;", body)
    assert results(bridge, apart, 2, depth, bridge.sampler(compare="less")) == [1, 0]
    assert results(bridge, combined, 2, depth.texture(compare="greater")) == [0, 1]
    with pytest.raises(gpu.ArgumentError, match=r"bridge\.sampler\(compare="):
        results(bridge, apart, 2, depth, bridge.sampler())
    with pytest.raises(gpu.ArgumentError, match=r"image\.texture\(compare="):
        results(bridge, combined, 2, depth)


def test_texel_buffers(bridge):
    declarations = """layout(binding = 1) uniform samplerBuffer colours;
        layout(binding = 2, rg32ui) uniform writeonly uimageBuffer pairs;"""
    body = "o[0] = texelFetch(colours, 1).y; o[1] = textureSize(colours); imageStore(pairs, 1, uvec4(7, 8, 0, 0));"
    shader, pairs = glsl(bridge, declarations, body), bridge.zeros((2, 2), "u4")
    assert results(bridge, shader, 2, bridge.array([(0, 0, 0, 0), (0, 255, 0, 0)], "u1"), pairs) == [1, 2]
    assert results(bridge, shader, 2, bridge.array(np.arange(10).reshape(5, 2), "f4")[2:], pairs) == [7, 3]
    assert pairs.numpy().tolist() == [[0, 0], [7, 8]]
    for colours, wrong, words in [
        (bridge.zeros(4, "i4"), pairs, "holds floats"),
        (bridge.zeros(4, "f4"), bridge.zeros((2, 3), "u4"), "rows of 2 uint32"),
        (bridge.zeros(4, "f4"), bridge.image(width=1, height=1), "takes a buffer"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            results(bridge, shader, 2, colours, wrong)


@pytest.mark.parametrize("count", [1, 3, 9])
def test_arrays_with_no_length(bridge, count):
    declarations = """layout(binding = 1) readonly buffer Part { float x; } parts[];
        layout(binding = 2) uniform sampler2D pictures[];"""
    body = "uint i = gl_WorkGroupID.x; o[i] = parts[i].x + texelFetch(pictures[i % 2], ivec2(0), 0).x;"
    shader = glsl(bridge, declarations, body)
    assert [binding.count for binding in shader.bindings] == [1, None, None]
    parts, pictures = [bridge.array([n], "f4") for n in range(count)], [image_of(bridge, [100 * n]) for n in (1, 2)]
    assert results(bridge, shader, count, parts, pictures, groups=count) == [
        n + 100 + n % 2 * 100 for n in range(count)
    ]
    with pytest.raises(gpu.ArgumentError, match="one or more"):
        results(bridge, shader, 1, [], pictures)


def test_a_binding_that_is_not_used_needs_no_resource(bridge):
    declarations = """layout(binding = 1) buffer Counter { int count; } counter;
        layout(set = 3, binding = 0) uniform sampler2D spare; layout(binding = 9, r32f) uniform image2D more;
        layout(binding = 4) uniform Gain { float gain; };"""
    shader = glsl(bridge, declarations, "o[0] = gain;")
    described = [(each.name, each.kind, each.used) for each in shader.bindings[1:3]]
    assert described == [("counter", "storage_buffer", False), ("gain", "uniform_buffer", True)]
    assert results(bridge, shader, 1, bridge.array([3], "f4")) == [3]
    assert results(bridge, shader, 1, counter=bridge.zeros(1, "i4"), gain=4.0) == [4]


BLOCK = """layout(buffer_reference) buffer Extra { float value; };
    layout(binding = 1) uniform Settings { int radius; float gain; vec3 p; mat3 m; float w[100]; Extra extra; };"""


def test_a_uniform_block_takes_values_and_params(bridge):
    shader = glsl(bridge, BLOCK, "o[radius] += gain + p.z + m[1][2] + w[99] + extra.value;")
    out, extra = bridge.zeros(2, "f4"), bridge.zeros(1, "f4")
    values = {"radius": 0, "gain": 1, "p": (0, 0, 2), "m": np.arange(9).reshape(3, 3), "w": range(100), "extra": extra}
    with bridge.record() as work:
        work.fill(extra, 1000)
        work.dispatch(shader, 1, out, Settings=values)
        work.dispatch(shader, 1, out, tuple((values | {"radius": 1, "gain": gpu.param("gain")}).values()))
    for gain in range(20):  # each submit keeps its own value, although they are in flight together
        work.submit(gain=gain)
    assert out.numpy().tolist() == [20 * 1107, 20 * 1106 + sum(range(20))]
    for wrong, words in [({"gian": 1}, "no member 'gian'"), (values | {"radius": 0.5}, r"Settings\.radius .* integer")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            recorded(bridge, "dispatch", shader, 1, out, wrong)


def test_a_step_that_is_refused_leaves_no_values_behind(bridge):
    shader = glsl(
        bridge,
        "layout(binding = 1) uniform U { float a; }; layout(binding = 2) buffer B { float b; };",
        "o[0] = a + b;",
    )
    out = bridge.zeros(1, "f4")
    with bridge.record() as work:
        with pytest.raises(gpu.ArgumentError, match="multiple of"):
            work.dispatch(shader, 1, out, {"a": gpu.param("a")}, bridge.zeros(2, "f4")[1:])
        work.dispatch(shader, 1, out, {"a": 2}, bridge.zeros(1, "f4"))
    work.submit()
    assert out.numpy() == 2


def test_uniform_values_without_a_bridge(device):
    shader, out = (
        glsl(device, "layout(binding = 1) uniform U { float a; int b; };", "o[0] = a * b;"),
        device.buffer(1, "f4"),
    )
    with device.record() as commands:
        commands.dispatch(shader, 1, out, U=(1.5, 4))
        with pytest.raises(gpu.ArgumentError, match=r"gpu\.param"):
            commands.dispatch(shader, 1, out, U=(gpu.param("a"), 4))
    commands.submit()
    assert out.numpy() == 6


def test_records_from_the_shaders_dtype_are_read_as_written(bridge):
    declarations = "struct P { vec3 at; mat3 m; uint id; }; layout(binding = 1) readonly buffer Ps { P ps[]; };"
    shader = glsl(bridge, declarations, "o[0] = ps[1].at.y; o[1] = ps[1].m[1][2]; o[2] = ps[1].id;")
    records = np.zeros(2, shader.dtype("P"))
    records["at"], records["m"][:, :, :3], records["id"] = (1, 2, 3), np.arange(9).reshape(3, 3), (10, 11)
    assert results(bridge, shader, 3, bridge.array(records)) == [2, 5, 11]


def test_a_misspelt_keyword_is_named_as_one(bridge):
    shader = glsl(bridge, "layout(binding = 1) uniform Settings { float a; };", "o[0] = a;")
    for keyword, meant in [("psuh", "push"), ("Setings", "Settings")]:
        with pytest.raises(gpu.ArgumentError, match=f"'{keyword}' is not a keyword.*Did you mean {meant}="):
            results(bridge, shader, 1, **{keyword: (1,)})


def test_printf_prints_under_validation(bridge, capsys):
    body = r"""uint i = gl_WorkGroupID.x; o[i] = 9;
        if (i == 1) debugPrintfEXT("%u: %5.2f %v2d %x %lu %d%%\n", i, 1.5, ivec2(-1, 2), -1, 1ul << 40, i > 0);
        if (i == 1) debugPrintfEXT("and %f", 0.25lf);"""
    shader = glsl(bridge, "", body, "GL_EXT_debug_printf", "GL_EXT_shader_explicit_arithmetic_types_int64")
    for _ in range(2):
        assert results(bridge, shader, 2, groups=2) == [9, 9]
        assert capsys.readouterr().out == "1:  1.50 -1, 2 ffffffff 1099511627776 1%\nand 0.250000\n"


def test_printf_counts_what_it_cannot_keep(bridge, capsys):
    shader = glsl(bridge, "", 'o[0] = 1; debugPrintfEXT("%u", gl_WorkGroupID.x);', "GL_EXT_debug_printf")
    out = bridge.zeros(1, "f4")
    run(bridge, "dispatch", shader, 5000, out).wait()
    lines = capsys.readouterr().out.splitlines()
    numbers = [line for line in lines if line.isdigit()]
    lost = sum(int(line[1:].split()[0].replace(",", "")) for line in lines if "were lost" in line)
    assert len(set(numbers)) == len(numbers) >= 4096 and len(numbers) + lost == 5000


def test_printf_is_silent_without_validation(capsys):
    with gpu.vk.Device() as device:
        shader, out = glsl(device, "", 'o[0] = 9; debugPrintfEXT("no");', "GL_EXT_debug_printf"), device.buffer(1, "f4")
        with device.record() as commands:
            commands.dispatch(shader, 1, out)
        commands.submit()
        assert (out.numpy(), capsys.readouterr().out) == (9, "")
