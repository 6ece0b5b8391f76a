import uuid
import warnings

import numpy as np
import pytest

import gpu
from tests.support import layer, leaks, standin

from .helpers import KERNELS, recorded, run

COUNTER = """
__device__ int counter = 100;
__global__ void take(int *out) { out[0] = counter++; }
"""
TABLE = """
__constant__ float table[4];
__device__ int calls;
__global__ void look_up(float *out) { out[threadIdx.x] = table[threadIdx.x]; if (!threadIdx.x) calls++; }
"""
IN_QUEUE = ("nv", "nvx")


@pytest.mark.routes("cpu")
def test_the_cpu_route_is_never_chosen_silently(route):
    with pytest.raises(gpu.UnavailableError, match=r"libcuda.*allow_cpu=True"):
        gpu.Bridge()
    with pytest.raises(gpu.UnavailableError):
        gpu.Bridge(route="stream", allow_cpu=True)
    with pytest.warns(UserWarning, match="cpu route"), gpu.Bridge(allow_cpu=True) as bridge:
        assert (bridge.route, bridge.context) == ("cpu", None)
        assert "route cpu" in repr(bridge)


@pytest.mark.routes("cpu")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("allow_cpu", [False, True])
def test_a_cpu_route_that_cannot_run_is_not_promised(route, monkeypatch, allow_cpu):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(gpu.UnavailableError, match=r"libcuda.*no-such-compiler") as caught:
        gpu.Bridge(allow_cpu=allow_cpu)
    assert "allow_cpu" not in str(caught.value)


@pytest.mark.needs("cuda")
def test_the_cpu_route_runs_beside_a_real_gpu():
    with gpu.Bridge(route="cpu", validate=True) as bridge:
        x = bridge.array([1, 2], "i4")
        run(bridge, "launch", bridge.module(KERNELS).function("add"), 1, 2, x, 5, 2)
        assert x.numpy().tolist() == [6, 7]


@pytest.mark.parametrize("options", [{"route": "fast"}, {"device": "first"}, {"device": 1.0}, {"context": 0}])
def test_bad_ways_to_open(options):
    with pytest.raises(gpu.ArgumentError):
        gpu.Bridge(**options)


@pytest.mark.needs("driver")
def test_devices_are_paired_by_uuid():
    found = gpu.cuda.devices()
    with leaks.checked(), warnings.catch_warnings():
        warnings.simplefilter("error")
        for selector in (None, 0, found[0].uuid, f"GPU-{found[0].uuid}"):
            with gpu.Bridge(selector, allow_cpu=True) as bridge:
                assert bridge.device.info.uuid == bridge.context.device.uuid == found[0].uuid
        with pytest.raises(gpu.ArgumentError, match=f"sees {len(found)}"):
            gpu.Bridge(len(found))
        with pytest.raises(gpu.UnavailableError, match="CUDA_VISIBLE_DEVICES"):
            gpu.Bridge(uuid.UUID(int=5))


@pytest.mark.needs("standin")
def test_a_cuda_device_with_no_vulkan_twin_is_named():
    with leaks.checked(), pytest.raises(gpu.UnavailableError, match=f"Vulkan cannot open.*{standin.device_uuid(1)}"):
        gpu.Bridge(1)


@pytest.mark.needs("driver")
def test_a_named_route_is_that_route_or_an_error():
    with leaks.checked(), layer.Control().advertise(nv=False, nvx=False):
        for route, extension in (("nv", "VK_NV_cuda_kernel_launch"), ("nvx", "VK_NVX_binary_import")):
            with pytest.raises(gpu.UnavailableError, match=extension):
                gpu.Bridge(route=route)
        with gpu.Bridge() as bridge:
            assert bridge.routes == ("stream",)


