from pathlib import Path

import numpy as np
import pytest

import gpu
from gpu.testing import CheckedBridge, CheckError
from tests.support import layer

KERNELS = Path(__file__).with_name("kernels.cu")


@pytest.mark.parametrize("size", [0, 1, 13, 256])
def test_the_bands_touch_both_ends(checked, launch, size):
    x = checked.zeros(size, "u1", label="x")
    assert x.address() % 256 == 0 and x.nbytes == size
    if size:
        launch("poke", 1, 1, x, 0)
        launch("poke", 1, 1, x, size - 1)
    checked.check()
    launch("poke", 1, 1, x, size)
    with pytest.raises(CheckError, match=rf"'x' \(made at .*test_guards.py:\d+\).* past its end.* offset {size}$"):
        checked.check()
    launch("poke", 1, 1, x, -1)
    with pytest.raises(CheckError, match=r"before its start: element -1, from byte offset -1$"):
        checked.check()
    checked.check()


def test_a_copy_of_one_band_into_another_shows(checked, launch):
    source, target = checked.zeros(30, "f4"), checked.zeros(30, "f4", label="target")
    launch("copy_unchecked", 1, 32, source, target)
    with pytest.raises(CheckError, match=r"'target'.* elements 30 to 31, from byte offset 120$"):
        checked.check()


def test_an_update_in_place_shows(checked, launch):
    launch("increment_unchecked", 1, 32, checked.zeros(31, "f4"))
    with pytest.raises(CheckError, match="element 31,"):
        checked.check()


def test_a_shader_that_writes_through_an_address_is_caught(checked):
    shader = checked.shader(
        source="""#version 450
        #extension GL_EXT_buffer_reference : require
        layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
        layout(push_constant) uniform Push { Floats x; };
        layout(local_size_x = 8) in;
        void main() { x.at[gl_LocalInvocationID.x] = 1.0; }"""
    )
    x = checked.empty(7, "f4")
    with checked.record() as work:
        work.dispatch(shader, 1, push=(x,))
    work.submit()
    with pytest.raises(CheckError, match="element 7,"):
        checked.check()


def test_a_recording_can_overrun_a_buffer_that_is_closed(checked):
    with checked.zeros(3, "u1", label="gone") as x, checked.record() as work:
        work.launch(checked.module(KERNELS).function("poke"), 1, 1, x, 3)
        part = x[1:]
    with pytest.raises(gpu.ClosedError):
        part.numpy()
    checked.check()
    work.submit().wait()
    work.close()
    checked.trim()
    assert not [each for each in gpu.live_objects() if each.label == "gone"]
    with pytest.raises(CheckError, match="'gone'"):
        checked.check()


def test_an_overrun_leaves_no_work_that_would_keep_a_closed_buffer_past_a_trim(checked, launch):
    def submits_to_free(index):
        with checked.zeros(3, "u1") as x:
            launch("poke", 1, 1, x, index)
        checked.synchronize()
        before = len(layer.Control().log("submit"))
        checked.trim()
        return len(layer.Control().log("submit")) - before

    assert submits_to_free(index=3) == submits_to_free(index=2)
    with pytest.raises(CheckError, match="element 3,"):
        checked.check()


def test_closed_buffers_do_not_pile_up(checked):
    for _ in range(12):
        with checked.empty(2 << 20, "f4", poison=False) as x:
            x.wait()
    assert sum(each.kind == "Buffer" for each in gpu.live_objects()) <= 5


def test_closing_the_bridge_checks_and_still_closes(device, route):
    with pytest.raises(CheckError, match="past its end"), CheckedBridge(device, route=route) as bridge:
        with bridge.record() as work:
            work.launch(bridge.module(KERNELS).function("poke"), 1, 1, bridge.zeros(3, "u1"), 3)
        work.submit()
    assert bridge.closed


@pytest.mark.parametrize("memory", ["vulkan", "cuda", "host"])
def test_every_kind_of_memory_is_checked(checked, launch, memory):
    x = checked.array(np.arange(5, dtype="u1"), memory=memory)
    launch("poke", 1, 1, x[2:], 0)
    launch("poke", 1, 1, x[2:], 3)
    assert (x.mapped() if memory == "host" else x.numpy()).tolist() == [0, 1, 7, 3, 4]
    with pytest.raises(CheckError, match="element 5,"):
        checked.check()


def test_an_export_shows_the_buffer_without_its_bands(checked):
    x = checked.array(np.arange(9, dtype="i2"), exportable=True)
    x.wait()
    with checked.export(x) as exported, checked.import_buffer(exported) as other:
        assert other.numpy().tolist() == list(range(9))


@pytest.mark.needs("torch")
def test_tensors_see_the_buffer_itself(checked, route):
    import torch

    if route != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    x = checked.empty((3, 5), "f4")
    with checked.on_cuda(x):
        torch.from_dlpack(x).fill_(2)
        torch.from_dlpack(x[1]).add_(1)
    assert x.numpy().tolist() == [[2] * 5, [3] * 5, [2] * 5]
    checked.check()


@pytest.mark.routes("nv", "nvx", "stream")
def test_a_stray_write_inside_on_cuda_is_caught(checked):
    x = checked.zeros(3, "u1")
    with checked.context.load_module(KERNELS) as module, module.function("poke") as poke, checked.on_cuda(x, stream=0):
        poke.launch(1, 1, x.address("stream"), 3, stream=0)
    with pytest.raises(CheckError, match="element 3,"):
        checked.check()


def test_bad_arguments_are_refused_as_on_any_bridge(checked):
    with pytest.raises(gpu.ArgumentError, match="negative"):
        checked.empty(-1, "f4")
    with pytest.raises(gpu.ArgumentError, match="memory must be"):
        checked.zeros(1, "f4", memory="disk")


def test_guards_can_be_left_out(device, route):
    with CheckedBridge(device, route=route, guards=False) as bridge:
        x = bridge.empty(3, "f4", label="bare")
        assert [each.nbytes for each in gpu.live_objects() if each.label == "bare"] == [12]
        with pytest.raises(CheckError, match="never written"):
            x.numpy()
