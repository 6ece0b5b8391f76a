"""Networks from files, with no PyTorch: their steps, their memory, and bridges with no CUDA context."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpu
from gpu.networks import _file
from gpu.networks._code import Obstacle
from gpu.work._program import Program
from tests.interop.helpers import child, latched, recorded, run
from tests.networks import handmade
from tests.support import layer, leaks, standin

WITH_KERNELS = pytest.mark.routes("nvx", "stream")  # the PTX of the installed NVRTC may be too new for the nv route
ANYWHERE = pytest.mark.routes("cpu", "nvx", "stream")
TABLE = np.array([1, 10, 100], "f4")
X, SKIP = np.arange(8, dtype="f4").reshape(2, 4), np.arange(6, dtype="f4").reshape(2, 3) / 2


def target():
    major, minor = gpu.cuda.devices()[0].compute_capability
    return 10 * major + minor


@pytest.fixture
def path(tmp_path):
    _file.save(tmp_path / "handmade.vkn", [handmade.code(target())], handmade.values())
    return tmp_path / "handmade.vkn"


@pytest.fixture
def net(bridge, path):
    return bridge.network(path)


def buffers(bridge):
    return bridge.array(X), bridge.array(SKIP), bridge.zeros((2, 3), "f4"), bridge.zeros((2, 3), "f4")


def assert_right(outputs, x=X, **changes):
    assert_array_equal([each.numpy() for each in outputs], handmade.expected(x, SKIP, **handmade.values() | changes))


@WITH_KERNELS
def test_one_network_in_several_recordings(bridge, net, route):
    assert (net.route, net.label, net.inputs) == (route, "handmade", (((2, 4), "f4"), ((2, 3), "f4")))
    (x, skip, *first), (other, _, *second) = buffers(bridge), buffers(bridge)
    other.write(X + 1)
    works = [recorded(bridge, "run", net, x, skip, out=first), recorded(bridge, "run", net, other, skip, out=second)]
    for work in works * 3:
        work.submit()
    assert_right(first)
    assert_right(second, X + 1)
    assert f"launch product: route {route} (handmade: the bridge's route)" in works[0].explain()


@WITH_KERNELS
def test_a_label_times_the_whole_network(bridge, net):
    x, skip, *outputs = buffers(bridge)
    with bridge.record(timed=True) as work:
        work.run(net, x, skip, out=outputs, label="net")
    work.submit()
    assert list(work.timings()) == ["net"] and work.timings()["net"] > 0


@WITH_KERNELS
def test_an_update_is_ordered_between_runs(bridge, net):
    (x, skip, *before), (_, _, *after) = buffers(bridge), buffers(bridge)
    works = [recorded(bridge, "run", net, x, skip, out=each) for each in (before, after)]
    matrix = -handmade.values()["matrix"]
    with latched(bridge, x):
        works[0].submit()
        net.update({"matrix": matrix})
        works[1].submit()
    assert_right(before)
    assert_right(after, matrix=matrix)


@WITH_KERNELS
def test_a_refused_update_changes_nothing(bridge, net):
    good = np.zeros((4, 3), "f4")
    for given, words in [
        ({"bias": np.zeros(3, "f4")}, r"lacks \(matrix\)"),
        ({"matrix": good, "bias": np.zeros(4, "f4")}, r"bias of handmade is \(3,\) float32, not \(4,\)"),
        ({"matrix": good.astype("i4")}, "not .* int32"),
        ({"matrix": good, "gain": good}, r"has weights that handmade lacks \(gain\)"),
        ({"matrix": np.full((4, 3), 1e39)}, "matrix of handmade is float32, and a new value is beyond 3.4028e.38"),
        (good, "a module, a function or a state dict"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            net.update(given)
    x, skip, *outputs = buffers(bridge)
    run(bridge, "run", net, x, skip, out=outputs)
    assert_right(outputs)


@WITH_KERNELS
def test_saving_keeps_the_present_weights(bridge, net, tmp_path):
    new = {name: value + 1 for name, value in handmade.values().items()}
    net.update(new)
    net.save(tmp_path / "again.vkn")
    x, skip, *outputs = buffers(bridge)
    run(bridge, "run", bridge.network(tmp_path / "again.vkn"), x, skip, out=outputs)
    assert_right(outputs, **new)


@WITH_KERNELS
@pytest.mark.parametrize("memory", ["vulkan", "cuda", "host"])
def test_slices_that_are_not_aligned_and_an_output_on_an_input(bridge, net, memory):
    whole = bridge.array(np.concatenate([[-1], X.ravel(), SKIP.ravel(), np.full(8, -1)]), "f4", memory=memory)
    x, skip, plain = whole[1:9].reshape((2, 4)), whole[9:15].reshape((2, 3)), whole[16:22].reshape((2, 3))
    run(bridge, "run", net, x, skip, out=(skip, plain))
    assert_right([skip, plain])
    assert whole.numpy()[[0, 15, 22]].tolist() == [-1, -1, -1]

    x, skip, y, _ = buffers(bridge)  # the first launch writes this output, and the second reads this input
    run(bridge, "run", net, x, skip, out=(y, skip))
    assert_right([y, skip])


@WITH_KERNELS
def test_wrong_arguments_leave_the_recording_usable(bridge, net, path):
    x, skip, y, plain = buffers(bridge)
    closed = bridge.array(X)
    closed.close()
    with gpu.Bridge(bridge.device, route=bridge.route) as other, bridge.record() as work:
        for arguments, out, words in [
            ((net, x), (y, plain), r"has 2 inputs \(\(2, 4\) float32, \(2, 3\) float32\), not 1"),
            ((net, x, skip), y, "has 2 outputs .* not 1"),
            ((net, x.reshape(8), skip), (y, plain), r"input 1 .* is \(8,\) float32: pass its reshape\(\(2, 4\)\)"),
            ((net, x, skip), (y, plain.view("i4")), r"output 2 of Network 'handmade' is \(2, 3\) float32"),
            ((net, X, skip), (y, plain), r"input 1 .* got a numpy.ndarray.*bridge.array"),
            ((net, x, skip), (y, y), "outputs 1 and 2 .* overlap"),
            ((net, other.array(X), skip), (y, plain), "not made by this bridge"),
            ((other.network(path), x, skip), (y, plain), "belongs to another bridge"),
            ((print, x), y, "a network from gpu.torch.compile"),
        ]:
            with pytest.raises(gpu.ArgumentError, match=words):
                work.run(*arguments, out=out)
        with pytest.raises(gpu.ClosedError):
            work.run(net, closed, skip, out=(y, plain))
        with pytest.raises(gpu.UnavailableError, match="no 'cpu' route"):
            work.run(net, x, skip, out=(y, plain), route="cpu")
        work.run(net, x, skip, out=(y, plain))
    work.submit()
    assert_right([y, plain])


@WITH_KERNELS
def test_a_recording_outlives_its_network(bridge, net, path):
    x, skip, *outputs = buffers(bridge)
    work = recorded(bridge, "run", net, x, skip, out=outputs)
    net.close()
    bridge.trim()
    bridge.array(np.full(64, np.nan, "f4"))  # would take the place of the weights
    work.submit()
    assert_right(outputs)
    for use in (lambda: net.update({}), lambda: net.save(path), lambda: run(bridge, "run", net, x, skip, out=outputs)):
        with pytest.raises(gpu.ClosedError, match="Network 'handmade' is closed"):
            use()
    work.close()
    bridge.trim()
    assert not [each for each in gpu.live_objects() if "handmade" in str(each)]


@WITH_KERNELS
def test_another_architecture_is_refused_before_a_driver_sees_it(bridge, tmp_path):
    other = 120 if target() != 120 else 100
    _file.save(tmp_path / "other.vkn", [handmade.code(other)], handmade.values())
    with pytest.raises(gpu.UnsupportedError, match=f"kernels for sm_{other}, and .* is sm_{target()}: compile"):
        bridge.network(tmp_path / "other.vkn")
    assert not layer.Control().log("module")


@pytest.mark.routes("cpu", "nvx")
def test_a_file_for_older_gpus_runs_from_its_ptx(bridge, route, tmp_path):
    if route != "cpu" and not standin.active():
        pytest.skip("the PTX of the installed NVRTC may be too new for the driver")
    _file.save(tmp_path / "old.vkn", [handmade.code(each) for each in (120, 75, 80)], handmade.values())
    net, (x, skip, *outputs) = bridge.network(tmp_path / "old.vkn"), buffers(bridge)
    run(bridge, "run", net, x, skip, out=outputs)
    assert net._code.target == (75 if route == "cpu" else 80)
    if route == "cpu":
        assert_right(outputs)


@WITH_KERNELS
def test_inputs_and_outputs_by_name(bridge, net):
    x, skip, y, plain = buffers(bridge)
    assert (net.input_names, net.output_names) == (("x", "skip"), ("y", "plain"))
    run(bridge, "run", net, {"skip": skip, "x": x}, out={"plain": plain, "y": y})
    assert_right([y, plain])
    with pytest.raises(gpu.ArgumentError, match=r"outputs of .* are \['y', 'plain'\], not \['y', 'other'\]"):
        run(bridge, "run", net, x, skip, out={"y": y, "other": plain})


@pytest.fixture
def lookup(bridge, route, tmp_path):
    _file.save(tmp_path / "lookup.vkn", [handmade.lookup(80 if route == "cpu" else target())], {"table": TABLE})
    return bridge.network(tmp_path / "lookup.vkn")


@ANYWHERE
def test_recordings_of_several_sizes_share_a_network(bridge, lookup):
    assert (lookup.inputs, lookup.outputs) == ((((4,), "i4"),), (((4,), "f4"),))
    indices = [np.arange(count, dtype="i4") % 3 for count in (2, 4096, 70)]
    outputs = [bridge.empty(*lookup.outputs_for(each)[0]) for each in indices]
    works = [recorded(bridge, "run", lookup, bridge.array(x), out=y) for x, y in zip(indices, outputs, strict=True)]
    for work in works:
        work.submit()
    for index, y in zip(indices, outputs, strict=True):
        assert_array_equal(y.numpy(), 2 * TABLE[index])


@ANYWHERE
def test_a_size_outside_the_range_is_refused_when_it_is_recorded(bridge, lookup):
    for shape, length, words in [
        (4098, 4098, r"shape \(4098,\): count must be from 2 to 4096, not 4098"),
        (7, 7, "it needs count % 2 == 0, which does not hold for count = 7"),
        ((2, 2), 4, r"input 1 .* is \(count,\) int32"),
        (6, 4, r"output 1 .* which here is \(6,\) float32.*outputs_for"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=words):
            run(bridge, "run", lookup, bridge.zeros(shape, "i4"), out=bridge.empty(length, "f4"))


@ANYWHERE
@pytest.mark.parametrize("closes", [False, True])
def test_a_wrong_index_is_an_error_at_the_next_wait(bridge, lookup, closes):
    y = bridge.empty(2, "f4")
    right, wrong = (recorded(bridge, "run", lookup, bridge.array([0, each], "i4"), out=y) for each in (1, 3))
    with pytest.raises(gpu.KernelError, match="Network 'lookup' was given an index that is out of range"):
        wrong.submit()
        last = right.submit()
        for each in (lookup, wrong) * closes:
            each.close()
        last.wait()
    right.submit().wait()
    assert_array_equal(y.numpy(), 2 * TABLE[:2])


@pytest.mark.needs("standin")
def test_what_the_queue_is_given(path):
    control = layer.Control()
    with leaks.checked(), control.advertise(nvx=True), gpu.Bridge(cuda=False) as bridge:
        net, (x, skip, y, plain) = bridge.network(path), buffers(bridge)
        work = recorded(bridge, "run", net, x, skip, out=(y, plain))
        first, second, third = (bytes.fromhex(each["parameters"]) for each in control.log("launch"))
        memories, _ = net._memories({}, [], lambda _: None)
        weights, scratch = (each.address() for each in memories)
        assert first == struct.pack("<QQi4xQ", plain.address(), x.address(), 4, weights)
        assert second == struct.pack("<QQQi", scratch + 128, skip.address(), weights + 128, 3)
        assert third == struct.pack("<QQQi", y.address(), plain.address(), scratch + 128, 6)
        steps = [line.split()[0] for line in work.explain().splitlines() if "launch" in line or "barrier" in line]
        assert steps == ["launch", "launch", "barrier:", "launch"]  # the first two share no bytes that are written


@pytest.mark.needs("standin")
def test_a_launch_that_would_lose_the_device_never_reaches_the_queue(tmp_path):
    code, control = handmade.code(), layer.Control()
    first, *rest = code.program.steps
    greedy = Program((first._replace(action=first.action._replace(geometry=(2, 1, 1, 3, 1, 1, 49152))), *rest))
    _file.save(path := tmp_path / "greedy.vkn", [replace(code, program=greedy)], handmade.values())
    with leaks.checked(), control.advertise(nvx=True):
        with gpu.Bridge(cuda=False) as bridge, pytest.raises(gpu.UnsupportedError, match="49,152 bytes of shared"):
            bridge.network(path)
        with gpu.Bridge() as bridge:
            x, skip, *outputs = buffers(bridge)
            work = recorded(bridge, "run", bridge.network(path), x, skip, out=outputs)
            work.submit()
            assert_right(outputs)
            assert "route stream" in work.explain() and "49,152 bytes of shared" in work.explain()
        assert not control.log("launch")


@pytest.mark.needs("standin")
def test_a_network_that_is_faster_on_the_stream_stays_in_the_queue_without_pytorch(tmp_path):
    code = replace(handmade.code(), obstacles=(Obstacle("product", "takes longer"),))
    _file.save(tmp_path / "slow.vkn", [code], handmade.values())
    with leaks.checked(), layer.Control().advertise(nvx=True), gpu.Bridge() as bridge:
        x, skip, *outputs = buffers(bridge)
        work = recorded(bridge, "run", bridge.network(tmp_path / "slow.vkn"), x, skip, out=outputs)
        assert "route nvx (handmade: product takes longer)" in work.explain()


@pytest.mark.needs("cuda")
@pytest.mark.routes("nv", "nvx", "stream")
def test_the_first_version_keeps_running(bridge):
    if target() != 90:
        pytest.skip("the file is for sm_90")
    net, weights = bridge.network(handmade.SAVED), _file.load(handmade.SAVED)[1]
    x, y = np.random.default_rng(0).normal(size=(6, 8)).astype("f2"), bridge.empty(*net.outputs[0])
    run(bridge, "run", net, bridge.array(x), out=y)
    hidden = np.maximum(x.astype("f4") @ weights["0.weight"].T + weights["0.bias"], 0)
    assert_allclose(y.numpy(), hidden @ weights["2.weight"].T + weights["2.bias"], atol=2e-3)


@pytest.mark.needs("cuda")
@pytest.mark.routes("nvx")
def test_a_new_process_needs_neither_pytorch_nor_a_cuda_context(route, path):
    script = f"""
        import sys
        sys.modules["torch"] = sys.modules["triton"] = None
        from tests.networks.test_saved import assert_right, buffers
        with gpu.Bridge(cuda=False) as bridge:
            x, skip, *outputs = buffers(bridge)
            run(bridge, "run", bridge.network({str(path)!r}), x, skip, out=outputs)
            assert_right(outputs)
            assert not gpu.cuda.primary_context_is_active()
    """
    child(script, route)


@pytest.mark.needs("driver")
def test_a_bridge_without_cuda_refuses_what_needs_it():
    with leaks.checked(), layer.Control().advertise(nvx=True), gpu.Bridge(cuda=False) as bridge:
        assert (bridge.context, bridge.routes) == (None, ("nvx",))
        assert not [each for each in gpu.live_objects() if "CUDA side" in str(each)]
        x, image = bridge.array([1, 2], "i4", memory="host"), bridge.image(width=2, height=1, format="r32i")
        image.write(x.reshape((1, 2, 1)))
        assert image.numpy().ravel().tolist() == [1, 2]
        for use in (bridge.on_cuda(x).__enter__, x.__dlpack__, lambda: run(bridge, "call", print, x)):
            with pytest.raises(gpu.UnsupportedError, match="cuda=False"):
                use()
        assert not hasattr(x, "__cuda_array_interface__")
        assert x.numpy().tolist() == [1, 2]
    with pytest.raises(gpu.ArgumentError, match="cuda=False"):
        gpu.Bridge(cuda=False, route="stream")
    with layer.Control().advertise(nvx=False), pytest.raises(gpu.UnavailableError, match="VK_NVX_binary_import"):
        gpu.Bridge(cuda=False)
