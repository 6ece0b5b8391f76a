"""What Windows can run with no NVIDIA driver. `make test-windows` runs this under Wine, without tests/conftest.py."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import PIL.ImageGrab
import pytest

import gpu

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="runs on Windows")

KERNEL = """#include <cuda_fp16.h>
#include <cstdint>
#include "gain é.h"
__global__ void scale(__half *x, std::uint32_t n) { x[n] = __float2half(GAIN); }
"""


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def device():
    with gpu.vk.Device() as device:
        yield device
    assert not gpu.live_objects()


def vkcuda(*words):
    return subprocess.run([sys.executable, "-m", "gpu", *map(str, words)], capture_output=True, text=True, timeout=100)


def test_a_shader_runs(device):
    path = os.environ.get("VKCUDA_TEST_TRIPLE", Path(__file__).with_name("triple.comp"))
    with device.shader(path) as shader, device.buffer(4, "f4", memory="host") as x:
        x.write(np.arange(4, dtype="f4"))
        with device.record() as work:
            work.dispatch(shader, 1, x)
        work.submit().wait(30)
        work.close()
        assert x.numpy().tolist() == [0, 3, 6, 9]


def test_nvrtc_compiles_with_its_headers(tmp_path):
    (tmp_path / "gain é.h").write_text("#define GAIN 3.0f\n")
    (tmp_path / "scale.cu").write_text(KERNEL, encoding="utf-8")
    compiled = gpu.compile(tmp_path / "scale.cu", target="sm_90")
    assert compiled.binary.startswith(b"\x7fELF") and "scale" in str(compiled.kernels)
    with pytest.raises(gpu.CompileError, match="undefined") as caught:
        gpu.compile(source="\n__global__ void f() { nothing(); }", target="sm_90")
    assert caught.value.line == 2


def test_a_window_shows_an_array_through_a_swapchain():
    picture = np.random.default_rng(0).integers(1, 256, (6, 8, 3), "u1")
    with gpu.Window(size=(160, 120)) as window:
        corner, handle = (ctypes.c_long * 2)(), ctypes.windll.user32.FindWindowW(None, "vkcuda")
        ctypes.windll.user32.ClientToScreen(handle, corner)
        deadline, seen = time.monotonic() + 30, None
        while not np.array_equal(seen, picture.repeat(20, 0).repeat(20, 1)):
            assert window.open and time.monotonic() < deadline
            window.show(picture)
            seen = np.asarray(PIL.ImageGrab.grab((*corner, corner[0] + 160, corner[1] + 120)))
    assert not gpu.live_objects()


def test_an_nt_handle_is_exported_once_and_each_caller_gets_a_copy(device, monkeypatch):
    """Wine shares nothing, so an event stands in for what the driver would export."""
    import _winapi

    from gpu.vk.driver._api import vk

    core, exports = device._core, []

    def export(_device, _info, out):
        exports.append(ctypes.windll.kernel32.CreateEventW(None, True, True, None))
        out[0] = vk.ffi.cast("void *", exports[-1])
        return 0

    def is_open(handle):
        return bool(ctypes.windll.kernel32.GetHandleInformation(handle, ctypes.byref(ctypes.c_ulong())))

    for noun in ("Memory", "Semaphore"):
        monkeypatch.setitem(vars(core.fn), f"vkGet{noun}Win32HandleKHR", export)
    with device.timeline_semaphore() as semaphore, device.buffer(4, "f4") as buffer:
        semaphore._exportable = True
        memory = buffer._storage.memory
        for new_handle in (semaphore.export_handle, memory.export) * 2:
            handle = new_handle()
            assert _winapi.WaitForSingleObject(handle, 0) == 0 and handle not in exports
            _winapi.CloseHandle(handle)
        assert [is_open(handle) for handle in exports] == [True, True]
    assert [is_open(handle) for handle in exports] == [False, False]


def test_sharing_between_processes_says_that_it_cannot():
    with socket.socket() as connection, pytest.raises(gpu.UnavailableError, match="which Windows lacks"):
        gpu.Exported.receive(connection)
    with pytest.raises(gpu.UnavailableError, match="which Windows lacks"):
        gpu.Exported({}, 4)


@pytest.mark.parametrize("allow_cpu", [False, True])
def test_the_cpu_route_is_not_promised(allow_cpu):
    if gpu.cuda.devices():
        pytest.skip("needs a machine without a GPU")
    with warnings.catch_warnings(action="error"), pytest.raises(gpu.UnavailableError, match="64-bit Linux") as caught:
        gpu.Bridge(allow_cpu=allow_cpu)
    assert "NVIDIA driver" in str(caught.value) and "allow_cpu" not in str(caught.value)
    demo = vkcuda("demo")
    assert demo.returncode == 3 and "taking the cpu route" not in demo.stderr and "64-bit Linux" in demo.stderr


def test_advice_is_for_windows(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with gpu.vk.Device() as device, pytest.raises(gpu.UnavailableError, match="Vulkan SDK"):
        device.shader(source="#version 460\nvoid main() {}")
    report = vkcuda("doctor", "--json").stdout
    status = {check["name"]: check["status"] for check in json.loads(report)["checks"]}
    assert status["Vulkan loader"] == status["Vulkan devices"] == status["NVRTC"] == "ok"
    assert not [word for word in ("apt ", "Debian", ".so") if word in report]
