import json
import multiprocessing
import os
import socket
import struct

import numpy as np
import pytest

import gpu
from gpu.cuda._context import parent_of
from gpu.cuda._shareable import ShareableMemory
from tests.support import layer, leaks

from .helpers import KERNELS, run
from .test_buffers import RECORD

WITH_SEMAPHORES = ("nvx", "stream")
SPAWN = multiprocessing.get_context("spawn")


def add_ten(route, buffer, ready, done):
    """The other process. With semaphores it takes turns; without, it works at once."""
    with gpu.Bridge(route=route) as bridge, buffer:
        x, add = bridge.import_buffer(buffer), bridge.module(KERNELS).function("add")
        turns = [bridge.import_semaphore(each) for each in (ready, done) if each]
        for turn in (1, 2, 3):
            if turns:
                bridge.wait(turns[0], x, value=turn, timeout=60)
            run(bridge, "launch", add, 1, 4, x, 10, 4)
            if turns:
                bridge.signal(turns[1], x, value=turn)


@pytest.mark.routes("cpu", *WITH_SEMAPHORES)
@pytest.mark.parametrize("memory", ["vulkan", "cuda"])
def test_two_processes_take_turns_on_a_buffer(bridge, route, add, memory):
    x = bridge.array([1, 2, 3, 4], "i4", memory=memory, exportable=True)
    ready, done = (bridge.semaphore(exportable=True) if bridge.context else None for _ in range(2))
    exports = [each and bridge.export(each) for each in (x, ready, done)]
    bridge.synchronize()
    process = SPAWN.Process(target=add_ten, args=(route, *exports))
    process.start()
    for turn in (1, 2, 3) if ready else ():
        bridge.signal(ready, x, value=turn)
        bridge.wait(done, x, value=turn, timeout=60)
        run(bridge, "launch", add, 1, 4, x, 100, 4)
    process.join(60)
    assert process.exitcode == 0
    assert (x.numpy() - (330 if ready else 30)).tolist() == [1, 2, 3, 4]


def die(route, semaphore):
    gpu.Bridge(route=route).import_semaphore(semaphore)
    os._exit(3)


@pytest.mark.routes("stream")
def test_a_dead_process_times_the_wait_out_and_closing_works(bridge, route):
    x, semaphore = bridge.zeros(4, "i4", exportable=True), bridge.semaphore(exportable=True)
    process = SPAWN.Process(target=die, args=(route, bridge.export(semaphore)))
    process.start()
    process.join(60)
    assert process.exitcode == 3
    with pytest.raises(gpu.WaitTimeoutError, match="reach 1; it is at 0"):
        bridge.wait(semaphore, x, value=1, timeout=0.05)
    assert x.numpy(timeout=10).tolist() == [0] * 4
    bridge.close(timeout=10)


def through_a_socket(exported):
    left, right = socket.socketpair()
    with left, right, exported:
        exported.send(left)
        return gpu.Exported.receive(right, timeout=10)


def test_records_and_images_cross_a_socket(bridge):
    data = np.array([((1, 2, 3), 4, 5.5)] * 3, RECORD)
    x, image = bridge.array(data, exportable=True), bridge.image(width=5, height=3, levels=2, exportable=True)
    image.level(1).write(np.full((1, 2, 4), 9, "u1"))
    bridge.synchronize()
    twin = bridge.import_buffer(through_a_socket(bridge.export(x)))
    picture = bridge.import_image(through_a_socket(bridge.export(image)))
    bridge.synchronize()
    x.close()
    assert (twin.numpy() == data).all()
    assert (picture.format, picture.shape, picture.level(1).numpy().sum()) == ("rgba8", (3, 5, 4), 72)


