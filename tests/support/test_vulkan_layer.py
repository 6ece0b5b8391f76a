"""Each check of the test layer fires, and the simulated machine shares memory and semaphores between the two APIs."""

import os
import shutil
import subprocess
import sys

import pytest

from gpu.vk.driver._api import QUEUE_FAMILY_EXTERNAL, chain, new, to_int, vk
from gpu.vk.driver._instance import instance
from tests.support import layer, standin

from .raw_cuda import PTX, create_context, cu, enqueue, import_memory, import_semaphore, is_open, map_buffer, read
from .raw_vulkan import NV, NVX, Device, extensions, launch_info, simulated

pytestmark = pytest.mark.needs("standin")

INCOMPLETE, INITIALIZATION_FAILED, DEVICE_LOST = 5, -3, -4


def violation(words):
    return layer.Control().expect(words)


@pytest.fixture(autouse=True)
def control():
    """Nothing is left behind, and the validation layer below sees nothing of the pretence."""
    control = layer.Control()
    simulated()
    control.clear()
    instance(True).messages.clear()
    before = control.live()
    yield control
    messages = list(instance(True).messages)
    instance(True).messages.clear()
    assert (control.take_violations(), control.live(), messages) == ([], before, [])


@pytest.fixture
def device(control):
    with control.advertise(nv=True, nvx=True), Device([NV, NVX], feature=True) as device:
        yield device


@pytest.fixture
def context():
    cu("cuInit", 0)
    context = create_context()
    yield
    cu("cuCtxDestroy", context)
    assert not standin.Control().take_violations()


def test_extensions_come_and_go(control):
    assert not {NV, NVX} & extensions()
    with control.advertise(nv=True, target=86):
        launch, core = new("VkPhysicalDeviceCudaKernelLaunchPropertiesNV"), new("VkPhysicalDeviceVulkan11Properties")
        vk.lib.vkGetPhysicalDeviceProperties2(simulated(), chain(new("VkPhysicalDeviceProperties2"), launch, core))
        assert (launch.computeCapabilityMajor, launch.computeCapabilityMinor) == (8, 6)
        assert bytes(core.deviceUUID) == standin.device_uuid(0).bytes and {NV, NVX} & extensions() == {NV}
    with Device() as plain:
        assert not vk.lib.vkGetDeviceProcAddr(plain.raw, b"vkCreateCudaModuleNV")