@pytest.mark.needs("driver")
@pytest.mark.parametrize("kind", ["primary", "created", "adopted"])
def test_a_bridge_runs_on_every_kind_of_context(kind):
    with leaks.checked(), gpu.cuda.Context() if kind == "primary" else gpu.cuda.Context.create() as owner:
        context = gpu.cuda.Context.from_handle(owner.handle) if kind == "adopted" else owner
        with gpu.Bridge(context=context, route="stream") as bridge:
            x = bridge.array([1, 2], "i4")
            run(bridge, "launch", bridge.module(KERNELS).function("add"), 1, 2, x, 5, 2)
            with bridge.on_cuda(x):
                pass
            assert x.numpy().tolist() == [6, 7]
        assert not context.closed
        context.close()


@pytest.mark.routes(*IN_QUEUE)
def test_auto_sends_what_the_queue_cannot_run_to_the_stream(auto_bridge, bridge):
    room = bridge.device.limits["maxComputeSharedMemorySize"] - 1024
    for shared_bytes, expected in ((room, auto_bridge.route), (room + 4, "stream"), (100_000, "stream")):
        x, words = auto_bridge.zeros(1, "i4"), shared_bytes // 4
        function = auto_bridge.module(KERNELS).function("through_shared")
        work = recorded(auto_bridge, "launch", function, 1, 256, x, words, shared_bytes=shared_bytes)
        assert f"route {expected} (" in work.explain()
        work.submit()
        assert x.numpy() == words - 1
    assert "shared memory" in work.explain()
    with pytest.raises(gpu.UnsupportedError, match="shared memory"):
        function = bridge.module(KERNELS).function("through_shared")
        recorded(bridge, "launch", function, 1, 256, bridge.empty(1, "i4"), 1, shared_bytes=room + 4)


@pytest.mark.needs("standin")
@pytest.mark.parametrize("offered", IN_QUEUE)
def test_route_choice_with_kernels_that_are_only_logged(offered):
    control = layer.Control()
    with leaks.checked(), control.advertise(nv=offered == "nv", nvx=True), gpu.Bridge() as bridge:
        x, function = bridge.zeros(1, "i4"), bridge.module(KERNELS).function("through_shared")
        with bridge.record() as work:
            work.launch(function, (2, 3), 32, x, 1, shared_bytes=4)
            work.launch(function, 1, 32, x, 10_000, shared_bytes=40_000)
        work.submit()
        (launch,) = control.log("launch")
        assert launch["geometry"] == [2, 3, 1, 32, 1, 1, 4]
        assert launch["parameters"].startswith(x.address("vulkan").to_bytes(8, "little").hex())
        assert x.address("vulkan") != x.address("stream")
        assert "route stream (not " in work.explain()
        assert x.numpy() == 9999


@pytest.mark.routes("nv", "nvx", "stream")
def test_routes_mix_in_one_recording(bridge, add, shader):
    x, y = bridge.zeros(64, "i4"), bridge.zeros(64, "i4")
    with bridge.record() as work:
        for route in bridge.routes * 3:
            work.launch(add, 1, 64, x, 1, 64, route=route)
            work.dispatch(shader, 1, x, push=(100,))
            work.copy(src=x, dst=y)
    work.submit()
    work.submit()
    assert y.numpy().tolist() == [101 * 6 * len(bridge.routes)] * 64


@pytest.mark.routes("nv", "nvx", "stream")
def test_nothing_crosses_when_nothing_is_shared(bridge, add, shader):
    x, y = bridge.empty(64, "i4"), bridge.empty(64, "i4")
    with bridge.record() as work:
        work.launch(add, 1, 64, x, 1, 64, route="stream")
        work.dispatch(shader, 1, y, push=(1,))
    work.submit()
    work.submit()
    assert not any(word in work.explain() for word in ("wait", "acquire", "release"))
    assert not any(each["waits"] for each in layer.Control().log("submit"))


