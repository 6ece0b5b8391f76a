import pytest

from gpu.testing import CheckedBridge


@pytest.fixture(scope="module")
def sanitized():
    with CheckedBridge(sanitize=True) as bridge:
        yield bridge