@pytest.mark.parametrize("system_folder", [None, "/usr/share/vulkan/explicit_layer.d"])
def test_the_layer_changes_nothing_until_asked_and_lies_above_validation(system_folder):
    script = """
import gpu.vk
from tests.support import layer
print(any("Stand-in" in each.name or "VK_NV_cuda_kernel_launch" in each.extensions for each in gpu.vk.devices()))
with layer.Control().advertise(nv=True), gpu.vk.Device("llvmpipe", validate=True):
    print(layer.Control().live()["VkDevice"])
"""
    if system_folder and not os.path.exists(f"{system_folder}/VkLayer_khronos_validation.json"):
        pytest.skip("the validation layer is installed elsewhere")
    base = {name: value for name, value in os.environ.items() if "LAYER" not in name or name == "VK_LAYER_PATH"}
    if system_folder:
        base |= {"VK_LAYER_PATH": system_folder, "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=layer.environment(base), capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["False", "1"], done.stderr


def test_nv_calls_reach_a_driver_that_has_nvx(tmp_path):
    """A second copy of the layer, further down, plays that driver."""
    script = """
import os, sys
from tests.support import layer
from tests.support.raw_vulkan import NV, Device, launch_info
upper = layer.Control()
os.environ["VKCUDA_TEST_LAYER_LIBRARY"] = sys.argv[1]
lower = layer.Control()
with lower.advertise(nvx=True), upper.advertise(nv=True), Device([NV], feature=True) as device:
    with device.recording() as commands:
        device.fn.vkCmdCudaLaunchKernelNV(commands, launch_info(device.function()))
    device.submit(commands)
(sent,), (received,) = upper.log("launch"), lower.log("launch")
assert received == sent | {"route": "nvx"}
assert not (upper.violations() or lower.violations() or lower.live())
"""
    lower = shutil.copytree(layer.library_dir(), tmp_path / "lower")
    manifest = lower / "layer.json"
    manifest.write_text(manifest.read_text().replace(layer.NAME, "VK_LAYER_VKCUDA_lower"))
    environment = dict(os.environ)
    environment["VK_INSTANCE_LAYERS"] += ":VK_LAYER_VKCUDA_lower"
    environment["VK_LAYER_PATH" if "VK_LAYER_PATH" in environment else "VK_ADD_LAYER_PATH"] += f":{lower}"
    command = [sys.executable, "-c", script, next(lower.glob("*.so"))]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_the_feature_must_be_enabled(control):
    with control.advertise(nv=True), Device([NV]) as device, violation("feature is not enabled"):
        assert device.attempt("CudaModuleNV", device.module())[0] < 0


def test_modules_are_ptx_that_the_driver_reads(device):
    with violation("sType"):
        device.attempt("CudaModuleNV", device.module(sType=1000029000))
    for data in (b"\x7fELF" + bytes(64), b"\x50\xed\x55\xba" + bytes(12), PTX.replace(b"8.0", b"9.5")):
        assert device.attempt("CudaModuleNV", device.module(data))[0] == INITIALIZATION_FAILED
    missing = new("VkCudaFunctionCreateInfoNV", module=device.make("CudaModuleNV", device.module()), pName="peek")
    assert device.attempt("CudaFunctionNV", missing)[0] == INITIALIZATION_FAILED


def test_the_cache_takes_two_calls_and_can_go_stale(control, device):
    module, size = device.make("CudaModuleNV", device.module()), vk.ffi.new("size_t *")
    assert device.call("vkGetCudaModuleCacheNV", module, size, vk.NULL) == 0
    data = vk.ffi.new("char[]", size[0])
    assert device.call("vkGetCudaModuleCacheNV", module, vk.ffi.new("size_t *", size[0] - 1), data) == INCOMPLETE
    assert not any(vk.ffi.buffer(data)[:]) and device.call("vkGetCudaModuleCacheNV", module, size, data) == 0
    cached = device.module(vk.ffi.buffer(data)[:])
    device.make("CudaModuleNV", cached)
    control.stale_caches()
    assert device.attempt("CudaModuleNV", cached)[0] == INITIALIZATION_FAILED


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sType": 1000029002}, "sType"),
        ({"extraCount": 1}, "pExtras"),
        ({"gridDimY": 65536}, "maxComputeWorkGroupCount"),
        ({"blockDimX": 129}, "129 threads"),
        ({"sharedMemBytes": 32768 - 1024 - 255}, "lose the device"),
        ({"paramCount": 1}, "takes 2"),
        ({"pParams": None}, "no pointer"),
    ],
)
def test_bad_launches_are_dropped(control, device, changes, words):
    with device.recording() as commands, violation(words):
        device.fn.vkCmdCudaLaunchKernelNV(commands, launch_info(device.function(), **changes))
    assert not control.log("launch")


def test_launches_are_logged_on_both_routes(control, device):
    data = {"dataSize": len(PTX), "pData": vk.ffi.from_buffer(PTX)}
    module = device.make("CuModuleNVX", new("VkCuModuleCreateInfoNVX", **data))
    function = device.make("CuFunctionNVX", new("VkCuFunctionCreateInfoNVX", module=module, pName="poke"))
    with device.recording() as commands:
        device.fn.vkCmdCudaLaunchKernelNV(commands, launch_info(device.function(), gridDimY=5))
        device.fn.vkCmdCuLaunchKernelNVX(commands, launch_info(function, "VkCuLaunchInfoNVX", gridDimY=5))
    assert device.submit(commands) == 0
    same = {"event": "launch", "name": "poke", "geometry": [1, 5, 1, 1, 1, 1, 0]}
    same["parameters"] = "0300000000000000" + "2211000000000000"
    assert control.log("launch") == [same | {"route": "nv"}, same | {"route": "nvx"}]


def test_destruction_out_of_order_is_reported(device):
    module, gate, done = device.attempt("CudaModuleNV", device.module())[1], device.timeline(), device.timeline()
    function = device.attempt("CudaFunctionNV", new("VkCudaFunctionCreateInfoNV", module=module, pName="poke"))[1]
    with device.recording() as commands:
        device.fn.vkCmdCudaLaunchKernelNV(commands, launch_info(function))
    device.submit(commands, wait=(gate, 1), signal=(done, 1))
    with violation("before its function poke"):
        device.call("vkDestroyCudaModuleNV", module, vk.NULL)
    with violation("launch of it is pending"):
        device.call("vkDestroyCudaFunctionNV", function, vk.NULL)
    device.signal(gate, 1)
    device.wait(done, 1)
    with violation("uses a VkCudaFunctionNV that was destroyed"):
        device.submit(commands)
    with violation("is null"):
        device.call("vkDestroyCudaModuleNV", vk.NULL, vk.NULL)
    with violation("device is destroyed before its VkCudaModuleNV"), Device([NV], feature=True) as other:
        other.attempt("CudaModuleNV", other.module())


