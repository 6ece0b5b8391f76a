import pytest

from tests.support import standin


@pytest.fixture
def torch(route):
    if standin.active():
        pytest.skip("PyTorch cannot use the stand-in driver")
    return pytest.importorskip("torch")


@pytest.fixture
def where(route):
    return "cpu" if route == "cpu" else "cuda"
