import os

import pytest

import gpu
from gpu import HandleKind
from gpu.cuda._context import parent_of
from gpu.cuda._memory import DEVICE, pointer_kind
from gpu.cuda._shareable import ShareableMemory
from tests.support import leaks

from .helpers import briefly_held, capturing, kinds

on_standin = pytest.mark.needs("standin")

RGBA8 = {"width": 16, "height": 8, "depth": 0, "format": 1, "channels": 4, "flags": 2, "levels": 3}


@pytest.fixture
def memory_fd(control):
    descriptor = control.memory_descriptor(4096)
    yield descriptor
    os.close(descriptor)


@pytest.fixture
def timeline_fd(control):
    descriptor = control.semaphore_descriptor()
    yield descriptor
    os.close(descriptor)


@pytest.mark.needs("driver")
def test_shareable_memory_is_rounded_up_mapped_and_exported(context):
    data, out = context.array([1, 2], "i4"), context.zeros(2, "i4")
    with ShareableMemory(parent_of(context), 5, "shared") as shared, context.bound():
        assert shared.nbytes >= 4096 and shared.nbytes % 4096 == 0
        assert pointer_kind(shared.pointer) == DEVICE
        context._native.copy(shared.pointer, data.pointer, 8, 0)
        context._native.copy(out.pointer, shared.pointer, 8, 0)
        assert out.numpy(stream=0).tolist() == [1, 2]
        first, second = shared.export(), shared.export()
        assert first != second and not os.get_inheritable(first)
        os.close(first)
        os.close(second)


@on_standin
def test_imported_memory_is_mapped_once_and_outlives_its_import(context, control, memory_fd):
    with context.import_memory(memory_fd, 4096) as external:
        whole, part = external.map(1024, "i4"), external.map((1, 2), "i4", offset=8)
    context.trim()
    part.write([5, 6])
    assert whole[:5].numpy().tolist() == [0, 0, 5, 6, 0]
    assert [(entry["offset"], entry["size"]) for entry in control.log("map buffer")] == [(0, 4096)]
    assert context.import_memory(memory_fd, 4096).map(3, "i4").numpy()[2] == 5


@on_standin
def test_bad_imports_are_refused(context, memory_fd):
    external = context.import_memory(memory_fd, 4096)
    for mistake, message in [
        (lambda: external.map(1025, "i4"), "do not fit"),
        (lambda: external.map(1, "i4", offset=2), "not aligned"),
        (lambda: external.map(1, "i4", offset=-4), "offset"),
        (lambda: context.import_memory(memory_fd, 0), "size"),
        (lambda: context.import_memory(-1, 4096), "cannot be imported"),
        (lambda: context.import_memory("3", 4096), "integer"),
        (lambda: context.import_semaphore(memory_fd, kind="pipe"), "kind is one of"),
    ]:
        with pytest.raises(gpu.ArgumentError, match=message):
            mistake()
    with pytest.raises(gpu.UnavailableError, match="do not exist"):
        context.import_memory(0x44, 4096, kind=HandleKind.WIN32)


@on_standin
def test_a_thousand_failed_imports_close_each_descriptor_once(context, control, memory_fd, timeline_fd, tmp_path):
    imports = [
        ("cuImportExternalMemory", lambda: context.import_memory(memory_fd, 4096)),
        ("cuImportExternalSemaphore", lambda: context.import_semaphore(timeline_fd)),
        ("cuExternalMemoryGetMappedBuffer", lambda: context.import_memory(memory_fd, 4096).map(1, "u1")),
    ]
    leaks.settle()
    before = leaks.descriptors()
    for turn in range(1000):
        name, attempt = imports[turn % 3]
        with control.fail(name, 999), pytest.raises(gpu.CudaError, match=name):
            attempt()
        with open(tmp_path / "sentinel", "wb", buffering=0) as sentinel:  # takes the number that was just freed
            attempt().close()
            context.trim()
            sentinel.write(b"still open")
    assert leaks.descriptors() == before


