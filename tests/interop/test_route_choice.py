"""How `auto` leaves a route: because it fails, or because it is slow."""

import numpy as np
import pytest

import gpu
from gpu.interop.kernels._occupancy import Occupancy
from gpu.interop.kernels._weighing import Trial, weigh
from gpu.interop.recording._timing import Timers
from tests.conftest import has_gpu
from tests.support import layer, leaks

from .helpers import KERNELS, recorded

PTX = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry nothing() { ret; }\n"
PRINTING = '__global__ void shout(int *x) { if (*x) printf("%d", *x); }'
NV_CALLS = ["vkCreateCudaModuleNV", "vkCreateCudaFunctionNV"]


@pytest.fixture
def control():
    with leaks.checked(), layer.Control().advertise(nv=True, nvx=True, isa=90 if has_gpu() else 99):
        yield layer.Control()


@pytest.fixture
def both(control):
    with gpu.Bridge(validate=True) as bridge:
        assert bridge.route == "nv"
        yield bridge


def plan(bridge, module, *arguments):
    return recorded(bridge, "launch", module.function(), 1, 1, *arguments).explain()


@pytest.mark.needs("driver")
@pytest.mark.parametrize("call", NV_CALLS)
def test_any_failure_on_nv_falls_through(both, control, call):
    for code in (-1, -3, -8, -13, -1000012000):
        with control.fail(call, code):
            assert "route nvx (not nv: " in plan(both, both.module(source=PTX))
        with control.fail(call, code), both.device.cuda_module(source=PTX) as module:
            assert module.route == "nvx"
    assert "route nv (" in plan(both, both.module(source=PTX))


@pytest.mark.needs("driver")
@pytest.mark.parametrize("call", NV_CALLS)
def test_a_bridge_does_not_name_a_route_that_takes_nothing(control, call):
    with control.fail(call, -13, times=None), gpu.Bridge() as bridge:
        assert bridge.route == "nvx"
        assert f"route nvx (not nv: {call} failed" in plan(bridge, bridge.module(source=PTX))
        with pytest.raises(gpu.VulkanError, match=call):
            recorded(bridge, "launch", bridge.module(source=PTX).function(), 1, 1, route="nv")


@pytest.mark.needs("driver")
def test_nv_gets_no_cubin_and_no_kernel_that_calls_outside(both, control):
    major, minor = both.context.device.compute_capability
    cubin = gpu.code.cuda._module.load(source="__global__ void k() {}").build(10 * major + minor).data
    assert "route nvx (not nv: VK_NV_cuda_kernel_launch takes only PTX" in plan(both, both.module(source=cubin))
    assert {each["format"] for each in control.log("module") if each["route"] == "nv"} == {"ptx"}
    control.clear()
    assert "route nvx (not nv: it calls printf" in plan(both, both.module(source=PRINTING), both.zeros(1, "i4"))
    assert "vkCreateCudaFunctionNV" not in control.calls()


def trial(in_queue=(), on_stream=()):
    return Trial(Occupancy(1, 4), [ms / 1e3 for ms in in_queue], [ms / 1e3 for ms in on_stream])


@pytest.mark.parametrize(
    ("trials", "moved", "time_in_queue", "time_on_stream"),
    [
        ({0: trial([5])}, [], [0], []),
        ({0: trial([0.4] * 3)}, [], [], []),
        ({0: trial([5] * 3, [2])}, [], [], [0]),
        ({0: trial([5] * 3, [2] * 3)}, [0], [], []),
        ({0: trial([5] * 3, [4.8] * 3)}, [], [], []),
        ({0: trial([50, 5, 9], [4.8, 30, 4.9])}, [], [], []),
        ({index: trial([0.4] * 3, [0.2] * 3) for index in (0, 1, 3)}, [0, 1], [], []),
    ],
)
def test_a_launch_moves_only_if_it_gains_more_than_the_crossing(trials, moved, time_in_queue, time_on_stream):
    assert list(map(sorted, weigh(trials))) == [moved, time_in_queue, time_on_stream]


@pytest.fixture
def slow_queue(monkeypatch):
    """A bridge on which every launch seems to take 5 ms in the queue, and 2 ms on the stream."""
    in_queue, on_stream = Timers._in_queue, Timers._on_stream
    monkeypatch.setattr(Timers, "_in_queue", lambda *given: (in_queue(*given)[0], lambda: 5e-3))
    monkeypatch.setattr(Timers, "_on_stream", lambda *given: (on_stream(*given)[0], lambda: 2e-3))
    with leaks.checked(), layer.Control().advertise(nvx=True), gpu.Bridge(validate=True) as bridge:
        yield bridge


def hungry(bridge, x, module=None, blocks=1000, **options):
    function = (module or bridge.module(KERNELS)).function("through_shared")
    return recorded(bridge, "launch", function, blocks, 64, x, gpu.param("words"), shared_bytes=20_000, **options)


def warm(work):
    for words in range(1, 9):
        work.submit(words=words).wait()
    return work.explain()


@pytest.mark.needs("driver")
def test_auto_moves_a_launch_that_the_queue_slows_down(slow_queue):
    x, module = slow_queue.zeros(2, "i4"), slow_queue.module(KERNELS)
    work = hungry(slow_queue, x[1:], module)
    assert "route nvx" in work.explain() and "first submits are timed" in work.explain()
    assert "route stream (faster there" in (words := warm(work))
    assert "5.000 ms in the queue and 2.000 ms on the stream" in words and "0.32 ms" in words
    assert x.numpy().tolist() == [0, 7]
    assert "route stream" in hungry(slow_queue, x[:1], module).explain()


@pytest.mark.needs("driver")
def test_named_routes_variables_and_small_grids_stay(slow_queue):
    x = slow_queue.zeros(1, "i4")
    with_variables = slow_queue.module(source=KERNELS.read_text() + "__device__ int n; __global__ void k() { n++; }")
    for work in (hungry(slow_queue, x, route="nvx"), hungry(slow_queue, x, with_variables)):
        assert "route nvx" in (words := warm(work)) and "times as long here" in words
    assert "route nvx (the bridge's route)" in warm(hungry(slow_queue, x, blocks=4))


@pytest.mark.needs("cuda")
def test_results_are_the_same_while_routes_are_weighed():
    from benchmarks.cases.routes import product

    with leaks.checked(), gpu.Bridge() as bridge:
        work, out, check = product(bridge, size=2048, shared_bytes=32768)
        results = []
        for _ in range(10):
            out.write(np.zeros(out.shape, out.dtype))
            work.submit()
            results.append(out.numpy())
        check(results[0])
        assert all(np.array_equal(each, results[0]) for each in results)
        assert "ms in the queue" in work.explain()