@pytest.mark.routes("nv", "nvx", "stream")
def test_ownership_moves_only_when_sides_change(bridge, shader):
    x = bridge.zeros(64, "i4")
    work, control = recorded(bridge, "dispatch", shader, 1, x, push=(1,)), layer.Control()

    def cost(lend):
        for rounds in (2, 5):
            control.clear()
            for _ in range(rounds):
                if lend:
                    with bridge.on_cuda(x):
                        pass
                work.submit()
        return [len(control.log(event)) for event in ("submit", "acquire", "release")]

    assert cost(lend=False) == [5, 0, 0]
    assert cost(lend=True) == [5, 5, 5]
    assert cost(lend=False) == [5, 0, 0]
    assert x.numpy().tolist() == [21] * 64


def test_a_module_with_variables_keeps_one_copy_and_orders_its_launches(auto_bridge):
    take = auto_bridge.module(source=COUNTER).function()
    outputs = [auto_bridge.zeros(1, "i4") for _ in range(3)]
    with auto_bridge.record() as work:
        for out in outputs:
            work.launch(take, 1, 1, out)
        if auto_bridge.route in IN_QUEUE:
            with pytest.raises(gpu.UnsupportedError, match="variables"):
                work.launch(take, 1, 1, outputs[0], route="stream")
    work.submit()
    work.submit()
    assert [int(out.numpy()[0]) for out in outputs] == [103, 104, 105]


def test_the_host_reads_and_writes_symbols(auto_bridge):
    module = auto_bridge.module(source=TABLE, symbols={"table": np.arange(4, dtype="f4"), "calls": np.int32(7)})
    out = auto_bridge.empty(4, "f4")
    work = recorded(auto_bridge, "launch", module.function(), 1, 4, out)
    work.submit()
    assert out.numpy().tolist() == [0, 1, 2, 3]
    module.write_symbol("table", np.full(4, 9, ">f4"))
    work.submit()
    assert module.read_symbol("calls", "i4").tolist() == [9]
    assert out.numpy().tolist() == [9] * 4
    assert f"route {'stream' if auto_bridge.context else 'cpu'}" in work.explain()
    for data, words in ((np.zeros(3, "f4"), "16 bytes"), (np.zeros(4, "i4"), "not int32")):
        with pytest.raises(gpu.ArgumentError, match=words):
            module.write_symbol("table", data)
    with pytest.raises(gpu.ArgumentError, match="symbols="):
        auto_bridge.module(source=TABLE).read_symbol("table", "f4")
    with pytest.raises(gpu.ArgumentError, match="table"):
        auto_bridge.module(source=TABLE, symbols=["tabel"])


def test_a_block_that_needs_too_many_registers_is_refused(bridge):
    source = """
    __global__ void hungry(float *x, int n) {
        float v[120];
        _Pragma("unroll") for (int i = 0; i < 120; i++) v[i] = x[i * n];
        for (int k = 0; k < n; k++) {
            _Pragma("unroll") for (int i = 0; i < 120; i++) v[i] = v[i] * v[(i + 7) % 120] + k;
        }
        _Pragma("unroll") for (int i = 0; i < 120; i++) x[i * n] = v[i];
    }"""
    with pytest.raises(gpu.ArgumentError, match="registers"):
        recorded(bridge, "launch", bridge.module(source=source).function(), 1, 1024, bridge.empty(1, "f4"), 0)


def test_ptx_runs_on_every_route_and_a_cubin_on_a_gpu(auto_bridge):
    from gpu.code.cuda._module import load

    target = int("{}{}".format(*auto_bridge.context.device.compute_capability)) if auto_bridge.context else 80
    version = gpu.cuda.driver_version() if auto_bridge.context else None
    for want in ("ptx", "cubin"):
        data = load(KERNELS).build(target, want=want, driver_version=version).data
        if (auto_bridge.route, want) == ("cpu", "cubin"):
            with pytest.raises(gpu.UnsupportedError, match="which is a cubin"):
                auto_bridge.module(source=data)
            continue
        x, numbers = auto_bridge.array([1, 2], "f4"), (3, 2) if want == "ptx" else (np.float32(3), np.int32(2))
        run(auto_bridge, "launch", auto_bridge.module(source=data).function("scale"), 1, 2, x, *numbers)
        assert x.numpy().tolist() == [3, 6]
