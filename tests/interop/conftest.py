import pytest

from .helpers import ADD, KERNELS


@pytest.fixture
def kernels(bridge):
    return bridge.module(KERNELS)


@pytest.fixture
def add(kernels):
    return kernels.function("add")


@pytest.fixture
def shader(bridge):
    return bridge.shader(source=ADD, label="add")
