"""Depth, blending, culling, viewports, multisampling, layers, vertex formats and clears."""

import numpy as np
import pytest

import gpu
from gpu.code.shaders._shader import load_shader
from tests.interop.helpers import recorded, run

from .helpers import glsl, results

COVER = """#version 460
layout(push_constant) uniform Push { vec4 colour; float z; };
void main() { gl_Position = vec4(vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4 - 1, z, 1); }
"""
"""One triangle over the whole target. On the screen, it runs clockwise."""
FLAT = """#version 460
layout(push_constant) uniform Push { vec4 colour; float z; };
layout(location = 0) out vec4 first;
#ifdef IDS
layout(location = IDS) out uint id;
#endif
void main() {
    first = colour;
#ifdef IDS
    id = 7;
#endif
}
"""
CORNERS = "#version 460\nlayout(location = 0) in vec2 at;\nvoid main() { gl_Position = vec4(at, 0.25, 1); }"
WHITE = (1, 1, 1, 1)
LEFT_HALF = [(-1, -1), (0, -1), (-1, 1), (0, 1)]


def flat(bridge, vertex=COVER, **options):
    return bridge.pipeline(vertex_source=vertex, fragment_source=FLAT, **options)


def image(bridge, format="rgba32f", size=1, **options):
    return bridge.image(width=size, height=size, format=format, **options)


@pytest.mark.parametrize(
    ("state", "options", "red", "depth"),
    [
        ({}, {}, 1, 0.25),
        ({"blend": "add"}, {}, 3, 1),
        ({"blend": "add", "depth_write": True}, {}, 1, 0.25),
        ({"depth_write": False}, {}, 2, 1),
        ({"depth_test": False}, {}, 2, 0.75),
        ({"depth_test": "greater"}, {}, 2, 0.75),
        ({"depth_test": "less"}, {"clear_depth": 0.25}, 0, 0.25),
        ({"cull": "back"}, {}, 0, 1),
        ({"cull": "front"}, {}, 1, 0.25),
        ({"cull": "back", "front": "clockwise"}, {}, 1, 0.25),
    ],
)
def test_a_near_layer_and_then_a_far_one(bridge, state, options, red, depth):
    pipeline, targets = flat(bridge, **state), {"target": image(bridge), "depth": image(bridge, "depth32f")}
    with bridge.record() as work:
        work.draw(pipeline, count=3, push=((1, 0, 0, 0), 0.25), clear=0, **targets, **options)
        work.draw(pipeline, count=3, push=((2, 0, 0, 0), 0.75), **targets)
    work.submit()
    assert (targets["target"].numpy()[0, 0, 0], targets["depth"].numpy().item()) == (red, depth)


@pytest.mark.parametrize("blend", ["alpha", ["alpha"], "premultiplied"])
def test_a_transparent_draw_hides_nothing_unless_it_is_told_to_write_depth(bridge, blend):
    for state, green in [({}, 1), ({"depth_write": True}, 0)]:
        pipeline, targets = (
            flat(bridge, blend=blend, **state),
            {"target": image(bridge), "depth": image(bridge, "depth32f")},
        )
        with bridge.record() as work:
            work.draw(pipeline, count=3, push=((0, 0, 0, 0), 0.25), clear=0, **targets)
            work.draw(pipeline, count=3, push=((0, 1, 0, 1), 0.75), **targets)
        work.submit()
        assert targets["target"].numpy()[0, 0, 1] == green


def test_premultiplied_blending_beside_a_target_that_cannot_blend(bridge):
    colour, ids = image(bridge), image(bridge, "r32ui")
    options = {"target": [colour, ids], "count": 3, "push": ((0.25, 0, 0, 0.5), 0), "clear": [(1, 1, 0, 1), 0]}
    run(bridge, "draw", flat(bridge, blend=["premultiplied", None], defines={"IDS": 1}), **options)
    assert (colour.numpy().ravel().tolist(), ids.numpy().item()) == ([0.75, 0.5, 0, 1], 7)
    with pytest.raises(gpu.ArgumentError, match="give blend= a list"):
        recorded(bridge, "draw", flat(bridge, blend="premultiplied", defines={"IDS": 1}), **options)