def test_the_allocator_is_used_and_must_match(device):
    block, freed = vk.ffi.new("char[16]"), []
    allocator = new(
        "VkAllocationCallbacks",
        pfnAllocation=vk.ffi.callback("PFN_vkAllocationFunction", lambda *_: block),
        pfnFree=vk.ffi.callback("PFN_vkFreeFunction", lambda _, address: freed.append(address)),
    )
    module = device.attempt("CudaModuleNV", device.module(), allocator)[1]
    with violation("allocator"):
        device.call("vkDestroyCudaModuleNV", module, vk.NULL)
    assert freed == [block]


def test_failures_are_injected_and_objects_counted(control, device):
    info = new("VkFenceCreateInfo")
    with control.fail(result=-2, nth=2) as failure:
        fence = device.attempt("Fence", info)[1]
        assert device.attempt("CudaModuleNV", device.module())[0] == -2
    assert failure.fired == "vkCreateCudaModuleNV" and control.calls()["vkCreateFence"] == 1
    fences = control.live()["VkFence"]
    device.call("vkDestroyFence", fence, vk.NULL)
    assert control.live().get("VkFence", 0) == fences - 1
    with violation("destroyed twice"):
        device.call("vkDestroyFence", fence, vk.NULL)


def test_a_lost_device_can_be_destroyed_with_work_waiting(control, device):
    gate, done = device.timeline(), device.timeline()
    with device.recording() as commands:
        device.fn.vkCmdFillBuffer(commands, device.buffer()[0], 0, 4, 1)
    device.submit(commands, wait=(gate, 1), signal=(done, 1))
    control.lose_device()
    assert device.wait(done, 1) == device.submit(commands) == DEVICE_LOST
    assert device.call("vkGetSemaphoreCounterValue", done, vk.ffi.new("uint64_t *")) == DEVICE_LOST
    with Device() as fresh:
        assert fresh.wait(fresh.timeline(), 0) == 0


def test_ownership_alternates_in_submission_order(control, device):
    buffer = device.buffer()[0]

    def transfer(acquire, offset, size):
        sides = (QUEUE_FAMILY_EXTERNAL, 2) if acquire else (2, QUEUE_FAMILY_EXTERNAL)
        families = dict(zip(("srcQueueFamilyIndex", "dstQueueFamilyIndex"), sides, strict=True))
        barrier = new("VkBufferMemoryBarrier", buffer=buffer, offset=offset, size=size, **families)
        with device.recording(2) as commands:
            device.fn.vkCmdPipelineBarrier(commands, 0x10000, 0x10000, 0, 0, vk.NULL, 1, barrier, 0, vk.NULL)
        return commands

    release_middle, acquire_all = transfer(False, 256, 256), transfer(True, 0, 4096)
    for commands in (acquire_all, release_middle, transfer(True, 256, 128)):
        device.submit(commands, 2)
    with violation("double release"):
        device.submit(release_middle, 2)
    with violation("double acquire"):
        device.submit(transfer(True, 512, 4), 2)
    assert [entry["family"] for entry in control.log("release")] == [2, 2]


def test_families_do_only_what_they_offer(device):
    with device.recording(1) as commands, violation("family 1 cannot"):
        device.fn.vkCmdPipelineBarrier(commands, 0x800, 0x10000, 0, 0, vk.NULL, 0, vk.NULL, 0, vk.NULL)
    with violation("family 1 goes to a queue of family 0"):
        device.submit(commands, 0)


def test_cuda_and_vulkan_take_turns_on_shared_memory(control, device, context):
    (buffer, memory), semaphore = device.buffer(), device.timeline()
    descriptor = device.get("vkGetMemoryFdKHR", "int", new("VkMemoryGetFdInfoKHR", memory=memory, handleType=1))
    pointer, shared = int(map_buffer(import_memory(descriptor)[1])), import_semaphore(device.export(semaphore))[1]
    assert to_int(device.get("vkMapMemory", "void *", memory, 0, 4096, 0)) != pointer
    stream = cu("cuStreamCreate", 0)
    with device.recording(1) as commands:
        device.fn.vkCmdCopyBuffer(commands, buffer, buffer, 1, new("VkBufferCopy", dstOffset=4, size=4))
    with standin.Control().hold(stream):
        cu("cuMemsetD32Async", pointer, 77, 1, stream)
        enqueue("Signal", shared, 1, stream)
        device.submit(commands, 1, wait=(semaphore, 1), signal=(semaphore, 2))
        enqueue("Wait", shared, 2, stream)
        assert device.wait(semaphore, 1, timeout=0) == 2
    assert read(pointer, 2) == [77, 77] and device.wait(semaphore, 2, timeout=0) == 0
    (submitted,) = control.log("submit")
    assert (submitted["family"], submitted["waits"]) == (1, [[to_int(semaphore), 1]])