@on_standin
def test_a_timeline_orders_a_stream_both_ways(context, stream, control, timeline_fd):
    semaphore = context.import_semaphore(timeline_fd)
    control.allow_early_waits()
    semaphore.wait(1 << 40, stream=stream)
    semaphore.signal((1 << 40) + 1, stream=stream)
    assert not stream.done
    control.signal(timeline_fd, 1 << 40)
    stream.synchronize()
    assert control.semaphore_value(timeline_fd) == (1 << 40) + 1
    with pytest.raises(gpu.ArgumentError, match="give a value"):
        semaphore.signal()
    with capturing(context, stream), pytest.raises(gpu.ArgumentError, match="captured"):
        semaphore.signal(1 << 41, stream=stream)


@on_standin
def test_a_binary_semaphore_is_destroyed_only_after_its_signal(context, stream, control):
    descriptor = control.semaphore_descriptor(timeline=False)
    with briefly_held(context, stream):
        with context.import_semaphore(descriptor, timeline=False) as semaphore:
            with pytest.raises(gpu.ArgumentError, match="give no value"):
                semaphore.signal(1)
            semaphore.signal(stream=stream)
        context.trim()
    assert control.semaphore_value(descriptor) == 1
    os.close(descriptor)


@on_standin
def test_an_image_caches_its_surfaces_and_textures(context, control, memory_fd):
    with context.import_memory(memory_fd, 4096, dedicated=True) as external:
        image = external._map_image(**RGBA8, offset=256)
    (mapped,) = control.log("map image")
    assert {key: mapped[key] for key in (*RGBA8, "offset")} == {**RGBA8, "offset": 256}
    assert image.surface(2) == image.surface(2) != image.surface(0)
    smooth = {"linear": True, "address": "mirror", "normalized_read": True, "srgb": True, "levels": (0, 3)}
    exact = {"linear": False, "address": "clamp", "normalized_read": False, "srgb": False, "levels": (1, 1)}
    assert image.texture(**smooth) == image.texture(**smooth) != image.texture(**exact)
    seen = [(entry["filter"], entry["address"], entry["flags"], entry["max_level"]) for entry in control.log("texture")]
    assert seen == [(1, 2, 0x12, 2), (0, 1, 0x3, 1)]
    image.close()
    context.trim()
    assert kinds() == ["CUDA context"]


@on_standin
@pytest.mark.parametrize(
    ("kind", "code", "flags"), [(None, 2, 0), ("win32-kmt", 3, 0), (HandleKind.D3D11, 6, 1), ("d3d11-kmt", 7, 1)]
)
def test_what_is_passed_for_windows_memory(context, control, windows, kind, code, flags):
    context.import_memory(0x1234, 4096, kind=kind).close()
    (entry,) = control.log("import memory")
    assert (entry["type"], entry["flags"], entry["handle"], entry["size"]) == (code, flags, 0x1234, 4096)


@on_standin
@pytest.mark.parametrize(
    ("kind", "timeline", "code"), [(None, True, 10), ("win32", False, 2), ("win32-kmt", False, 3), ("d3d11", True, 5)]
)
def test_what_is_passed_for_windows_semaphores(context, control, windows, kind, timeline, code):
    context.import_semaphore(0x1234, kind=kind, timeline=timeline).close()
    assert [(entry["type"], entry["handle"]) for entry in control.log("import semaphore")] == [(code, 0x1234)]


@on_standin
def test_windows_mistakes_are_refused(context, windows):
    with pytest.raises(gpu.ArgumentError, match="null"):
        context.import_memory(0, 4096)
    with pytest.raises(gpu.ArgumentError, match="cannot import a timeline"):
        context.import_semaphore(0x1234, kind="win32-kmt")


@on_standin
def test_shareable_memory_on_windows_has_security_attributes(context, control, windows):
    ShareableMemory(parent_of(context), 1, None).close()
    assert [(e["handle_types"], e["win32_attributes"]) for e in control.log("physical memory")] == [(2, True)]


@on_standin
def test_for_d3d11_opens_the_devices_own_gpu(control, windows):
    with gpu.cuda.Context.for_d3d11(0xD3D0, scheduling="spin") as context:
        assert context.device == gpu.cuda.devices()[-1]
    assert [(entry["pointer"], entry["list"]) for entry in control.log("d3d11 device")] == [(0xD3D0, 1)]
    assert [entry["flags"] for entry in control.log("context")] == [9]
    with control.fail("cuD3D11GetDevices", 100), pytest.raises(gpu.UnavailableError, match="NVIDIA adapter"):
        gpu.cuda.Context.for_d3d11(0xD3D0)
