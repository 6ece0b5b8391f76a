import gc

import numpy as np
import pytest

import gpu
from gpu.vk.driver._api import chain, new, text, vk
from tests.interop.helpers import ADD, child
from tests.support import layer, leaks


def test_selection():
    found = gpu.vk.devices()
    with leaks.checked():
        for selector in (0, found[0].uuid, str(found[0].uuid), found[0].name[:6].upper()):
            with gpu.vk.Device(selector) as device:
                assert device.info == found[0]
        with pytest.raises(gpu.ArgumentError, match=f"the {len(found)} here"):
            gpu.vk.Device(-1)
        with pytest.raises(gpu.UnavailableError, match="it sees: 0: "):
            gpu.vk.Device("no such card")


def test_capabilities(device):
    assert {"timelineSemaphore", "bufferDeviceAddress"} <= device.features
    assert "robustBufferAccess" not in device.features
    assert device.extensions <= device.info.extensions
    assert len(device.limits["maxComputeWorkGroupCount"]) == 3
    assert set(gpu.vk.requirements(device.physical_handle).extensions) <= device.extensions
    assert all((device.handle, device.instance_handle, device.queue.handle))


@pytest.mark.parametrize("memory", ["device", "host"])
def test_a_shader_with_vulkan_alone(device, memory):
    x, y = device.buffer(64, "i4", memory=memory, label="x"), device.buffer(64, "i4")
    x.write(np.arange(64, dtype="i4"))
    with device.record() as commands:
        commands.dispatch(device.shader(source=ADD), 1, x, push=(2,), label="add")
        commands.barrier()
        commands.copy(src=x, dst=y)
        commands.barrier()
        commands.fill(y.view("u1")[1:2], 1)
    commands.submit()
    commands.submit()
    assert x.numpy().tolist() == list(range(4, 68))
    assert y.numpy().tolist() == [260, *range(5, 68)]


def test_validation_messages_become_errors(device):
    x = device.buffer(64, "i4", label="contested")
    with pytest.raises(gpu.ValidationError, match=r"SYNC-HAZARD.*contested"), device.record() as commands:
        commands.fill(x, 1)
        commands.fill(x, 2)
    assert commands.closed
    with pytest.raises(gpu.ValidationError, match="VUID"), device._core.child("bad sampler") as record:
        device._core.create(record, "Sampler", new("VkSamplerCreateInfo", minLod=2.0))


def test_semaphores_order_queues(device):
    timeline, binary = device.timeline_semaphore(5), device.binary_semaphore()
    x, y = device.buffer(4, "i4"), device.buffer(4, "i4")
    with device.graphics_queue.record() as first:
        first.fill(x, 7)
    with device.transfer_queue.record() as second:
        second.copy(src=x, dst=y)
    first.submit(signals=[binary])
    second.submit(waits=[binary, (timeline, 5)], signals=[(timeline, 9)])
    timeline.wait(9, timeout=10)
    timeline.signal(10)
    assert (timeline.value, y.numpy().tolist()) == (10, [7] * 4)


def test_semaphore_misuse_is_refused_before_it_can_hang(device):
    timeline, binary, queue = device.timeline_semaphore(5), device.binary_semaphore(), device.queue
    for words, misuse in {
        "nobody has submitted": lambda: queue.submit(waits=[(timeline, 6)]),
        "cannot be signalled to 5": lambda: queue.submit(signals=[(timeline, 5)]),
        "more than": lambda: timeline.signal(1 << 40),
        "must be an integer": lambda: queue.submit(waits=[timeline]),
        "no submitted signal": lambda: queue.submit(waits=[binary]),
        "takes no value": lambda: queue.submit(signals=[(binary, 1)]),
        "named twice": lambda: queue.submit(signals=[binary, binary]),
        "expected a binary": lambda: queue.submit(waits=[3]),
        "exportable=True": timeline.export_handle,
    }.items():
        with pytest.raises(gpu.ArgumentError, match=words):
            misuse()
    queue.submit(signals=[binary]).wait()
    with pytest.raises(gpu.ArgumentError, match="signalled already"):
        queue.submit(signals=[binary])
    with pytest.raises(gpu.WaitTimeoutError, match="reach 6; it is at 5"):
        timeline.wait(6, timeout=0.01)