def test_lavapipe_imports_the_drivers_memory(device, context):
    descriptor = standin.Control().memory_descriptor(4096)
    pointer = map_buffer(import_memory(os.dup(descriptor))[1])
    buffer = device.buffer(new("VkImportMemoryFdInfoKHR", handleType=1, fd=descriptor))[0]
    with device.recording() as commands:
        device.fn.vkCmdFillBuffer(commands, buffer, 0, 8, 5)
    device.submit(commands)
    assert read(pointer, 3) == [5, 5, 0]


def test_a_semaphore_is_shared_with_another_device_and_process(device):
    semaphore = device.timeline()
    descriptor = device.export(semaphore)
    script = f"from tests.support import standin; standin.Control().signal({descriptor}, 3)"
    subprocess.run([sys.executable, "-c", script], pass_fds=[descriptor], check=True, timeout=60)
    with Device() as other:
        twin = other.timeline()
        info = new("VkImportSemaphoreFdInfoKHR", semaphore=twin, handleType=1, fd=descriptor)
        assert other.call("vkImportSemaphoreFdKHR", info) == 0 and not is_open(descriptor)
        with violation("does not exceed"):
            other.signal(twin, 3)
        other.signal(twin, 4)
    assert device.get("vkGetSemaphoreCounterValue", "uint64_t", semaphore) == 4


def test_an_image_is_owned_level_by_level(device):
    shape = {"imageType": 1, "format": 37, "extent": new("VkExtent3D", width=4, height=4, depth=1), "samples": 1}
    external = new("VkExternalMemoryImageCreateInfo", handleTypes=1)
    image = device.make("Image", new("VkImageCreateInfo", pNext=external, mipLevels=2, arrayLayers=1, usage=3, **shape))
    assert not device.call("vkBindImageMemory", image, device.buffer()[1], 0)

    def release(level, family=0):
        part = new("VkImageSubresourceRange", aspectMask=1, baseMipLevel=level, levelCount=1, layerCount=1)
        sides = {"srcQueueFamilyIndex": family, "dstQueueFamilyIndex": QUEUE_FAMILY_EXTERNAL}
        barrier = new("VkImageMemoryBarrier", image=image, subresourceRange=part, newLayout=1, **sides)
        with device.recording() as commands:
            device.fn.vkCmdPipelineBarrier(commands, 0x10000, 0x10000, 0, 0, vk.NULL, 0, vk.NULL, 1, barrier)
        return commands

    device.submit(release(0))
    device.submit(release(1))
    with violation("double release of VkImage"):
        device.submit(release(1))
    with violation("names family 2 in a command buffer of family 0"):
        release(0, family=2)


def test_only_exportable_semaphores_are_exported(device):
    info = chain(new("VkSemaphoreCreateInfo"), new("VkSemaphoreTypeCreateInfo", semaphoreType=1))
    request = new("VkSemaphoreGetFdInfoKHR", semaphore=device.make("Semaphore", info), handleType=1)
    with violation("not created for export"):
        assert device.call("vkGetSemaphoreFdKHR", request, vk.ffi.new("int *")) < 0


def test_a_thousand_hand_offs_stay_in_order(device, context):
    (buffer, memory), ours, theirs = device.buffer(), device.timeline(), device.timeline()
    descriptor = device.get("vkGetMemoryFdKHR", "int", new("VkMemoryGetFdInfoKHR", memory=memory, handleType=1))
    pointer, results = int(map_buffer(import_memory(descriptor)[1])), int(cu("cuMemAlloc", 4000))
    awaited, signalled = (import_semaphore(device.export(each))[1] for each in (ours, theirs))
    for turn in range(1, 1001):
        cu("cuMemsetD32Async", pointer, turn, 1, 0)
        enqueue("Signal", signalled, turn)
        with device.recording(1) as commands:
            device.fn.vkCmdCopyBuffer(commands, buffer, buffer, 1, new("VkBufferCopy", dstOffset=4, size=4))
        device.submit(commands, 1, wait=(theirs, turn), signal=(ours, turn))
        enqueue("Wait", awaited, turn)
        cu("cuMemcpyAsync", results + 4 * (turn - 1), pointer + 4, 4, 0)
    assert read(results, 1000) == list(range(1, 1001)) and device.wait(ours, 1000) == 0
