"""The stand-in driver behaves like the real one, and each of its checks fires."""

import ctypes
import mmap
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from cuda.bindings import driver

from gpu.code.cuda._module import load
from tests.support import standin

from .raw_cuda import (
    PTX,
    code,
    create_context,
    cu,
    enqueue,
    import_memory,
    import_semaphore,
    is_open,
    launch,
    map_buffer,
    one,
    read,
    struct,
)

pytestmark = pytest.mark.needs("standin")

SOURCE = """
__device__ int total = 5;
extern "C" __global__ void add(int *x, char step) { atomicAdd(&total, x[threadIdx.x] += step); }
extern "C" __global__ void tiled(int *x) {
    __shared__ int tile[64];
    tile[threadIdx.x] = *x;
    __syncthreads();
    *x = tile[x[1]];
}
"""
Pointer = driver.CUpointer_attribute
Shared = driver.CUfunction_attribute


def violation(words):
    return standin.Control().expect(words)


def run_child(script, environment):
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture(autouse=True)
def control():
    """Each test has a context of its own, which takes what the test made with it."""
    control = standin.Control()
    cu("cuInit", 0)
    control.clear()
    before = control.live()
    context = create_context()
    yield control
    left = control.violations()
    control.clear()
    cu("cuCtxDestroy", context)
    assert (left, control.live()) == ([], before)


@pytest.fixture
def stream():
    return cu("cuStreamCreate", 1)


@pytest.fixture
def semaphore(control):
    descriptor = control.semaphore_descriptor()
    yield import_semaphore(os.dup(descriptor))[1], descriptor
    os.close(descriptor)


def test_devices_follow_the_environment():
    script = """
from cuda.bindings import driver as d
print(int(d.cuDeviceGetCount()[0]), int(d.cuInit(0)[0]))
for i in range(d.cuDeviceGetCount()[1] or 0):
    print(d.cuDeviceGetUuid(i)[1].bytes.hex(), d.cuDeviceGetAttribute(d.CUdevice_attribute(75), i)[1])
"""
    first, second = standin.device_uuid(0), standin.device_uuid(1)
    assert first > second
    moved = standin.environment([90, 80]) | {"CUDA_VISIBLE_DEVICES": f"1,GPU-{first}"}
    assert run_child(script, moved) == ["3", "0", second.hex, "8", first.hex, "9"]
    assert run_child(script, standin.environment(0)) == ["3", "100"]


def test_entry_points_are_found_by_version():
    found = [int(cu("cuGetProcAddress", b"cuCtxCreate", version, 0)[0]) for version in (2000, 3020, 11000, 12050)]
    assert found[0] == 0 and found[1] == found[2] != found[3]


