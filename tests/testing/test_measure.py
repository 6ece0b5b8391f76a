from pathlib import Path

import pytest

import gpu
from gpu.testing import Timing, measure

SHADER = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
void main() { x[gl_GlobalInvocationID.x] += 1.0; }"""


@pytest.fixture
def module(bridge):
    return bridge.module(Path(__file__).with_name("kernels.cu"))


def test_labelled_steps_are_timed_on_every_engine(bridge, module):
    x, y = bridge.zeros(1 << 16, "f4"), bridge.empty(1 << 16, "f4")
    with bridge.record(timed=True) as work:
        work.launch(module.function("iota"), 256, 256, x, gpu.param("n"), label="kernel")
        work.dispatch(bridge.shader(source=SHADER), 1024, x, label="shader")
        work.copy(src=x, dst=y, label="copy")
        work.fill(x, 0)
    timing = measure(work, warmup=1, repeats=3, values={"n": x.size})
    assert len(timing.samples) == 3 and timing.median in timing.samples
    assert list(timing.steps) == list(work.timings()) == ["kernel", "shader", "copy"]
    assert all(0 < seconds <= max(timing.samples) for seconds in timing.steps.values())
    assert y.numpy()[-1] == x.size


def test_warm_up_runs_but_does_not_count(bridge, module):
    x = bridge.zeros(4, "f4")
    with bridge.record() as work:
        work.launch(module.function("increment_unchecked"), 1, 4, x, label="untimed")
    assert measure(work, warmup=2, repeats=5).steps == {}
    submissions = []

    def submit():
        assert all(each.done for each in submissions)
        submissions.append(work.submit())
        return submissions[-1]

    assert len(measure(submit, warmup=0, repeats=4).samples) == 4
    assert x.numpy().tolist() == [11] * 4


def test_the_median_ignores_an_outlier():
    assert str(Timing((3e-6, 1.0, 1e-6), {"blur": 2e-6})) == "3.0 µs (median of 3, 1.0 to 1,000,000.0); blur 2.0 µs"


@pytest.mark.parametrize(
    ("work", "options"), [(3, {}), (print, {"repeats": 0}), (print, {"warmup": -1}), (print, {"values": {"n": 1}})]
)
def test_bad_arguments(work, options):
    with pytest.raises(gpu.ArgumentError):
        measure(work, **options)
