import gc

import pytest

import gpu
import gpu.cuda
from gpu import _lifetime, _live_objects
from gpu._libcuda import call
from tests.support import standin

from .helpers import KERNELS, inherited, own_records


@pytest.fixture(scope="package", autouse=True)
def _primary_context_stays_up():
    """Starting a real context takes far longer than any test here."""
    real = not standin.active() and bool(gpu.cuda.devices())
    if real:
        call("cuDevicePrimaryCtxRetain", 0)
    yield
    if real:
        call("cuDevicePrimaryCtxRelease", 0)


@pytest.fixture
def control():
    return standin.Control()


@pytest.fixture(autouse=True)
def _nothing_is_left():
    """Every test lets go of all it made, and breaks none of the stand-in's rules."""
    _lifetime.trim()
    inherited.clear()
    inherited.update(_lifetime.records())
    control = standin.Control() if standin.active() else None
    if control:
        control.clear()
        handles = control.live()
    yield
    _lifetime.trim()
    if own_records():
        gc.collect()
        _lifetime.trim()
    assert not _live_objects.describe(own_records())
    if control:
        assert not control.take_violations()
        assert not control.stack_depth()
        assert all(count <= handles.get(kind, 0) for kind, count in control.live().items()), control.live()


@pytest.fixture
def context():
    with gpu.cuda.Context() as context:
        yield context


@pytest.fixture
def stream(context):
    with context.stream() as stream:
        yield stream


@pytest.fixture
def module(context):
    with context.load_module(KERNELS) as module:
        yield module


@pytest.fixture
def scale(module):
    with module.function("scale") as function:
        yield function


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr("gpu._handles.on_windows", lambda: True)
