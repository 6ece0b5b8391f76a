"""Long loops give the right result, or an error where lavapipe ends them early."""

import contextlib

import pytest

import gpu
from tests.interop.helpers import recorded, run

COUNT = """
layout(push_constant) uniform Push { uint outer, inner; };
uint turns() {
    uint count = 0, hash = 1;
    for (uint j = 0; j < outer; j++)
        for (uint i = 0; i < inner; i++) { hash = hash * 1664525u + i; count += 1u + uint(hash == 7u); }
    return count;
}
"""
COVER = "gl_Position = vec4(vec2(gl_VertexIndex & 1, gl_VertexIndex >> 1) * 4 - 1, 0, 1);"
IN, OUT = "layout(location = 0) flat in uint n;", "layout(location = 0) out uint o;"


def source(declarations, body):
    return f"#version 460\n{COUNT}{declarations}\nvoid main() {{ {body} }}"


def counted(bridge, where, push):
    """The turns that a shader counts. The shader and the recording are dropped before the result is read."""
    if isinstance(where, int):
        out = bridge.zeros(1, "u4")
        head = f"layout(local_size_x = {where}) in; layout(binding = 0) buffer Out {{ uint o; }};"
        body = "uint n = turns(); barrier(); if (gl_LocalInvocationIndex > 0) return; o = n;"
        run(bridge, "dispatch", bridge.shader(source=source(head, body)), 1, out, push=push)
        return out.numpy().item()
    vertex, fragment = {
        "vertex": ("o = turns();", "o = n;"),
        "fragment": ("o = 0;", "o = turns();"),
        "discard": ("o = 0;", "o = turns(); if (o < outer * inner) discard;"),
    }[where]
    pipeline = bridge.pipeline(vertex_source=source(OUT, COVER + vertex), fragment_source=source(IN + OUT, fragment))
    out = bridge.image(width=1, height=1, format="r32ui")
    run(bridge, "draw", pipeline, target=out, count=3, push=push, clear=0)
    return out.numpy().item()


def cut_short(device):
    is_lavapipe = "llvmpipe" in device.info.driver
    return pytest.raises(gpu.UnsupportedError, match="65,535 turns") if is_lavapipe else contextlib.nullcontext()


@pytest.mark.parametrize("where", [1, 64, "vertex", "fragment", "discard"])
def test_every_stage(bridge, where):
    for outer, inner in [(1, 100_000), (300, 300)]:
        with cut_short(bridge.device):
            assert counted(bridge, where, (outer, inner)) == outer * inner
    assert counted(bridge, where, (1, 65_000)) == 65_000


def test_without_a_bridge_or_validation():
    with gpu.vk.Device(validate=False) as device:
        shader = device.shader(source=source("layout(binding = 0) buffer Out { uint o; };", "o = turns();"))
        out = device.buffer(1, "u4")
        with device.record() as commands:
            commands.dispatch(shader, 1, out, push=(300, 300))
        with cut_short(device):
            commands.submit().wait()
            assert out.numpy().item() == 90_000


def test_each_submit_is_judged_by_itself(bridge):
    shader = bridge.shader(source=source("layout(binding = 0) buffer Out { uint o; };", "o = turns();"))
    out = bridge.zeros(1, "u4")
    work = recorded(bridge, "dispatch", shader, 1, out, push=(1, gpu.param("n")))
    for _ in range(2):
        with cut_short(bridge.device):
            work.submit(n=70_000).wait()
        work.submit(n=5).wait()
        assert out.numpy().item() == 5


def test_a_loop_that_would_never_end_on_zeros_is_no_error(bridge):
    """Lavapipe runs eight lanes for these three invocations, and the idle ones load zeros."""
    collatz = """#version 460
    layout(local_size_x = 3) in;
    layout(binding = 0) buffer Numbers { uint x[]; };
    void main() {
        uint steps = 0;
        for (uint n = x[gl_LocalInvocationIndex]; n != 1; steps++) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        x[gl_LocalInvocationIndex] = steps;
    }"""
    x = bridge.array([1, 6, 27], "u4")
    run(bridge, "dispatch", bridge.shader(source=collatz), 1, x)
    assert x.numpy().tolist() == [0, 8, 111]