@pytest.mark.routes(*WITH_SEMAPHORES)
def test_a_program_without_this_library_exports_to_us(bridge, add):
    """Plain CUDA calls, and the bytes that docs/processes.md describes."""
    with ShareableMemory(parent_of(bridge.context), 1024, None) as memory:
        from gpu._libcuda import call

        with bridge.context.bound():
            call("cuMemcpyHtoD", memory.pointer + 256, np.int32([5, 6]), 8)
            call("cuCtxSynchronize")
        fields = {"version": 1, "kind": "buffer", "device_uuid": str(bridge.context.device.uuid), "size": memory.nbytes}
        text = json.dumps({**fields, "allocator": "cuda", "offset": 256, "shape": [2], "dtype": "int32"}).encode()
        left, right = socket.socketpair()
        with left, right:
            socket.send_fds(left, [struct.pack("<I", len(text)) + text], [handle := memory.export()])
            os.close(handle)
            x = bridge.import_buffer(gpu.Exported.receive(right))
    run(bridge, "launch", add, 1, 2, x, 1, 2)
    assert x.numpy().tolist() == [6, 7]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"device_uuid": "00000000-0000-0000-0000-000000000001"}, "device_uuid"),
        ({"driver_uuid": "nonsense"}, "driver_uuid"),
        ({"kind": "image"}, "not a 'buffer'"),
        ({"version": 2}, "version 2"),
        ({"shape": [1 << 30]}, "do not fit"),
        ({"size": 4}, "do not fit"),
        ({"offset": 2}, "do not fit"),
        ({"size": "big"}, "size"),
        ({"shape": [-1]}, "shape"),
        ({"shape": [0, 1 << 48, 1 << 48]}, "no array can have"),
        ({"dtype": "object"}, "cannot live"),
        ({"dtype": {"fields": 3}}, "dtype"),
        ({"dedicated": 1}, "true or false"),
        ({"memory_type": 31}, "memory type"),
    ],
)
def test_a_wrong_description_never_reaches_the_driver(bridge, change, words):
    with bridge.export(bridge.empty(4, "i4", exportable=True)) as good:
        bad = gpu.Exported({**good.description, **change}, good.handle)
    layer.Control().clear()
    with pytest.raises(gpu.ArgumentError, match=words):
        bridge.import_buffer(bad)
    assert "vkAllocateMemory" not in layer.Control().calls()


def test_a_size_that_the_memory_does_not_have_is_refused(bridge):
    with (
        bridge.export(bridge.empty(4, "i4", exportable=True)) as good,
        pytest.raises(gpu.Error, match="description's size"),
    ):
        bridge.import_buffer(gpu.Exported({**good.description, "size": 1 << 28, "shape": [1 << 26]}, good.handle))


def test_only_whole_exportable_things_are_exported(bridge):
    for resource, words in (
        (bridge.empty(4, "i4"), "exportable=True"),
        (bridge.image(width=1, height=1), "exportable=True"),
        (bridge.empty(4, "i4", exportable=True)[1:], "not a slice"),
        (np.zeros(1), "takes a buffer"),
    ):
        with pytest.raises(gpu.ArgumentError, match=words):
            bridge.export(resource)


@pytest.mark.parametrize(
    ("message", "descriptors", "error", "words"),
    [
        (b"\x02\0\0\0{}", 0, gpu.ArgumentError, "0 descriptors"),
        (b"\x02\0\0\0{}", 2, gpu.ArgumentError, "2 descriptors"),
        (b"\x02\0\0\0[]", 1, gpu.ArgumentError, "mapping"),
        (b"\x02\0\0\0{!", 1, gpu.ArgumentError, "not JSON"),
        (b"\xff\xff\xff\xff", 1, gpu.ArgumentError, "at most"),
        (b"\x09\0\0\0{}", 1, gpu.WaitTimeoutError, "2 of 9"),
    ],
)
def test_damaged_messages_leak_no_descriptor(message, descriptors, error, words):
    left, right = socket.socketpair()
    with left, right:
        before = leaks.descriptors()
        socket.send_fds(left, [message], [left.fileno()] * descriptors)
        with pytest.raises(error, match=words):
            gpu.Exported.receive(right, timeout=0.05)
        assert (leaks.descriptors() - before, right.gettimeout()) == (set(), None)


@pytest.mark.routes("cpu", "stream")
def test_a_thousand_failed_imports_keep_descriptors_flat(bridge, tmp_path):
    with (
        bridge.export(bridge.array([4], "i4", exportable=True)) as exported,
        open(tmp_path / "sentinel", "w") as sentinel,
    ):
        bridge.trim()
        leaks.settle()
        before = leaks.descriptors()
        with layer.Control().fail("vkAllocateMemory", -1000072003, times=None):
            for _ in range(1000):
                with pytest.raises(gpu.VulkanError, match="INVALID_EXTERNAL_HANDLE"):
                    bridge.import_buffer(exported)
        assert leaks.descriptors() == before
        assert os.write(sentinel.fileno(), b"still open")
        assert bridge.import_buffer(exported).numpy() == 4
