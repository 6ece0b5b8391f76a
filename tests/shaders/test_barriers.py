"""Each kind of binding and count states how it reaches memory, since the barriers cover no more than that."""

import re

import numpy as np
import pytest

import gpu

from .helpers import glsl
from .test_draw_state import COVER, WHITE, flat, image

BINDINGS = {
    "uniform Block { vec4 x; };": ("x", "buffer", "uniform"),
    "uniform samplerBuffer x;": ("texelFetch(x, 0)", "buffer", "sampled"),
    "uniform readonly imageBuffer x;": ("imageLoad(x, 0)", "buffer", None),
    "uniform texture2D x;": ("texelFetch(x, ivec2(0), 0)", "image", "sampled"),
}


def barriers(work):
    return [
        tuple(set(side.split(" + ")) for side in pair) for pair in re.findall("barrier: (.*) to (.*)", work.explain())
    ]


@pytest.mark.parametrize("declaration", BINDINGS)
def test_a_binding_sees_each_write_before_it(bridge, declaration):
    read, kind, access = BINDINGS[declaration]
    format = ", r32f" * ("imageBuffer" in declaration)
    shader = glsl(bridge, f"layout(binding = 1{format}) {declaration}", f"o[0] += {read}.x;")
    x, out = bridge.zeros(4, "f4") if kind == "buffer" else image(bridge), bridge.zeros(1, "f4")
    with bridge.record() as work:
        for value in range(100):
            work.fill(x, value)
            work.dispatch(shader, 1, out, x)
    assert barriers(work)[0] == ({"transfer"}, {"storage", access or "storage"})
    work.submit()
    assert out.numpy() == sum(range(100))


@pytest.mark.parametrize("words", [1, 3])
def test_a_dispatch_sees_each_count_before_it(bridge, words):
    grow = glsl(bridge, "layout(binding = 1) buffer Groups { uint n; };", "n += 1;")
    count = glsl(bridge, "", "if (gl_WorkGroupID.x == 0) o[0] += gl_NumWorkGroups.x;")
    groups, out = bridge.array([0, 1, 1][:words], "u4"), bridge.zeros(1, "f4")
    with bridge.record() as work:
        for _ in range(100):
            work.dispatch(grow, 1, n=groups)
            work.dispatch(count, groups, out)
    assert "indirect" in barriers(work)[words == 1][1]
    work.submit()
    assert out.numpy() == sum(range(101))


def test_draw_commands_and_their_count_are_read_as_such(bridge):
    target, commands, count = image(bridge), bridge.array([(3, 1, 0, 0)] * 3, "u4"), bridge.zeros(1, "u4")
    for changed, value, drawn in [(count, 2, 2), (commands[0, 1:2], 5, 6)]:
        with bridge.record() as work:
            work.fill(changed, value)
            options = {"commands": commands, "count": count, "push": (WHITE, 0), "clear": 0}
            work.draw(flat(bridge, blend="add"), target=target, **options)
        assert barriers(work) == [({"transfer"}, {"storage", "indirect", "colour"})]
        work.submit()
        assert target.numpy()[0, 0, 0] == drawn


def test_a_resolve_of_depth_counts_as_a_colour_write(bridge):
    samples, depth, out = image(bridge, "depth32f", samples=4), image(bridge, "depth32f"), bridge.zeros(50, "f4")
    pipeline = bridge.pipeline(vertex_source=COVER)
    with bridge.record() as work:
        for index in range(50):
            work.draw(pipeline, depth=samples, resolve=depth, count=3, push=(WHITE, index / 64), clear_depth=1)
            work.copy(src=depth, dst=out[index : index + 1].reshape((1, 1, 1)))
    assert barriers(work)[0] == ({"storage", "colour", "depth"}, {"transfer"})
    work.submit()
    np.testing.assert_array_equal(out.numpy(), np.arange(50) / 64)


def test_counts_from_the_host_need_no_other_step(bridge):
    with bridge.record() as work:
        work.draw(flat(bridge), target=image(bridge), count=gpu.param("n"), push=(WHITE, 0))
        work.dispatch(glsl(bridge, "", "o[0] = 1;"), (gpu.param("n"), 2), bridge.zeros(1, "f4"))
    assert barriers(work) == [] and "from the GPU" not in work.explain()
