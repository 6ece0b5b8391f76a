"""Both extensions, through the test layer. On a GPU the kernels run; on lavapipe they are checked and logged."""

import ctypes
import itertools
import re
import struct

import numpy as np
import pytest

import gpu
from gpu._targets import query_target
from gpu.code.cuda._module import load
from gpu.vk.driver._api import new, vk
from tests.conftest import has_gpu
from tests.interop.helpers import KERNELS, child
from tests.support import layer, leaks

PTX = """.version 7.0
.target sm_70
.address_size 64
.visible .entry store(.param .u64 where, .param .u32 what) {
    .reg .b64 %rd<2>;
    .reg .b32 %r<2>;
    ld.param.u64 %rd1, [where];
    ld.param.u32 %r1, [what];
    st.global.u32 [%rd1], %r1;
    ret;
}
"""


def open_device(route):
    layer.Control().advertise(nv=route != "nvx", nvx=route != "nv", isa=90 if has_gpu() else 99)
    return gpu.vk.Device(validate=True, label=route)


@pytest.fixture
def control():
    with leaks.checked(), layer.Control().advertise():
        yield layer.Control()


@pytest.fixture(params=["nv", "nvx"])
def device(request, control):
    with open_device(request.param) as device:
        yield device


@pytest.fixture
def nv(control):
    with open_device("nv") as device:
        yield device


def module_on(device, path=None, **options):
    target = query_target(device.info.uuid)[0] or 90
    return device.cuda_module(path, **{"target": target, "source": None if path else PTX, **options})


def is_logged(device):
    """A real driver's own extension passes the layer by."""
    return device.label == "nv" or not has_gpu()


def check_launch(device, function, control):
    x = device.buffer(4, "u4")
    x.write([0] * 4)
    with device.record() as commands:
        commands.launch(function, (2, 3), 32, x[2:], 77, shared_bytes=16)
    commands.submit().wait()
    if is_logged(device):
        launch = control.log("launch")[-1]
        assert (launch["route"], launch["geometry"]) == (device.cuda_routes[0], [2, 3, 1, 32, 1, 1, 16])
        assert bytes.fromhex(launch["parameters"]) == struct.pack("<QI", x.address + 8, 77)
    assert x.numpy().tolist() == [0, 0, 77 * has_gpu(), 0]


def test_one_interface_for_both_extensions(device, control):
    module = module_on(device)
    function = module.function("store")
    assert (module.route, module.device, function.device) == (device.label, device, device)
    assert module.handle and function.handle
    kinds = {"nv": {"VkCudaModuleNV", "VkCudaFunctionNV"}, "nvx": {"VkCuModuleNVX", "VkCuFunctionNVX"}}
    assert kinds[module.route] <= {each.kind for each in leaks.live_objects()}
    module.close()
    check_launch(device, function, control)
    with pytest.raises(gpu.ClosedError, match="CudaModule"):
        module.function("store")


def test_source_is_compiled_to_what_the_route_takes(device, control):
    function = module_on(device, KERNELS).function("scale")
    if is_logged(device):
        assert control.log("module")[-1]["format"] == {"nv": "ptx", "nvx": "cubin"}[device.label]
    x = device.buffer(4, "f4")
    x.write(np.ones(4, "f4"))
    with device.record() as commands:
        commands.launch(function, 1, 4, x, 3.0, 4)
    commands.submit()
    assert x.numpy().tolist() == [3 if has_gpu() else 1] * 4


@pytest.mark.parametrize("route", ["nv", "nvx"])
def test_any_order_of_closing(route, control):
    orders = list(itertools.permutations(range(3)))
    for order in orders[:2] if has_gpu() else orders:  # a real device is slow to open
        before = control.live()
        device = open_device(route)
        module = module_on(device)
        objects = [device, module, module.function()]
        for index in order:
            assert control.live() != before
            objects[index].close()
        assert control.live() == before


def test_a_closing_device_refuses_modules_and_functions(device):
    module = module_on(device)
    device.close()
    for make in (module.function, lambda: module_on(device)):
        with pytest.raises(gpu.ClosedError, match="Device"):
            make()


def test_the_cache_is_used_and_a_stale_one_falls_back(nv, control):
    cache = module_on(nv).cache()
    assert control.calls()["vkGetCudaModuleCacheNV"] == 2
    cached = module_on(nv, cache=cache)
    assert cached.from_cache
    check_launch(nv, cached.function(), control)
    assert not module_on(nv, source=PTX.replace("store", "other"), cache=cache).from_cache
    assert not module_on(nv, cache=cache[:-1]).from_cache
    control.stale_caches()
    stale = module_on(nv, cache=cache)
    assert [(each["format"], each["accepted"]) for each in control.log("module")[-2:]] == [
        ("cache", False),
        ("ptx", True),
    ]
    assert not stale.from_cache
    check_launch(nv, stale.function(), control)


