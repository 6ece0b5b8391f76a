"""On the cpu route, these kernels also run under the sanitizer, which must find nothing in them."""

import pytest

import gpu
from gpu.testing import CheckedBridge
from tests.conftest import machine_routes


def pytest_generate_tests(metafunc):
    # A sweep of intrinsics takes seconds to build, and each of its threads has its own elements.
    is_sweep = metafunc.definition.path.stem == "test_intrinsics"
    if "sanitize" in metafunc.fixturenames and machine_routes() == ("cpu",) and not is_sweep:
        metafunc.parametrize("sanitize", [False, True], ids=["plain", "sanitized"])


@pytest.fixture
def sanitize():
    return False


@pytest.fixture
def bridge(device, route, sanitize):
    with CheckedBridge(device, sanitize=True) if sanitize else gpu.Bridge(device, route=route) as bridge:
        yield bridge


@pytest.fixture
def auto_bridge(device, route, sanitize):
    route = "cpu" if route == "cpu" else "auto"
    with CheckedBridge(device, sanitize=True) if sanitize else gpu.Bridge(device, route=route) as bridge:
        yield bridge
