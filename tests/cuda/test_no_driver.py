import ctypes.util

import pytest

import gpu
import gpu.cuda
from tests.support import standin

from .helpers import run_child


def test_importing_loads_no_driver_or_compiler():
    run_child("""
        import sys
        loaded = [name for name in ("cuda.bindings", "elftools", "cffi", "vulkan") if name in sys.modules]
        assert not loaded, loaded
    """)


@pytest.mark.parametrize(
    "use",
    [
        gpu.cuda.Context,
        gpu.cuda.Context.create,
        gpu.cuda.Context.current,
        gpu.cuda.open_all,
        gpu.cuda.driver_version,
        gpu.cuda.primary_context_is_active,
    ],
)
def test_without_a_driver_there_are_no_devices_and_opening_says_why(use):
    if standin.active() or ctypes.util.find_library("cuda") or gpu.cuda.devices():
        pytest.skip("this process has a CUDA driver")
    with pytest.raises(gpu.UnavailableError, match="NVIDIA driver"):
        use()


def test_direct3d_is_refused_before_any_driver_is_needed():
    with pytest.raises(gpu.ArgumentError, match="null"):
        gpu.cuda.Context.for_d3d11(0)
    with pytest.raises(gpu.UnavailableError, match="Windows only"):
        gpu.cuda.Context.for_d3d11(0x1000)