def test_a_forked_child_is_refused():
    script = """
import os
from cuda.bindings import driver as d
d.cuInit(0)
if not os.fork():
    os._exit(int(d.cuDeviceGetCount()[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_child(script, standin.environment()) == ["3"]


def test_each_thread_has_its_own_stack(control):
    results = []
    thread = threading.Thread(target=lambda: results.extend([control.stack_depth(), code("cuMemAlloc", 4)]))
    with violation("cuMemAlloc: no context is current"):
        thread.start()
        thread.join()
    assert results == [0, 201] and control.stack_depth() >= 1


def test_the_wrong_context_is_reported(stream):
    memory, event = cu("cuMemAlloc", 4), cu("cuEventCreate", 0)
    function = cu("cuModuleGetFunction", cu("cuModuleLoadData", PTX), b"poke")
    other = create_context(1)
    with violation("wrong context"):
        cu("cuMemFree", memory)
    with violation("wrong context"):
        assert launch(function, 1, one(0), one(0)) == 400
    with violation("different contexts"):
        assert code("cuEventRecord", event, 0) == 400
    cu("cuCtxDestroy", other)
    with violation("destroyed twice"):
        code("cuCtxDestroy", other)
    with violation("used after it was destroyed"):
        code("cuCtxPushCurrent", other)


def test_a_reset_keeps_the_handle_and_reuses_the_address(control):
    primary = cu("cuDevicePrimaryCtxRetain", 2)
    cu("cuCtxPushCurrent", primary)
    old_id, old = cu("cuCtxGetId", primary), cu("cuMemAlloc", 64)
    control.reset(2)
    assert cu("cuDevicePrimaryCtxGetState", 2)[1] == 0 and code("cuCtxGetId", primary) == 709
    with violation("destroyed or reset"):
        assert code("cuMemAlloc", 64) == 709
    assert int(cu("cuDevicePrimaryCtxRetain", 2)) == int(primary) and cu("cuCtxGetId", primary) != old_id
    assert int(cu("cuMemAlloc", 64)) == int(old)
    with violation("never destroyed"):
        code("cuCtxDestroy", primary)
    cu("cuCtxPopCurrent")
    cu("cuDevicePrimaryCtxRelease", 2)
    cu("cuDevicePrimaryCtxRelease", 2)
    with violation("released more than retained"):
        code("cuDevicePrimaryCtxRelease", 2)


def test_memory_has_a_kind_and_bounds(control):
    device, pinned, pages = int(cu("cuMemAlloc", 64)), cu("cuMemHostAlloc", 64, 2), mmap.mmap(-1, 4096)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    cu("cuMemHostRegister", address, 4096, 2)
    assert code("cuMemHostRegister", address + 8, 8, 2) == 712
    kinds = [cu("cuPointerGetAttribute", Pointer(2), pointer) for pointer in (device + 63, pinned, address)]
    assert kinds == [2, 1, 1] and code("cuPointerGetAttribute", Pointer(2), device + 64) == 1
    with violation("past the end"):
        code("cuMemsetD8", device, 0, 65)
    with violation("given as host memory"):
        code("cuMemcpyHtoD", pinned, device, 4)
    with violation("cannot free pinned memory"):
        code("cuMemFree", pinned)
    cu("cuMemFree", device)
    with violation("double free"):
        code("cuMemFree", device)
    with violation("is freed"):
        code("cuMemcpyAsync", pinned, device, 4, 0)
    pages.close()
    with violation("unmapped while it was registered"):
        cu("cuMemHostUnregister", address)


def test_streams_run_later_and_in_order(control, stream):
    memory, other, event = cu("cuMemAlloc", 4), cu("cuStreamCreateWithPriority", 1, -99), cu("cuEventCreate", 2)
    assert cu("cuStreamGetPriority", other) == -5 and cu("cuStreamGetId", other) != cu("cuStreamGetId", stream)
    cu("cuMemsetD32", memory, 1, 1)
    assert read(memory) == [1]
    with control.hold(stream):
        cu("cuMemsetD32Async", memory, 2, 1, stream)
        cu("cuEventRecord", event, stream)
        cu("cuStreamWaitEvent", other, event, 0)
        cu("cuMemsetD8Async", int(memory) + 1, 1, 1, other)
        assert read(memory) == [1] and code("cuEventQuery", event) == code("cuStreamQuery", other) == 600
    cu("cuStreamSynchronize", other)
    assert read(memory) == [258]
    cu("cuStreamDestroy", other)
    with violation("used after it was destroyed"):
        assert code("cuStreamQuery", other) == 400


def test_the_legacy_stream_waits_for_blocking_streams_only(control, stream):
    blocking, event = cu("cuStreamCreate", 0), cu("cuEventCreate", 0)
    with control.hold(stream):
        with control.hold(blocking):
            cu("cuEventRecord", event, 0)
            assert code("cuEventQuery", event) == 600
        cu("cuEventSynchronize", event)


def test_a_stream_waits_for_a_word_and_calls_the_host(stream):
    address, seen = cu("cuMemHostAlloc", 4, 2), []
    word = ctypes.c_uint32.from_address(address)
    word.value = 0
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: seen.append(word.value))
    cu("cuStreamWaitValue32", stream, address, 3, 0)
    cu("cuStreamWriteValue32", stream, address, 8, 0)
    cu("cuLaunchHostFunc", stream, driver.CUhostFn(ctypes.cast(callback, ctypes.c_void_p).value), 0)
    assert code("cuStreamQuery", stream) == 600
    word.value = 3
    cu("cuStreamSynchronize", stream)
    assert seen == [8]


@pytest.mark.parametrize("spoiler", ["cuMemFree", "cuModuleUnload", "cuCtxSynchronize", "cuStreamSynchronize"])
def test_stalling_calls_spoil_a_capture(stream, spoiler):
    subjects = {"cuMemFree": [cu("cuMemAlloc", 4)], "cuModuleUnload": [cu("cuModuleLoadData", PTX)]}
    cu("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode(0))
    assert cu("cuStreamIsCapturing", stream) == 1
    with violation("invalidates a stream capture"):
        assert code(spoiler, *(subjects | {"cuStreamSynchronize": [stream]}).get(spoiler, [])) == 900
    assert code("cuStreamEndCapture", stream) == 901


@pytest.mark.parametrize(
    ("old", "new", "result", "logged"),
    [
        (b"8.0", b"9.5", 222, b"current version is '9.0'"),
        (b"sm_80", b"sm_100", 218, b"sm_100"),
        (b"ret;", b"frobnicate;", 218, b"line 10"),
        (b"a comment", "a – comment".encode(), 218, b"non-ASCII"),
        (b"ret;\n}", b"ret;", 218, b"Parsing error"),
    ],
)
def test_bad_ptx_is_refused_with_a_log(old, new, result, logged):
    log, options = bytearray(400), [driver.CUjit_option(5), driver.CUjit_option(6)]
    assert code("cuModuleLoadDataEx", PTX.replace(old, new), 2, options, [log, len(log)]) == result
    assert logged in log


def test_ptx_is_reflected_and_its_launches_are_checked(control, stream):
    module, memory, host = cu("cuModuleLoadData", PTX), cu("cuMemAlloc", 4), np.zeros(4)
    function = cu("cuModuleGetFunction", module, b"poke")
    assert code("cuModuleGetFunction", module, b"peek") == 500
    assert read(cu("cuModuleGetGlobal", module, b"table")[0], 2) == [7, 9]
    assert launch(function, 129, one(3), one(memory)) == launch(function, 1, one(3), one(memory), shared=49000) == 1
    cu("cuFuncSetAttribute", function, Shared.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 49000)
    with violation("parameter 1 points to memory that is freed or is not CUDA's"):
        launch(function, 1, one(3), one(host.ctypes.data))
    assert launch(function, 128, one(3), one(memory), shared=49000) == 0
    (logged,) = control.log("launch")
    assert logged["geometry"] == [1, 1, 1, 128, 1, 1, 49000]
    assert bytes.fromhex(logged["parameters"]) == one(3).tobytes() + one(memory).tobytes()


@pytest.mark.parametrize("want", ["cubin", "ptx"])
def test_kernels_built_from_source_run_with_their_globals(want):
    binary = load(source=SOURCE).build(90, want=want)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VKCUDA_STANDIN_VERSION", "13090")
        module = cu("cuModuleLoadData", binary.data)
    add, tiled = (cu("cuModuleGetFunction", module, name) for name in (b"add", b"tiled"))
    assert cu("cuFuncGetParamInfo", add, 1) == [8, 1]
    assert cu("cuFuncGetAttribute", Shared.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, tiled) == 256
    memory, total = cu("cuMemAlloc", 8), cu("cuModuleGetGlobal", module, b"total")[0]
    cu("cuMemsetD32", memory, 1, 2)
    assert launch(add, 2, one(memory), one(2)) == 0
    assert read(memory, 2) + read(total) == [3, 3, 11]
    cu("cuMemsetD32", total, 5, 1)
    assert launch(add, 1, one(memory), one(1)) == 0
    assert read(total) == [9]


def test_a_cubin_for_another_architecture_is_refused():
    assert code("cuModuleLoadData", load(source=SOURCE).build(80).data) == 209


def test_an_import_takes_the_descriptor_only_if_it_succeeds(control):
    descriptor = control.memory_descriptor(4096)
    assert import_memory(descriptor, 8192)[0] == 1 and import_semaphore(descriptor)[0] == 999 and is_open(descriptor)
    copy = os.dup(descriptor)
    first, second = import_memory(descriptor)[1], import_memory(copy)[1]
    assert not is_open(descriptor) and not is_open(copy)
    cu("cuMemsetD32", int(map_buffer(first)) + 256, 42, 1)
    assert read(map_buffer(second, 4, offset=256)) == [42]
    with violation("destroyed before its mapped buffer"):
        cu("cuDestroyExternalMemory", first)


def test_images_are_checked_and_logged(control):
    memory = import_memory(control.memory_descriptor(4096))[1]

    def map_image(width=16, channels=4, levels=2):
        shape = {"Width": width, "Height": 16, "Format": driver.CUarray_format(1), "NumChannels": channels, "Flags": 2}
        fields = {f"arrayDesc__{name}": value for name, value in shape.items()}
        description = struct("CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC", numLevels=levels, **fields)
        return driver.cuExternalMemoryGetMappedMipmappedArray(memory, description)

    assert map_image(channels=3)[0] == map_image(width=65)[0] == map_image(levels=6)[0] == 1
    array = map_image()[1]
    cu("cuSurfObjectCreate", struct("CUDA_RESOURCE_DESC", res__array__hArray=cu("cuMipmappedArrayGetLevel", array, 1)))
    assert control.log("surface")[0]["level"] == 1 and control.log("map image")[0]["width"] == 16
    with violation("destroyed before its surface"):
        cu("cuMipmappedArrayDestroy", array)


def test_windows_imports_are_recorded(control):
    kind = driver.CUexternalMemoryHandleType(6)
    description = struct("CUDA_EXTERNAL_MEMORY_HANDLE_DESC", type=kind, handle__win32__handle=0x44, size=64)
    with violation("dedicated"):
        code("cuImportExternalMemory", description)
    description.flags = 1
    cu("cuImportExternalMemory", description)
    assert control.log("import memory")[-1].items() >= {"type": 6, "handle": 0x44, "flags": 1}.items()


def test_created_memory_needs_access_and_is_taken_apart_in_order():
    size, place = 2 << 20, {"location__type": driver.CUmemLocationType(1)}
    properties = struct("CUmemAllocationProp", type=driver.CUmemAllocationType(1), **place)
    assert code("cuMemCreate", 4096, properties, 0) == 1
    handle, address = cu("cuMemCreate", size, properties, 0), cu("cuMemAddressReserve", size, 0, 0, 0)
    assert code("cuMemExportToShareableHandle", handle, driver.CUmemAllocationHandleType(1), 0) == 1
    cu("cuMemMap", address, size, 0, handle, 0)
    cu("cuMemRelease", handle)
    with violation("not accessible"):
        code("cuMemsetD32", address, 6, 1)
    cu("cuMemSetAccess", address, size, [struct("CUmemAccessDesc", flags=driver.CUmemAccess_flags(3), **place)], 1)
    cu("cuMemsetD32", address, 6, 1)
    assert read(address) == [6]
    with violation("still mapped"):
        code("cuMemAddressFree", address, size)
    cu("cuMemUnmap", address, size)
    cu("cuMemAddressFree", address, size)


def test_semaphores_order_a_stream(control, stream, semaphore):
    handle, descriptor = semaphore
    with violation("before its signal was submitted"):
        enqueue("Wait", handle, 1, stream)
    enqueue("Signal", handle, 2, stream)
    assert control.semaphore_value(descriptor) == 0
    with violation("while work that uses it is pending"):
        cu("cuDestroyExternalSemaphore", handle)
    control.signal(descriptor, 1)
    cu("cuStreamSynchronize", stream)
    assert control.semaphore_value(descriptor) == 2


def test_misused_semaphores_are_reported(control, stream, semaphore):
    handle, descriptor = semaphore
    with violation("confuses a binary semaphore with a timeline"):
        import_semaphore(descriptor, kind=1)
    with violation("does not exceed"):
        enqueue("Signal", handle, 0, stream)
        cu("cuStreamSynchronize", stream)
    binary = import_semaphore(control.semaphore_descriptor(timeline=False), kind=1)[1]
    enqueue("Signal", binary, 0, stream)
    with violation("signalled twice"):
        enqueue("Signal", binary, 0, stream)
    cu("cuStreamBeginCapture", stream, driver.CUstreamCaptureMode(0))
    with violation("stale value"):
        enqueue("Signal", handle, 1, stream)
    cu("cuGraphDestroy", cu("cuStreamEndCapture", stream))


def test_failures_are_injected_by_name_or_by_count(control):
    with control.fail("cuMemAlloc", 999, nth=2) as failure:
        assert [code("cuMemAlloc", 4) for _ in range(3)] == [0, 999, 0]
    assert failure.fired == "cuMemAlloc" and control.calls()["cuMemAlloc"] == 3
    with control.fail(nth=2, times=None) as failure:
        cu("cuMemFree", cu("cuMemAlloc", 4))
        assert not failure.fired and code("cuEventCreate", 0) == code("cuStreamCreate", 0) == 2
    with control.sticky(700):
        assert code("cuMemAlloc", 4) == code("cuCtxSynchronize") == 700 and code("cuCtxGetCurrent") == 0
    cu("cuCtxSynchronize")


def test_unloading_under_a_pending_launch_is_reported(control, stream):
    module = cu("cuModuleLoadData", PTX)
    unloading = threading.Thread(
        target=lambda context: (cu("cuCtxPushCurrent", context), cu("cuModuleUnload", module)),
        args=[cu("cuCtxGetCurrent")],
    )
    with violation("while work that uses it is pending"):
        with control.hold(stream):
            launch(cu("cuModuleGetFunction", module, b"poke"), 1, one(0), one(0), stream=stream)
            unloading.start()
            while unloading.is_alive() and not control.violations():
                unloading.join(0.001)
        unloading.join()


def test_malformed_calls_are_reported(control):
    function = cu("cuModuleGetFunction", cu("cuModuleLoadData", PTX), b"poke")
    with violation("parameters are missing"):
        code("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
    with violation("is no stream"):
        code("cuStreamQuery", int(function))
    with violation("takes a handle"):
        import_semaphore(0, kind=10)
    with violation("not one whole mapping"):
        code("cuMemUnmap", cu("cuMemAlloc", 4), 4)
    popping = threading.Thread(target=code, args=["cuCtxPopCurrent"])
    with violation("stack is empty"):
        popping.start()
        popping.join()