def test_a_clear_value_for_each_target(bridge):
    colour, ids = image(bridge), image(bridge, "r32ui")
    pipeline, options = (
        flat(bridge, defines={"IDS": 2}),
        {"target": [colour, None, ids], "count": 0, "push": (WHITE, 0)},
    )
    for clear, expected in [
        (3, ([3] * 4, 3)),
        ((1, 2, 3, 4), ([1, 2, 3, 4], 1)),
        ([0.5, 0, 2**32 - 1], ([0.5] * 4, 2**32 - 1)),
        ([None, None, 5], ([0.5] * 4, 5)),
    ]:
        run(bridge, "draw", pipeline, clear=clear, **options)
        assert (colour.numpy().ravel().tolist(), ids.numpy().item()) == expected
    with pytest.raises(gpu.ArgumentError, match="2 values for 3 targets"):
        recorded(bridge, "draw", pipeline, clear=[WHITE, 0], **options)


def test_a_depth_pass_has_no_fragment_shader(bridge):
    depth, pipeline = image(bridge, "depth32f"), bridge.pipeline(vertex_source=COVER)
    run(bridge, "draw", pipeline, depth=depth, count=3, push=(WHITE, 0.5), clear_depth=1)
    assert depth.numpy().item() == 0.5
    with pytest.raises(gpu.ArgumentError, match="no fragment shader"):
        recorded(bridge, "draw", pipeline, target=image(bridge), count=3, push=(WHITE, 0))


def test_viewports(bridge):
    target, top = image(bridge, size=4), bridge.array([(-1, -1), (1, -1), (-1, 0), (1, 0)], "f4")
    pipeline = flat(bridge, CORNERS, topology="triangle_strip")
    with bridge.record() as work:
        for value, viewport in enumerate([(0, 0, 2, 2), (2, 4, 2, -4), (-1, 2, 2.0, 2)], 1):
            work.draw(pipeline, target=target, vertices=top, push=((value,) * 4, 0), viewport=viewport)
        for wrong in [(0, 0, 0, 1), (0, 0, 1), (0, 0, 1, float("nan")), (1e9, 0, 1, 1), 3]:
            with pytest.raises(gpu.ArgumentError, match="viewport"):
                work.draw(pipeline, target=target, vertices=top, push=(WHITE, 0), viewport=wrong)
    work.submit()
    assert target.numpy()[..., 0].tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [3, 0, 2, 2], [0, 0, 2, 2]]


def half_a_texel(bridge):
    """The left half of the texel is drawn, which has two of the four standard samples, and the first of them."""
    formats = ("rgba32f", "r32ui", "depth32f")
    (colour, ids, depth), resolved = ([image(bridge, each, samples=count) for each in formats] for count in (4, 1))
    pipeline = flat(bridge, CORNERS, topology="triangle_strip", defines={"IDS": 1})
    options = {"vertices": bridge.array(LEFT_HALF, "f4"), "push": (WHITE, 0), "clear": 0}
    run(bridge, "draw", pipeline, target=[colour, ids], depth=depth, resolve=resolved[:2], **options)
    return colour, ids, resolved, pipeline, options


def sample_reader(bridge):
    body = "for (int i = 0; i < 4; i++) o[i] = texelFetch(samples, ivec2(0), i).x;"
    return glsl(bridge, "layout(binding = 1) uniform sampler2DMS samples;", body)


def test_multisampling_with_a_resolve(bridge):
    """A texel and a half of three are drawn. Drivers differ in the sample that an integer takes, but none averages."""
    formats = ("rgba32f", "r32ui", "depth32f")
    (*targets, depth), resolved = ([image(bridge, each, 3, samples=count) for each in formats] for count in (4, 1))
    pipeline = flat(bridge, CORNERS, topology="triangle_strip", defines={"IDS": 1})
    options = {"vertices": bridge.array(LEFT_HALF, "f4"), "push": (WHITE, 0), "clear": [0, 3]}
    with pytest.raises(gpu.ArgumentError, match="from different samples"):
        run(bridge, "draw", pipeline, target=targets, depth=depth, resolve=resolved, **options)
    for some in (resolved[:2], [resolved[0], None, resolved[2]]):
        run(bridge, "draw", pipeline, target=targets, depth=depth, resolve=some, **options)
    colours, ids, depths = (each.numpy()[1].reshape(3, -1)[:, 0].tolist() for each in resolved)
    assert (colours, depths) == ([1, 0.5, 0], [0.25, 0.25, 1])
    assert ids in ([7, 7, 3], [7, 3, 3])


