"""What a new device enables, and what it gives up."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import gpu
from gpu.vk.driver._api import new
from gpu.vk.driver._instance import instance
from gpu.vk.driver._registry import registry
from tests.interop.helpers import ROOT
from tests.support import layer, leaks, standin
from tools import vulkan_registry

LAUNCH = {"VK_NV_cuda_kernel_launch", "VK_NVX_binary_import", "VK_NVX_image_view_handle"}


@pytest.fixture
def control():
    with leaks.checked(), layer.Control().advertise(nv=True, nvx=True):
        yield layer.Control()


def open_hidden_gpu(environment):
    script = f"""
        import gpu, warnings
        warnings.simplefilter("ignore")
        with gpu.vk.Device() as device, gpu.Bridge(allow_cpu=True) as bridge:
            assert "VK_NVX_binary_import" in device.info.extensions and bridge.route == "cpu"
            assert bridge.array([1, 2], "i4").numpy().tolist() == [1, 2]
            assert not {LAUNCH} & {{*device.extensions, *gpu.vk.requirements(device.physical_handle).extensions}}
            print(device.why_no_cuda_routes)
        try:
            gpu.vk.Device(extensions=["VK_NVX_binary_import"])
        except gpu.UnavailableError as error:
            print(error)
    """
    command, environment = [sys.executable, "-c", textwrap.dedent(script)], {**environment, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0 and done.stdout.count("CUDA cannot see") == 2, done.stdout + done.stderr


@pytest.mark.needs("standin")
def test_a_simulated_gpu_that_cuda_cannot_see_gets_no_launch_extension():
    open_hidden_gpu(standin.environment() | {layer.LAUNCH_RESULT: "0"})


@pytest.mark.needs("cuda")
def test_a_real_gpu_that_cuda_cannot_see_gets_no_launch_extension():
    open_hidden_gpu(os.environ)


@pytest.mark.parametrize("result", [-1, -3, -7])
def test_a_driver_that_refuses_the_launch_extension_is_opened_without(control, result):
    with gpu.vk.Device() as whole:
        assert (whole.cuda_routes, whole.why_no_cuda_routes) == (("nv", "nvx"), None)
    with control.refuse_launches(result):
        device = gpu.vk.Device(validate=True)
    with device:
        assert (device.cuda_routes, device.extensions) == ((), whole.extensions - LAUNCH)
        assert "cudaKernelLaunchFeatures" not in device.features
        with pytest.raises(gpu.UnavailableError, match="vkCreateDevice failed with VK_ERROR"):
            device.cuda_module(source="")


def test_optional_extensions_are_given_up_next_and_then_the_first_error_is_raised(control):
    with control.fail("vkCreateDevice", -3, times=2):
        device = gpu.vk.Device()
    with device:
        assert device.extensions == set(gpu.vk.requirements(device.physical_handle).extensions) >= LAUNCH
    with control.fail("vkCreateDevice", -3, times=None), pytest.raises(gpu.VulkanError, match="INITIALIZATION"):
        gpu.vk.Device()


def test_the_launch_extension_can_be_switched_off(control, monkeypatch):
    with gpu.vk.Device(launch_extension=False) as device:
        physical = device.physical_handle
        assert not LAUNCH & {*device.extensions, *gpu.vk.requirements(physical, launch_extension=False).extensions}
        assert set(gpu.vk.requirements(physical).extensions) >= LAUNCH
    monkeypatch.setenv("VKCUDA_LAUNCH_EXTENSION", "0")
    with gpu.vk.Device() as device:
        assert not LAUNCH & {*device.extensions, *gpu.vk.requirements(physical).extensions}
        assert device.why_no_cuda_routes == "VKCUDA_LAUNCH_EXTENSION=0 turns it off"
    monkeypatch.setenv("VKCUDA_LAUNCH_EXTENSION", "maybe")
    with pytest.raises(gpu.ArgumentError, match="0 or 1"):
        gpu.vk.Device()


def test_what_shaders_and_windows_can_use_is_enabled_where_offered(device):
    useful = {"VK_KHR_swapchain", "VK_KHR_shader_clock", "VK_EXT_shader_atomic_float2", "VK_KHR_cooperative_matrix"}
    assert useful & device.extensions == useful & device.info.extensions != set()
    assert ("cooperativeMatrix" in device.features) >= ("VK_KHR_cooperative_matrix" in device.extensions)
    assert {"VK_KHR_surface", "VK_KHR_xlib_surface"} <= instance(True).extensions
    assert not [name for name in device.features if "robust" in name.lower()]
    assert not [name for name in device.extensions if "ray_" in name or "mesh" in name]


def test_more_is_enabled_on_request():
    wanted = {"extensions": ["VK_EXT_index_type_uint8"], "features": ["robustBufferAccess", "provokingVertexLast"]}
    with leaks.checked(), gpu.vk.Device(validate=True, **wanted) as device:
        assert {"VK_EXT_index_type_uint8", "VK_EXT_provoking_vertex"} <= device.extensions
        assert {"indexTypeUint8", "robustBufferAccess", "provokingVertexLast"} <= device.features


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"extensions": ["VK_QCOM_tile_shading"]}, gpu.UnavailableError, "the extension VK_QCOM_tile_shading"),
        ({"features": ["tileShading"]}, gpu.UnavailableError, "the feature tileShading"),
        ({"features": ["shaderint64"]}, gpu.ArgumentError, "not a Vulkan feature"),
        ({"features": "shaderInt64"}, gpu.ArgumentError, "list of names"),
        ({"extensions": [3]}, gpu.ArgumentError, "list of names"),
    ],
)
def test_what_cannot_be_enabled_is_named(options, error, words):
    with leaks.checked(), pytest.raises(error, match=words):
        gpu.vk.Device(**options)


def test_the_tables_agree_with_the_vulkan_package():
    rows = json.loads(vulkan_registry.OUTPUT.read_text())["feature_structs"]
    for name in ("Vulkan11Features", "Vulkan12Features", "Vulkan13Features", "CooperativeMatrixFeaturesKHR"):
        struct, (structure_type, _, members) = new(f"VkPhysicalDevice{name}"), rows[f"VkPhysicalDevice{name}"]
        assert (struct.sType, sorted(dir(struct))) == (structure_type, sorted([*members, "sType", "pNext"]))
    assert registry().capabilities[6022] == (
        "CooperativeMatrixKHR",
        [["VK_KHR_cooperative_matrix", "cooperativeMatrix"]],
    )


def test_the_generator_reads_dependencies_from_left_to_right():
    ways = vulkan_registry.alternatives("((a,b)+c),d+e")
    assert ways == [["a", "c", "e"], ["b", "c", "e"], ["d", "e"]]
    assert vulkan_registry.simplified(ways, {"b"}) == [["c", "e"], ["d", "e"]]
