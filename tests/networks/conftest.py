import pytest

import gpu
from tests.support import standin


@pytest.fixture
def torch(route):
    if standin.active():
        pytest.skip("PyTorch cannot use the stand-in driver")
    return pytest.importorskip("torch")


@pytest.fixture
def where(route):
    return "cpu" if route == "cpu" else "cuda"


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VKCUDA_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def lower(bridge, torch, route, tmp_path):
    """Makes a network that runs generated kernels: in the queue, or with no GPU from their PTX on the cpu route."""

    def export_and_load(model, *examples, **options):
        gpu.torch.export(tmp_path / "lowered.vkn", model, *examples, targets=["sm_80"], **options)
        return bridge.network(tmp_path / "lowered.vkn")

    def compile_for_the_queue(model, *examples, **options):
        net = gpu.torch.compile(bridge, model, *examples, **options)
        assert net.route == route
        return net

    pytest.importorskip("triton")
    return export_and_load if route == "cpu" else compile_for_the_queue


@pytest.fixture
def lowered(bridge, torch, route, tmp_path):
    """Makes a step that runs generated kernels: in the queue, or with no GPU from their PTX on the cpu route."""

    def make(loss, optimizer, *examples, **options):
        if route != "cpu":
            step = gpu.torch.compile_training(bridge, loss, optimizer, *examples, **options)
            step.save(tmp_path / "step.vkn")  # which fails if it has no kernels
            return step
        gpu.torch.export_training(tmp_path / "step.vkn", loss, optimizer, *examples, targets=["sm_80"], **options)
        return bridge.network(tmp_path / "step.vkn")

    pytest.importorskip("triton")
    return make
