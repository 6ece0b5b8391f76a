"""What a `gpu.param` costs, and params that stand for counts."""

import numpy as np
import pytest

import gpu
from gpu.vk.queues._pools import CommandPools

from .helpers import recorded
from .test_drawing import RED, instances, pipeline, quad


@pytest.mark.parametrize("between", [0, 1, 200])
def test_a_submit_records_only_the_steps_that_hold_params(bridge, shader, monkeypatch, between):
    x = bridge.zeros(64, "i4")
    with bridge.record() as work:
        work.dispatch(shader, 1, x, push=(gpu.param("first"),))
        for _ in range(between):
            work.dispatch(shader, 1, x, push=(1,))
        work.dispatch(shader, 1, x, push=(gpu.param("last"),))
    for _ in range(2):
        work.submit(first=1000, last=0)
    commands, fill = [], CommandPools._fill
    monkeypatch.setattr(CommandPools, "_fill", lambda *given: commands.extend(given[2]) or fill(*given))
    work.submit(first=0, last=50_000)
    assert len(commands) <= 5  # two dispatches, and the barriers at their sides
    assert x.numpy().tolist() == [52_000 + 3 * between] * 64
    assert work.explain(None).count("recorded again") == 2


def test_a_param_stands_for_a_grid_and_for_groups(bridge, add, shader):
    x = bridge.zeros(256, "i4")
    with bridge.record() as work:
        work.launch(add, gpu.param("blocks"), 64, x, 1, 256)
        work.launch(add, (gpu.param("across"), 1), 64, x, gpu.param("n"), 256)
        work.dispatch(shader, (gpu.param("across"), 1, 1), x, push=(100,))
        work.dispatch(shader, gpu.param("blocks"), x, push=(1000,))
    work.submit(blocks=3, across=1, n=10)
    work.submit(blocks=(1, 1), across=np.int32(2), n=10)
    expected = [2222, 1111, 1001, 0]
    assert x.numpy()[::64].tolist() == expected
    for bad in (0, -1, 1.5, "2", 1 << 40, (1, 1, 1, 1)):
        for values in ({"blocks": bad, "across": 1}, {"blocks": 1, "across": bad}):
            with pytest.raises(gpu.ArgumentError):
                work.submit(n=1, **values)
    assert x.numpy()[::64].tolist() == expected


def test_a_param_stands_for_a_draws_counts(bridge):
    target = bridge.image(width=4, height=4)
    rows = {"vertices": quad(bridge, 0), "instances": instances(bridge, ((0, 0), RED))}
    counts = {"count": gpu.param("count"), "instance_count": gpu.param("copies")}
    work = recorded(bridge, "draw", pipeline(bridge), target=target, clear=0, push=(1.0,), **rows, **counts)
    corners, drawn = rows["vertices"].shape[0], []
    for count, copies in ((corners, 1), (corners, 0), (0, 1), (corners, 1)):
        work.submit(count=count, copies=copies)
        drawn.append(bool(target.numpy().any()))
    assert drawn == [True, False, False, True]
    for count, copies in ((corners + 1, 1), (corners, 2), (-1, 1)):
        with pytest.raises(gpu.ArgumentError):
            work.submit(count=count, copies=copies)


@pytest.mark.parametrize("kind", ["array", "ctypes", pytest.param("tensor", marks=pytest.mark.needs("torch"))])
def test_one_matrix_feeds_a_kernel_and_a_shader(bridge, kind):
    kernel = bridge.module(source="struct M { float m[16]; }; __global__ void k(M m, float* x) { x[0] = m.m[6]; }")
    shader = bridge.shader(
        source="#version 460\nlayout(binding = 0) buffer B { float x[]; };\n"
        "layout(push_constant) uniform U { mat4 m; }; void main() { x[1] = m[1][2]; }"
    )
    x, matrix = bridge.zeros(2, "f4"), np.arange(16, dtype="f4").reshape(4, 4)
    with bridge.record() as work:
        work.launch(kernel.function(), 1, 1, gpu.param("camera"), x)
        work.dispatch(shader, 1, x, push=(gpu.param("camera"),))
    convert = {"array": np.asarray, "ctypes": np.ctypeslib.as_ctypes}.get(kind) or pytest.importorskip("torch").tensor
    work.submit(camera=convert(matrix))
    assert x.numpy().tolist() == [6, 6]
