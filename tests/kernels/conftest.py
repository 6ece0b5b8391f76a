"""On the cpu route, these kernels also run under the sanitizer, which must find nothing in them."""

import pytest

import gpu
from gpu.testing import CheckedBridge
from tests.conftest import machine_routes


def pytest_generate_tests(metafunc):
    if "sanitize" in metafunc.fixturenames and machine_routes() == ("cpu",):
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
