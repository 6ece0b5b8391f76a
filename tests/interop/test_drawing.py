import numpy as np
import pytest

import gpu

from .helpers import recorded, run

VERTEX = """#version 460
layout(location = 0) in vec3 position;
layout(location = 1) in vec2 shift;
layout(location = 2) in vec4 colour;
layout(location = 0) out vec4 shade;
layout(push_constant) uniform Push { float gain; };
void main() { gl_Position = vec4(position + vec3(shift, 0), 1); gl_PointSize = 1; shade = colour * gain; }
"""
FRAGMENT = """#version 460
layout(location = 0) in vec4 shade;
layout(location = 0) out vec4 colour;
void main() { colour = shade; }
"""
INSTANCE = np.dtype([("shift", "f4", 2), ("colour", "f4", 4)])
RED, GREEN, BLUE = (1, 0, 0, 1), (0, 1, 0, 1), (0, 0, 1, 1)


def pipeline(bridge, **options):
    return bridge.pipeline(vertex_source=VERTEX, fragment_source=FRAGMENT, **options)


def quad(bridge, z):
    """The top left quarter of the target."""
    return bridge.array([(-1, -1, z), (0, -1, z), (-1, 0, z), (0, 0, z)], "f4")


def instances(bridge, *rows):
    return bridge.array(list(rows), INSTANCE)


def test_indexed_instanced_triangles_with_depth(bridge):
    target, depth = bridge.image(width=8, height=8), bridge.image(width=8, height=8, format="depth32f")
    common = {"target": target, "depth": depth, "indices": bridge.array([0, 1, 2, 2, 1, 3], "u2")}
    triangles, distances = pipeline(bridge), bridge.empty((8, 8), "f4")
    near, far = instances(bridge, ((0, 0), RED), ((1, 1), GREEN)), instances(bridge, ((0.5, 0), BLUE))
    with bridge.record() as work:
        work.draw(triangles, vertices=quad(bridge, 0.25), instances=near, clear=0, push=(1.0,), **common)
        work.draw(triangles, vertices=quad(bridge, 0.5), instances=far, push=(gpu.param("gain"),), **common)
        work.copy(src=depth, dst=distances)
    work.submit(gain=0.2)
    colours, depths = np.zeros((8, 8, 4), "u1"), np.ones((8, 8), "f4")
    colours[:4, :4], colours[4:, 4:], colours[:4, 4:6] = (255, 0, 0, 255), (0, 255, 0, 255), (0, 0, 51, 51)
    depths[:4, :4], depths[4:, 4:], depths[:4, 4:6] = 0.25, 0.25, 0.5
    np.testing.assert_array_equal(target.numpy(), colours)
    np.testing.assert_array_equal(distances.numpy(), depths)


def test_points_and_lines_into_layers_with_blending(bridge):
    batch = bridge.image(width=4, height=4, layers=3, format="rgba16f")
    twice = instances(bridge, ((0, 0), RED), ((0, 0), RED))
    point, line = bridge.array([(0.25, -0.25, 0)], "f4"), bridge.array([(-1, 0.25, 0), (1, 0.25, 0)], "f4")
    with bridge.record() as work:
        for index, (topology, vertices) in enumerate({"points": point, "lines": line}.items(), 1):
            drawn = pipeline(bridge, topology=topology, blend="add")
            work.draw(drawn, target=batch.layer(index), vertices=vertices, instances=twice, push=(1.0,))
    work.submit()
    expected = np.zeros((3, 4, 4))
    expected[1, 1, 2] = expected[2, 2, :] = 2
    np.testing.assert_array_equal(batch.numpy()[..., 0], expected)


def test_a_kernel_writes_the_vertices(bridge, kernels):
    vertices, target = quad(bridge, 0), bridge.image(width=8, height=8, format="bgra8")
    with bridge.record() as work:
        work.launch(kernels.function("scale"), 1, 12, vertices, 0.5, 12)
        strip, red = pipeline(bridge, topology="triangle_strip"), instances(bridge, ((0, 0), RED))
        work.draw(strip, target=target, vertices=vertices, instances=red, push=(1.0,))
    work.submit()
    assert np.argwhere(target.numpy()[..., 2]).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]


def test_a_draw_with_no_buffers_samples_a_texture(bridge):
    vertex = """#version 460
    void main() { gl_Position = vec4(gl_VertexIndex % 2 * 4 - 1, gl_VertexIndex / 2 * 4 - 1, 0, 1); }"""
    fragment = """#version 460
    layout(binding = 0) uniform sampler2D picture;
    layout(location = 0) out vec4 colour;
    void main() { colour = texture(picture, vec2(0.5)).bgra; }"""
    source, target = bridge.image(width=2, height=2), bridge.image(width=3, height=3)
    swap = bridge.pipeline(vertex_source=vertex, fragment_source=fragment)
    run(bridge, "fill", source, RED)
    run(bridge, "draw", swap, picture=source, target=target, count=3)
    assert target.numpy().reshape(9, 4).tolist() == [[0, 0, 255, 255]] * 9
    with pytest.raises(gpu.ArgumentError, match="target of this draw"):
        recorded(bridge, "draw", swap, target, target=target, count=3)


def test_draws_that_are_refused(bridge):
    def image(**options):
        return bridge.image(**{"width": 4, "height": 4, **options})

    good = {
        "target": image(),
        "vertices": quad(bridge, 0),
        "instances": instances(bridge, ((0, 0), RED)),
        "push": (1.0,),
    }
    for words, change in {
        "no buffer supplies shift, colour": {"instances": ()},
        "float64": {"vertices": bridge.zeros((4, 3), "f8")},
        "count must be": {"count": 5},
        "uint16": {"indices": bridge.zeros(3, "f4")},
        "one layer": {"target": image(layers=2)},
        "differ in size": {"depth": image(width=8, format="depth32f")},
        "wrong kind": {"depth": image()},
        "does not fit the targets": {"target": image(format="r32ui")},
        "needs a depth target": {"target": ()},
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            recorded(bridge, "draw", pipeline(bridge), **{**good, **change})
    with pytest.raises(gpu.ArgumentError, match="topology"):
        pipeline(bridge, topology="quads")
    with pytest.raises(gpu.ArgumentError, match="does not write"):
        bridge.pipeline(vertex_source=VERTEX, fragment_source=FRAGMENT.replace("0) in", "3) in"))
