"""Draws and dispatches that could be read in two ways, or whose result Vulkan leaves open."""

import numpy as np
import pytest

import gpu
from tests.interop.helpers import recorded, run

from .helpers import glsl, results
from .test_counts import ONE, Grid, rectangle

TRIANGLE = [(-1, -1), (3, -1), (-1, 3)]


def pipeline_of(bridge, declarations, position, **options):
    vertex = f"#version 460\n{declarations}\nvoid main() {{ gl_Position = vec4({position}, 0, 1); }}"
    return bridge.pipeline(vertex_source=vertex, fragment_source=ONE, **options)


@pytest.mark.parametrize("name", ["viewport", "count", "commands", "target"])
def test_a_binding_with_the_name_of_a_keyword_of_draw(bridge, name):
    declarations = f"layout(binding = 0) uniform {name} {{ vec2 shift; }}; layout(location = 0) in vec2 at;"
    pipeline, target = pipeline_of(bridge, declarations, "at + shift"), bridge.image(width=4, height=4, format="r32f")
    options = {"target": target, "vertices": bridge.array(TRIANGLE, "f4"), "clear": 0, "viewport": (0, 0, 2, 2)}
    with pytest.raises(gpu.ArgumentError, match=f"pass the shader's '{name}' as {name}_="):
        recorded(bridge, "draw", pipeline, **options)
    run(bridge, "draw", pipeline, **options, **{f"{name}_": {"shift": (0, 0)}})
    assert target.numpy().sum() == 4
    run(bridge, "draw", pipeline, {"shift": (1, 0)}, **options)
    assert target.numpy().sum() == 2


def test_a_binding_with_the_name_of_a_keyword_of_dispatch(bridge):
    shader, x = glsl(bridge, "layout(binding = 1) buffer B { float uses; };", "o[0] = uses;"), bridge.array([3], "f4")
    with pytest.raises(gpu.ArgumentError, match="as uses_="):
        results(bridge, shader, 1, uses=x)
    assert results(bridge, shader, 1, uses_=x) == [3]


@pytest.mark.needs("slangpy")
@pytest.mark.parametrize(("outer", "inner"), [("uniform float label;", ""), ("", ", uniform float label")])
def test_a_uniform_with_the_name_of_a_keyword(bridge, outer, inner):
    source = f"""RWStructuredBuffer<float> o; uniform float gain; {outer}
        [numthreads(1, 1, 1)] void main(uniform float bias{inner}) {{ o[0] = label * gain + bias; }}"""
    shader = bridge.shader(source=source)
    with pytest.raises(gpu.ArgumentError, match="as label_="):
        results(bridge, shader, 1, label="x", gain=2, bias=1)
    assert results(bridge, shader, 1, label_=3, gain=2, bias=1) == [7]


def test_a_negative_count_is_zero_in_every_form(bridge):
    grid, commands = Grid(bridge), bridge.array([(1, 1, 0, 0), (1, 1, 1, 0)], "u4")
    for count, drawn in [(-1, 0), (1, 1), (9, 2)]:
        run(bridge, "draw", grid.pipeline, commands=commands, count=bridge.array([count], "i4"), **grid.options)
        assert grid.drawn() == rectangle(drawn, 1)
    shader = glsl(bridge, "", "o[0] = gl_NumWorkGroups.y;")
    assert [results(bridge, shader, 1, groups=bridge.array([1, n, 1], "i4")) for n in (-1, 2)] == [[0], [2]]


def test_points_need_a_size(bridge):
    with pytest.raises(gpu.ArgumentError, match="set gl_PointSize"):
        pipeline_of(bridge, "", "0, 0", topology="points")


def test_vertex_fields_in_another_order_than_the_inputs_of_their_names(bridge):
    pipeline = pipeline_of(bridge, "layout(location = 0) in vec2 at; layout(location = 1) in vec2 uv;", "at + 0 * uv")
    rows, target = np.zeros(3, [("uv", "f4", 2), ("at", "f4", 2)]), bridge.image(width=1, height=1, format="r32f")
    rows["uv"] = TRIANGLE
    vertices = bridge.array(rows)
    with pytest.raises(gpu.ArgumentError, match=r"field 'uv' .* would go to input 'at'"):
        recorded(bridge, "draw", pipeline, target=target, vertices=vertices)
    run(bridge, "draw", pipeline, target=target, vertices=vertices.view([("a", "f4", 2), ("b", "f4", 2)]), clear=0)
    assert target.numpy().item() == 1


def test_the_remedy_for_a_block_of_several_types(bridge):
    shader = glsl(bridge, "layout(binding = 1) buffer B { float gain; int n; };", "o[0] = gain * n;")
    words = bridge.array(np.array([(2, 3)], "f4,i4").view("f4"))
    with pytest.raises(gpu.ArgumentError, match=r"view\('u1'\)"):
        results(bridge, shader, 1, words)
    assert results(bridge, shader, 1, words.view("u1")) == [6]


def test_four_numbers_to_clear_four_targets(bridge):
    fragment = "#version 460\nlayout(location = 0) out vec4 c[4]; void main() { c[0] = c[1] = c[2] = c[3] = vec4(1); }"
    vertex = "#version 460\nvoid main() { gl_Position = vec4(0, 0, 0, 1); }"
    pipeline = bridge.pipeline(vertex_source=vertex, fragment_source=fragment)
    targets = [bridge.image(width=1, height=1, format="rgba32f") for _ in range(4)]

    def cleared(clear):
        run(bridge, "draw", pipeline, target=targets, count=3, clear=clear)
        return [each.numpy().ravel().tolist() for each in targets]

    with pytest.raises(gpu.ArgumentError, match="one colour or a value for each"):
        cleared([0, 1, 2, 3])
    assert cleared((0, 1, 2, 3)) == [[0, 1, 2, 3]] * 4
    assert cleared([(0,) * 4, 1, 2, 3]) == [[n] * 4 for n in range(4)]
    assert cleared([5] * 4) == [[5] * 4] * 4