def test_a_shader_reads_each_sample(bridge):
    colour = half_a_texel(bridge)[0]
    assert (colour.samples, results(bridge, sample_reader(bridge), 4, colour)) == (4, [1, 0, 1, 0])


def test_mistakes_in_multisampling(bridge):
    (colour, ids, resolved, pipeline, options), read = half_a_texel(bridge), sample_reader(bridge)
    for words, misuse in {
        "draw with resolve=": colour.numpy,
        "make it with samples=": lambda: results(bridge, read, 4, resolved[0]),
        "has 1 samples": lambda: run(bridge, "draw", pipeline, target=[colour, resolved[1]], **options),
        "cannot be resolved": lambda: run(
            bridge, "draw", pipeline, target=[colour, ids], resolve=resolved[1::-1], **options
        ),
        "1 images for 2 targets": lambda: run(
            bridge, "draw", pipeline, target=[colour, ids], resolve=resolved[0], **options
        ),
        "power of two": lambda: image(bridge, samples=3),
        "cannot be exportable": lambda: image(bridge, samples=4, exportable=True),
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            misuse()
    with pytest.raises(gpu.UnsupportedError, match="samples must be one of"):
        image(bridge, samples=128)


LAYERED = """#version 460
#extension GL_ARB_shader_viewport_layer_array : require
layout(location = 0) in uint layer;
void main() {
    gl_Position = vec4(vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4 - 1, layer / 8.0, 1);
    gl_Layer = int(layer);
}
"""


@pytest.mark.parametrize("options", [{"layers": 6}, {"cube": True}], ids=["layers", "cube"])
def test_the_shader_chooses_the_layer(bridge, options):
    colour, ids, depth = (image(bridge, format, 2, **options) for format in ("rgba32f", "r32ui", "depth32f"))
    pipeline, layers = flat(bridge, LAYERED, defines={"IDS": 1}), bridge.array([4, 1], "u4")
    common = {"target": [colour, ids], "instances": layers, "count": 3, "push": (WHITE, 0)}
    run(bridge, "draw", pipeline, depth=depth, clear=[0, 9], **common)
    assert colour.numpy()[:, 1, 1, 0].tolist() == [0, 1, 0, 0, 1, 0]
    assert ids.numpy()[:, 0, 0, 0].tolist() == [9, 7, 9, 9, 7, 9]
    assert depth.numpy()[:, 0, 1, 0].tolist() == [1, 0.125, 1, 1, 0.5, 1]
    with pytest.raises(gpu.ArgumentError, match="differ in size"):
        recorded(bridge, "draw", pipeline, depth=depth.layer(0), **common)


def shown(bridge, inputs, expression, vertices):
    """What an expression of the vertex inputs comes to, for one point."""
    vertex = f"""#version 460
        {inputs} layout(location = 0) flat out vec4 shade;
        void main() {{ gl_Position = vec4(0, 0, 0, 1); gl_PointSize = 1; shade = {expression}; }}"""
    fragment = (
        "#version 460\nlayout(location = 0) flat in vec4 s; layout(location = 0) out vec4 c; void main() { c = s; }"
    )
    target = image(bridge)
    pipeline = bridge.pipeline(vertex_source=vertex, fragment_source=fragment, topology="points")
    run(bridge, "draw", pipeline, target=target, vertices=[bridge.array(each) for each in vertices])
    return target.numpy().ravel()


@pytest.mark.parametrize(
    ("type", "dtype", "given", "expected"),
    [
        ("vec4", "u1", (0, 51, 255, 0), (0, 0.2, 1, 0)),
        ("vec4", "i1", (-127, 0, 127, -128), (-1, 0, 1, -1)),
        ("vec4", "u2", (0, 13107, 65535, 0), (0, 0.2, 1, 0)),
        ("vec4", "i2", (-32767, 0, 32767, 0), (-1, 0, 1, 0)),
        ("vec4", "f2", (1, 2, 3, 0.5), (1, 2, 3, 0.5)),
        ("uvec4", "u1", (1, 2, 3, 255), (1, 2, 3, 255)),
        ("ivec4", "i2", (1, -2, 3, 4), (1, -2, 3, 4)),
    ],
)
def test_narrow_vertex_inputs(bridge, type, dtype, given, expected):
    found = shown(bridge, f"layout(location = 0) in {type} v;", "vec4(v)", [np.array([given], dtype)])
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_inputs_that_share_a_location(bridge):
    inputs = "layout(location = 0, component = 2) in vec2 b; layout(location = 0, component = 0) in vec2 a;"
    rows = np.array([(1, 2, 3, 4)], "f4")
    for vertices in (rows, rows.view([("a", "f4", 2), ("b", "f4", 2)])):
        assert shown(bridge, inputs, "vec4(b, a)", [vertices]).tolist() == [3, 4, 1, 2]
    with pytest.raises(gpu.ArgumentError, match="starts at component 2"):
        shown(bridge, inputs, "vec4(b, a)", [rows[:, :2], rows[:, 2:]])
    with pytest.raises(gpu.ArgumentError, match="has 4 int32"):
        shown(bridge, inputs, "vec4(b, a)", [rows.astype("i4")])


def test_both_stages_from_one_glsl_text_with_constants(bridge):
    source = """#version 460
        #ifdef GL_VERTEX_SHADER
        layout(constant_id = 0) const float SCALE = 0;
        void cover() { gl_Position = vec4(vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * SCALE - 1, 0, 1); }
        #else
        layout(constant_id = 1) const float RED = 0;
        layout(location = 0) out vec4 colour;
        void paint() { colour = vec4(RED); }
        #endif"""
    stages = {"vertex_source": source, "fragment_source": source, "vertex_entry": "cover", "fragment_entry": "paint"}
    target = image(bridge)
    run(bridge, "draw", bridge.pipeline(**stages, constants={"SCALE": 4, 1: 5}), target=target, count=3)
    assert target.numpy().ravel().tolist() == [5] * 4
    with pytest.raises(
        gpu.ArgumentError, match=r"no specialization constant 'BLUE': vertex .* SCALE .* fragment .* RED"
    ):
        bridge.pipeline(**stages, constants={"BLUE": 1})


def test_mistaken_keywords_and_state(bridge):
    pipeline = flat(bridge)
    for keyword, words in [("targte", "not a keyword.*Did you mean target="), ("cull", r"belongs to bridge\.pipeline")]:
        with pytest.raises(gpu.ArgumentError, match=words):
            recorded(bridge, "draw", pipeline, count=3, push=(WHITE, 0), **{keyword: image(bridge)})
    for wrong in ({"cull": "both"}, {"front": "cw"}, {"depth_test": "<"}, {"depth_write": "no"}, {"blend": ["mix"]}):
        with pytest.raises(gpu.ArgumentError, match=next(iter(wrong))):
            flat(bridge, **wrong)


@pytest.mark.parametrize("position", ["0", "gl_FragCoord.x"])
def test_a_subpass_input_is_an_image_that_is_read_under_the_fragment(bridge, position):
    fragment = f"""#version 460
        layout(input_attachment_index = 0, binding = 0) uniform subpassInput before;
        layout(input_attachment_index = 1, binding = 1) uniform usubpassInput spare;
        layout(binding = 2) uniform sampler2D alike;
        layout(location = 0) out vec4 colour;
        void main() {{ colour = 10 * subpassLoad(before) + texelFetch(alike, ivec2(1), 0) + {position}; }}"""
    before, target = image(bridge, "r32f", 2), image(bridge, size=2)
    before.write(np.array([[1, 2], [3, 4]], "f4")[..., None])
    pipeline = bridge.pipeline(vertex_source=COVER, fragment_source=fragment)
    run(bridge, "draw", pipeline, before, before, target=target, count=3, push=(WHITE, 0))
    added = np.array([0.5, 1.5]) * (position != "0")
    np.testing.assert_array_equal(target.numpy()[..., 0] - added, [[14, 24], [34, 44]])


def test_the_capability_of_a_dropped_subpass_input_goes_too(bridge):
    spirv, capability = load_shader(source=FLAT, stage="fragment").spirv, np.array([2 << 16 | 17, 40], "u4").tobytes()
    pipeline = bridge.pipeline(vertex_source=COVER, fragment_source=spirv[:20] + capability + spirv[20:])
    run(bridge, "draw", pipeline, target=(target := image(bridge)), count=3, push=(WHITE, 0))
    assert target.numpy().all()
