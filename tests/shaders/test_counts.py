"""Counts that the GPU decides."""

from pathlib import Path

import numpy as np
import pytest

import gpu
from tests.interop.helpers import recorded, run

from .helpers import glsl, results

SET = "__global__ void set(unsigned *x, unsigned value) { *x = value; }"
POINTS = """#version 460
layout(location = 0) in float x;
layout(location = 1) in float y;
void main() { gl_Position = vec4(x, y, 0, 1); gl_PointSize = 1; }
"""
ONE = "#version 460\nlayout(location = 0) out vec4 colour; void main() { colour = vec4(1); }"


@pytest.fixture
def groups_shader(bridge):
    return glsl(bridge, "", "for (int i = 0; i < 3; i++) o[i] = gl_NumWorkGroups[i];")


class Grid:
    """A point for each vertex and instance, in the texel of that column and row."""

    def __init__(self, bridge):
        self.pipeline = bridge.pipeline(vertex_source=POINTS, fragment_source=ONE, topology="points", blend="add")
        self.target, centres = bridge.image(width=4, height=4, format="r16f"), [-0.75, -0.25, 0.25, 0.75]
        # The buffers go on, so that a count which is too large would draw more.
        vertices, instances = (bridge.array(centres * 2, "f4")[:4] for _ in range(2))
        self.options = {"target": self.target, "vertices": vertices, "instances": instances, "clear": 0}

    def drawn(self):
        texels = self.target.numpy()[..., 0]
        assert texels.max() <= 1
        return {(x, y) for y, x in np.argwhere(texels).tolist()}


def rectangle(width, height):
    return {(x, y) for x in range(width) for y in range(height)}


def test_groups_from_buffers(bridge, groups_shader):
    def words(*values):
        return bridge.array([99, *values], "u4")[1:]

    for groups, expected in [
        (words(2, 3, 4), [2, 3, 4]),
        (words(5), [5, 1, 1]),
        (words(5, 2), [5, 2, 1]),
        ((2, words(3), bridge.array(4, "i4")), [2, 3, 4]),
        (words(0), [0, 0, 0]),
        (bridge.array([-1], "i4"), [0, 0, 0]),
    ]:
        assert results(bridge, groups_shader, 3, groups=groups) == expected
    for wrong in (
        bridge.zeros(3, "f4"),
        bridge.zeros(4, "u4"),
        bridge.zeros(1, "i8"),
        (words(1, 2), 1),
        [words(1)] * 4,
    ):
        with pytest.raises(gpu.ArgumentError, match="groups"):
            results(bridge, groups_shader, 3, groups=wrong)


@pytest.mark.parametrize("words", [1, 3])
def test_a_kernel_decides_the_groups_at_each_submit(bridge, groups_shader, words):
    groups, out = bridge.array([1] * words, "u4"), bridge.zeros(3, "f4")
    with bridge.record() as work:
        work.launch(bridge.module(source=SET).function(), 1, 1, groups, gpu.param("n"))
        work.dispatch(groups_shader, groups, out)
    for n in (7, 2, 40):
        work.submit(n=n)
        assert out.numpy().tolist() == [n, 1, 1]


def test_groups_from_a_buffer_without_a_bridge(device):
    groups, out = device.buffer(3, "u4"), device.buffer(1, "f4")
    groups.write([6, 1, 1])
    with device.record() as commands:
        commands.dispatch(shader := glsl(device, "", "o[0] = gl_NumWorkGroups.x;"), groups, out)
        with pytest.raises(gpu.ArgumentError, match="one buffer of three"):
            commands.dispatch(shader, groups[:1], out)
    commands.submit()
    assert out.numpy() == 6


@pytest.mark.parametrize("indexed", [False, True])
def test_a_kernel_decides_the_counts_which_stay_within_the_buffers(bridge, indexed):
    grid, counts, set = Grid(bridge), bridge.zeros(2, "u4"), bridge.module(source=SET).function()
    indices = bridge.array([0, 1, 2, 3] * 2, "u2")[:4] if indexed else None
    with bridge.record() as work:
        work.launch(set, 1, 1, counts[:1], gpu.param("width"))
        work.launch(set, 1, 1, counts[1:], gpu.param("height"))
        work.draw(grid.pipeline, count=counts[0], instance_count=counts[1:], indices=indices, **grid.options)
    for width, height in [(3, 2), (0, 4), (1, 3), (8, 2**32 - 1)]:
        work.submit(width=width, height=height)
        assert grid.drawn() == rectangle(min(width, 4), min(height, 4))


def test_one_count_from_a_buffer_or_a_param(bridge):
    grid = Grid(bridge)
    run(bridge, "draw", grid.pipeline, instance_count=bridge.array([2], "i4"), **grid.options)
    assert grid.drawn() == rectangle(4, 2)
    recorded(bridge, "draw", grid.pipeline, count=gpu.param("n"), instance_count=3, **grid.options).submit(n=1)
    assert grid.drawn() == rectangle(1, 3)


def test_whole_commands(bridge):
    grid = Grid(bridge)
    rows = bridge.array([(2, 1, 0, 0), (1, 2, 3, 2)], "u4")
    first, second = rectangle(2, 1), {(3, 2), (3, 3)}
    for options, expected in [
        ({"commands": rows}, first | second),
        ({"commands": rows[1]}, second),
        ({"commands": rows, "count": 1}, first),
        ({"commands": rows, "count": bridge.array([1], "u4")}, first),
        ({"commands": rows[1:], "count": bridge.array([0], "u4")}, set()),
        ({"commands": bridge.array(np.array([(1, 2, 3, 2, 0.5)] * 1, "u4,u4,u4,u4,f4"))}, second),
        ({"commands": bridge.array([(1, 1, 1, 1, 2)], "u4"), "indices": bridge.array([0, 2], "u4")}, {(3, 2)}),
    ]:
        run(bridge, "draw", grid.pipeline, **options, **grid.options)
        assert grid.drawn() == expected
    for options, words in [
        ({"commands": rows, "indices": bridge.zeros(1, "u4")}, "rows of 5 uint32"),
        ({"commands": bridge.zeros((2, 4), "f4")}, "rows of 4 uint32"),
        ({"commands": rows, "count": 3}, "from 0 to 2"),
        ({"commands": rows, "instance_count": 1}, "its own instance count"),
        ({"count": bridge.zeros(2, "u4")}, "holds 1 aligned uint32"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            recorded(bridge, "draw", grid.pipeline, **options, **grid.options)


def test_the_shader_that_gathers_counts_was_built_from_its_source():
    folder = Path(gpu.vk.__file__).parent / "steps"
    assert (folder / "counts.comp").read_text().encode() in (folder / "counts.spv").read_bytes()
