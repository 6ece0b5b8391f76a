"""Files with host code, and kernels that launch kernels: what only nvcc builds."""

from pathlib import Path

import numpy as np
import pytest

import gpu
from tests.code.cuda_samples import needs_nvcc

from .launching import run

HERE = Path(__file__).parent

pytestmark = needs_nvcc


def test_a_whole_program_loads_and_only_its_kernels_run(bridge):
    module = bridge.module(HERE / "program.cu")
    assert module.kernel_names == ("constants", "scale<float, 3>")
    x = bridge.array(np.arange(64, dtype="f4"))
    run(bridge, module.function("scale"), 2, 32, x, np.array((6, 90), "f4,f4"))
    assert x.numpy().tolist() == np.clip(3 * np.arange(64), 6, 90).tolist()
    run(bridge, module.function("constants"), 1, 1, x)
    assert x.numpy()[:2].tolist() == [-np.inf, -np.float32(np.pi)]


@pytest.mark.parametrize("options", [[], ["-rdc=true"]], ids=["plain", "rdc"])
def test_a_kernel_launches_others(auto_bridge, options):
    x = auto_bridge.zeros(33, "i4")
    with auto_bridge.record() as work:
        work.launch(auto_bridge.module(HERE / "nested.cu", options=options).function("parent"), 1, 4, x)
    assert f"route {'cpu' if auto_bridge.route == 'cpu' else 'stream'}" in work.explain()
    work.submit()
    rows = (100 * np.arange(4)[:, None] + np.arange(8)).ravel().tolist()
    assert x.numpy().tolist() == [*rows, sum(rows)]


def test_its_neighbour_runs_on_any_route(bridge):
    module, x = bridge.module(HERE / "nested.cu"), bridge.zeros(8, "i4")
    run(bridge, module.function("fill"), 1, 8, x, 5)
    assert x.numpy().tolist() == list(range(5, 13))
    if bridge.route in ("nv", "nvx"):
        with pytest.raises(gpu.UnsupportedError, match="dynamic parallelism"):
            run(bridge, module.function("parent"), 1, 1, x)