def test_nvx_has_no_cache_and_takes_what_nv_refuses(control):
    with open_device("both") as device:
        assert device.cuda_routes == ("nv", "nvx")
        cubin = load(KERNELS).build(query_target(device.info.uuid)[0] or 90).data
        module = module_on(device, source=cubin)
        assert module.route == "nvx"
        with pytest.raises(gpu.UnavailableError, match="no module cache"):
            module.cache()
        with pytest.raises(gpu.CompileError, match="cubin"):
            module_on(device, source=cubin, route="nv")
        control.take_violations()  # the layer knows PTX only, as the specification promises


def test_a_missing_extension_or_target_is_named(control):
    both = "VK_NV_cuda_kernel_launch or VK_NVX_binary_import"
    with control.advertise(nvx=False), gpu.vk.Device() as device, pytest.raises(gpu.UnavailableError, match=both):
        module_on(device)
    if not has_gpu():
        with open_device("nvx") as device, pytest.raises(gpu.UnavailableError, match="target="):
            device.cuda_module(source=PTX)


def test_allocation_callbacks_are_kept_for_the_destroy_call(nv, control):
    libc, ffi = ctypes.CDLL(None), vk.ffi
    libc.aligned_alloc.restype = libc.realloc.restype = ctypes.c_void_p

    def address(pointer):
        return ctypes.c_void_p(int(ffi.cast("size_t", pointer)))

    def callbacks():
        return new(
            "VkAllocationCallbacks",
            pfnAllocation=ffi.callback(
                "PFN_vkAllocationFunction",
                lambda _, size, align, s: ffi.cast("void *", libc.aligned_alloc(align, size)),
            ),
            pfnReallocation=ffi.callback(
                "PFN_vkReallocationFunction",
                lambda _, p, size, a, s: ffi.cast("void *", libc.realloc(address(p), size)),
            ),
            pfnFree=ffi.callback("PFN_vkFreeFunction", lambda _, p: [libc.free(address(p)), None][1]),
        )

    module = module_on(nv, allocator=callbacks())
    function = module.function()
    module.close()
    del module
    leaks.settle()
    function.close()  # the layer reports a destroy call whose allocator is not that of the create call
    assert control.calls()["vkDestroyCudaModuleNV"] == 1
    with pytest.raises(gpu.ArgumentError, match="pfnAllocation"):
        module_on(nv, allocator=new("VkAllocationCallbacks"))


@pytest.mark.parametrize("call", ["vkCreateCudaModuleNV", "vkCreateCudaFunctionNV", "vkGetCudaModuleCacheNV"])
def test_a_failed_call_is_named_and_leaves_nothing(nv, control, call):
    before = control.live()
    with control.fail(call, -1), pytest.raises(gpu.OutOfMemoryError, match=call) as caught, module_on(nv) as module:
        module.function().close()
        module.cache()
    assert (caught.value.call, caught.value.code, control.live()) == (call, -1, before)


def test_a_bare_refusal_is_explained(nv, control):
    with control.fail("vkCreateCudaModuleNV", -3), pytest.raises(gpu.CompileError) as caught:
        module_on(nv)
    assert re.search(r"PTX.*7\.0.*sm_70", str(caught.value), re.S)


def test_too_much_shared_memory_never_reaches_the_queue(device, control):
    function, x = module_on(device).function(), device.buffer(1, "u4")
    room = device.limits["maxComputeSharedMemorySize"] - 1024
    with device.record() as commands:
        with pytest.raises(gpu.UnsupportedError, match=f"allows {room:,}"):
            commands.launch(function, 1, 1, x, 1, shared_bytes=room + 1)
        with pytest.raises(gpu.ArgumentError, match=r"gpu\.param"):
            commands.launch(function, 1, 1, x, gpu.param("what"))
    assert not control.log("launch")


@pytest.mark.needs("cuda")
def test_kernels_run_with_no_cuda_context():
    script = """
        with gpu.vk.Device() as device:
            x = device.buffer(4, "i4")
            x.write([1, 2, 3, 4])
            with device.record() as commands:
                commands.launch(device.cuda_module(KERNELS).function("add"), 1, 4, x, 10, 4)
            commands.submit()
            print(x.numpy().tolist(), gpu.cuda.primary_context_is_active(0))
    """
    assert child(script, "nvx").stdout.strip() == "[11, 12, 13, 14] False"