def test_many_semaphores_in_one_submission(device):
    semaphores = [device.timeline_semaphore() for _ in range(9)]
    device.queue.submit(signals=[(each, 1) for each in semaphores])
    device.queue.submit(waits=[(each, 1) for each in semaphores]).wait(10)
    device.queue.submit().wait(10)
    assert [each.value for each in semaphores] == [1] * 9


def test_a_closed_device_refuses_children_and_goes_after_the_last():
    control = layer.Control()
    with leaks.checked():
        before = control.live()
        with gpu.vk.Device(validate=True, label="old") as device:
            x = device.buffer(4, "i4", memory="host")
            with device.record() as commands:
                commands.fill(x, 3)
        for make in (lambda: device.buffer(1, "u1"), device.record, device.timeline_semaphore):
            with pytest.raises(gpu.ClosedError, match="Device 'old'"):
                make()
        commands.submit().wait()
        assert x.numpy().tolist() == [3] * 4
        x.close()
        assert control.live() != before
        commands.close()
        assert control.live() == before


def test_shaders_that_the_device_cannot_run(device, monkeypatch):
    with pytest.raises(gpu.ArgumentError, match="local size"):
        device.shader(source="#version 460\nlayout(local_size_x = 1024, local_size_y = 4) in; void main() {}")
    with pytest.raises(gpu.ArgumentError, match="shared memory"):
        device.shader(source="#version 460\nshared float s[1 << 20]; void main() { s[0] = 1; }")
    monkeypatch.setattr(device._core, "features", device.features - {"shaderFloat64"})
    with pytest.raises(gpu.UnsupportedError, match="shaderFloat64"):
        device.shader(source="#version 460\nlayout(binding = 0) buffer B { double d; }; void main() { d *= 2; }")


def test_importing_starts_nothing_and_a_missing_driver_is_named():
    script = """
        import os, sys
        gpu.Bridge, gpu.vk.Device, gpu.cuda.Context
        assert not {"vulkan", "cuda.bindings.driver"} & set(sys.modules)
        os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = "/nonexistent.json"
        assert gpu.vk.devices() == []
        try:
            gpu.vk.Device()
        except gpu.UnavailableError as error:
            print(error)
    """
    assert "vkcuda doctor" in child(script, "cpu").stdout


def test_a_device_without_graphics_computes_and_says_what_it_lacks(route):
    route = "nvx" if route == "nv" else route
    with gpu.vk.Device(graphics=False) as device, gpu.Bridge(device, route=route) as bridge:
        a, b = (bridge.image(width=1, height=1) for _ in range(2))
        with bridge.record() as work:
            work.fill(a, 1)
            with pytest.raises(gpu.UnavailableError, match="no queue that can draw"):
                work.blit(src=a, dst=b)
        work.submit()
        assert a.numpy().tolist() == [[[255] * 4]]


def test_a_collection_between_building_a_struct_and_using_it_changes_nothing():
    queues = [new("VkDeviceQueueCreateInfo", queueCount=1, pQueuePriorities=[index / 4]) for index in range(3)]
    extra = chain(new("VkPhysicalDeviceFeatures2"), new("VkPhysicalDeviceVulkan12Features", timelineSemaphore=1))
    info = new("VkDeviceCreateInfo", pNext=extra, pQueueCreateInfos=queues, ppEnabledExtensionNames=["a" * 7, "b" * 7])
    del queues, extra
    gc.collect()
    litter = [vk.ffi.new("char[]", b"\xff" * size) for size in range(1, 300) for _ in range(8)]
    assert [info.pQueueCreateInfos[index].pQueuePriorities[0] for index in range(3)] == [0, 0.25, 0.5]
    assert [text(info.ppEnabledExtensionNames[index]) for index in range(2)] == ["a" * 7, "b" * 7]
    second = vk.ffi.cast("VkBaseInStructure *", info.pNext).pNext
    assert vk.ffi.cast("VkPhysicalDeviceVulkan12Features *", second).timelineSemaphore == 1
    del litter
