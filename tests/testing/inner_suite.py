"""A user's test file, for test_plugin.py to run in a child pytest. Its tests run in order, and many must fail."""

import os

import numpy as np
import pytest

import gpu
from gpu.testing import assert_close
from gpu.vk.driver._api import new, vk
from tests.support import layer, standin

KEPT = []
NEEDS_STANDIN = pytest.mark.skipif(not standin.active(), reason="would harm a real GPU")


@pytest.fixture(scope="module")
def module(shared_bridge):
    return shared_bridge.module("kernels.cu")


@pytest.fixture(scope="module")
def table(shared_bridge):
    return shared_bridge.zeros(8, "u1", label="table")


@pytest.fixture(scope="module")
def late(shared_bridge):
    return shared_bridge.zeros(8, "u1")


@pytest.fixture
def launch(bridge, module):
    def launch(name, block, *arguments, **options):
        with bridge.record() as work:
            work.launch(module.function(name), 1, block, *arguments, **options)
        work.submit()

    return launch


@pytest.fixture
def view(bridge):
    return bridge.zeros(4, "f4", memory="host").mapped()


@pytest.fixture
def works(bridge, launch, table):
    x = bridge.empty(64, "f4")
    launch("iota", 64, x, 64)
    assert_close(x, np.arange(64))
    assert table.numpy().shape == (8,)


def test_good(works, bridge):
    KEPT.append(bridge.zeros(1, "f4"))
    bridge.image(width=2, height=2).numpy()
    bridge.shader(source="#version 450\nvoid main() {}")


def test_what_a_test_made_is_closed(bridge):
    assert KEPT.pop().closed


def test_caches_are_no_leaks(bridge, launch):
    x = bridge.empty(3 << 20, "f4")
    for route in bridge.routes:
        launch("iota", 1, x, 1, route=route)
    with bridge.on_cuda(x, stream=bridge.context.stream() if bridge.context else None):
        pass


def test_a_fixtures_tensor_is_no_leak(view):
    cycle = [view]
    cycle.append(cycle)


def test_a_late_fixture_is_not_the_tests(bridge, request):
    request.getfixturevalue("late")


def test_the_late_fixture_lives_on(late):
    assert not late.numpy().any()


def test_overrun(bridge, launch):
    with bridge.zeros(5, "u1", label="five") as x:
        launch("poke", 1, x, 5)


def test_underrun_of_a_shared_buffer(launch, table):
    launch("poke", 1, table, -2)


def test_overrun_beside_a_failure(bridge, launch):
    launch("poke", 1, bridge.zeros(5, "u1"), 6)
    raise ValueError("its own")


def test_unwritten(bridge, launch):
    x = bridge.empty(64, "f4", label="out")
    launch("iota", 64, x, 60)
    x.numpy()


@pytest.mark.gpu_unchecked("poison")
def test_unwritten_on_purpose(bridge):
    bridge.empty(64, "f4").numpy()


def test_leak(bridge):
    KEPT.append(bridge.zeros(4, "f4", memory="host", label="kept").mapped())


def test_leak_beside_the_bridge(bridge):
    KEPT.append(bridge.device.timeline_semaphore(label="stray"))


@pytest.mark.gpu_unchecked("leaks")
def test_leak_on_purpose(view):
    KEPT.append(view)


def test_validation(bridge):
    core = bridge.device._core
    out = vk.ffi.new("VkSemaphore *")
    core.call("vkCreateSemaphore", new("VkSemaphoreCreateInfo", flags=1), vk.NULL, out)
    core.fn.vkDestroySemaphore(core.raw, out[0], vk.NULL)


def test_after_the_checks(works):
    KEPT.clear()


def test_closes_the_bridge(bridge):
    bridge.close()


def test_after_closing(works):
    pass


def test_loses_the_device(works):
    layer.Control().lose_device()


def test_after_the_loss(works):
    pass


@pytest.fixture(scope="module")
def fatal(shared_bridge):
    layer.Control().lose_device()
    shared_bridge.zeros(1, "f4").numpy()


def test_a_shared_fixture_loses_the_device(fatal, bridge):
    pass


def test_after_that_fixture(works):
    pass


@NEEDS_STANDIN
def test_resets_the_context(works):
    standin.Control().reset()


def test_after_the_reset(works):
    pass


@pytest.mark.gpu_needs("cpu")
def test_wild_write(launch):
    launch("poke", 1, None, 8)


@pytest.mark.gpu_needs("cpu")
def test_unsupported(bridge):
    bridge.module(source=gpu.compile(source="__global__ void nothing() {}", target="sm_80").binary)


def test_after_the_fault(works):
    pass


@pytest.mark.gpu_needs("cuda", "sm_50")
def test_needs_cuda(bridge):
    assert bridge.context


@pytest.mark.gpu_needs("sm_199")
def test_needs_a_newer_gpu():
    pass


@pytest.mark.gpu_needs("VK_FUCHSIA_external_memory")
def test_needs_an_extension(bridge):
    pass


@pytest.mark.gpu_needs(features="timelineSemaphore", packages=["numpy", "no.such"])
def test_needs_a_package(bridge):
    pass


@pytest.mark.gpu_needs(features=["timelineSemaphore", "externalFormatResolve"], packages="numpy")
def test_needs_a_feature(bridge):
    pass


@pytest.mark.gpu_needs("cdua")
def test_needs_misspelt(bridge):
    pass


@pytest.mark.gpu_needs("VK_KHR_swapchian")
@pytest.mark.gpu_needs(packages="no.such")
def test_needs_a_misspelt_extension(bridge):
    pass


@pytest.mark.gpu_needs(features=["shaderFloat46"])
def test_needs_a_misspelt_feature(bridge):
    pass


@pytest.mark.gpu_needs("sm_800")
def test_needs_a_misspelt_gpu(bridge):
    pass


@pytest.mark.gpu_needs("VK_KHR_timeline_semaphore", packages="Pillow")
def test_needs_what_goes_by_another_name(bridge):
    pass


def test_golden(bridge):
    assert_close(bridge.image(width=2, height=2), "frame")
    assert os.path.exists("frame.png")
