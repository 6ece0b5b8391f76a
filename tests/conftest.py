"""The suite runs in up to three kinds of process, and the same bodies serve them all.

| Process                                     | CUDA driver | Routes of the `bridge` fixture      |
|---------------------------------------------|-------------|-------------------------------------|
| `pytest`, with no GPU                       | none        | cpu                                 |
| `python -m tests.support.standin -m pytest` | stand-in    | stream                              |
| `pytest`, with a GPU                        | real        | nv (through the layer), nvx, stream |

`needs("cuda")` asks for a real GPU, `needs("driver")` for that or the stand-in, `needs("standin")` for the stand-in,
and any other word for a package. `routes(...)` limits a test to some routes.
"""

import contextlib
import functools
import importlib.util
import os
import signal
import sys
import tempfile

import pytest

import gpu
from tests.support import layer, leaks, standin

os.environ.setdefault("VKCUDA_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"vkcuda-tests-{os.getuid()}"))
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with Ctrl-C ignored
layer.enable()

_DRIVERS = ("cuda", "driver", "standin")


@functools.cache
def has_gpu():
    return not standin.active() and bool(gpu.cuda.devices())


@functools.cache
def machine_routes():
    if not has_gpu():
        return ("stream",) if standin.active() else ("cpu",)
    with gpu.vk.Device(gpu.cuda.devices()[0].uuid) as device:
        return (*(["nv"] if device.cuda_routes else []), *(["nvx"] if "nvx" in device.cuda_routes else []), "stream")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, in place of skipping, what needs a real GPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*what): a real GPU, a driver, the stand-in or packages")
    config.addinivalue_line("markers", "gpu: set on every test that uses a GPU where there is one")
    config.addinivalue_line("markers", "routes(*names): the routes that a test applies to")


def pytest_report_header():
    return f"vkcuda routes: {', '.join(machine_routes())}" + (" (stand-in driver)" if standin.active() else "")


def pytest_generate_tests(metafunc):
    if "route" in metafunc.fixturenames and not _parametrizes(metafunc, "route"):
        mark = metafunc.definition.get_closest_marker("routes")
        routes = [route for route in machine_routes() if not mark or route in mark.args]
        metafunc.parametrize("route", routes or [pytest.param(None, marks=_absent(mark.args), id="none")])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if set(_needs(item)) & {"cuda", "driver"} or "route" in item.fixturenames or item.path.parent.name == "vk":
            item.add_marker("gpu")
    if standin.active():  # the other tests have run in the first process already
        wanted = [item for item in items if _uses_standin(item)]
        config.hook.pytest_deselected(items=[item for item in items if not _uses_standin(item)])
        items[:] = wanted


def pytest_runtest_setup(item):
    required = item.config.getoption("--require-gpu")
    if required and not has_gpu() and "route" in item.fixturenames:
        pytest.fail("--require-gpu was given, and there is no NVIDIA GPU", pytrace=False)
    for what in _needs(item):
        if what not in _DRIVERS:
            if not importlib.util.find_spec(what):
                pytest.skip(f"needs the package {what}")
        elif what == "standin" and not standin.active():
            pytest.skip("runs on the stand-in driver")
        elif what != "standin" and not (has_gpu() or (what == "driver" and standin.active())):
            if required:
                pytest.fail("--require-gpu was given, and there is no NVIDIA GPU", pytrace=False)
            pytest.skip("needs an NVIDIA GPU" + (", or the stand-in driver" if what == "driver" else ""))


@pytest.fixture(autouse=True)
def _same_weights():
    """PyTorch's seed differs in each process. `manual_seed` would also call CUDA, whose state some tests observe."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def _devices():
    """Opening a device or a context takes far longer than a test, so each is opened once."""
    with contextlib.ExitStack() as stack:
        opened = {}

        def open_device(route):
            if route == "cpu":
                return gpu.vk.Device(validate=True)
            info = stack.enter_context(gpu.cuda.Context()).device if has_gpu() else gpu.cuda.devices()[0]
            with layer.Control().advertise(nv=route == "nv"):
                return gpu.vk.Device(info.uuid, validate=True)

        def device(route):
            if route not in opened or _is_lost(opened[route]):
                opened[route] = stack.enter_context(open_device(route))
            return opened[route]

        yield device


@pytest.fixture
def device(_devices, route):
    """A validating device for the route. The test must leave nothing on it, and break no rule of a stand-in's."""
    device = _devices(route)
    for queue in device._queues.values():
        queue.own_lane()  # made on first use, and no test's leak
    with leaks.checked():
        yield device


@pytest.fixture
def bridge(device, route):
    with gpu.Bridge(device, route=route) as bridge:
        yield bridge


@pytest.fixture
def auto_bridge(device, route):
    """A bridge that may move launches to the stream."""
    with gpu.Bridge(device, route="cpu" if route == "cpu" else "auto") as bridge:
        yield bridge


def _is_lost(device):
    """A test that has the layer simulate a loss takes every open device with it."""
    device.queue._native.own_lane().timeline.poll()
    return device._core.lost


def _needs(item):
    return [what for mark in item.iter_markers("needs") for what in mark.args]


def _uses_standin(item):
    needs = set(_needs(item))
    return "cuda" not in needs and bool(needs & {"driver", "standin"} or "route" in item.fixturenames)


def _parametrizes(metafunc, name):
    return any(name in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))


def _absent(routes):
    return pytest.mark.skip(f"runs on the routes {', '.join(routes)} only")
