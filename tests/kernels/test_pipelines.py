"""What an asynchronous copy brings is there once it has been waited for, and not before."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu

from .launching import load, run

KERNELS = ["primitives", "group", "with_barrier", "block_pipeline", "redundant"]
X = np.arange(5 * 256, dtype="f4").reshape(5, 64, 4)


def total(bridge, name, fault):
    y = bridge.zeros((64, 4), "f4")
    run(bridge, load(bridge, "pipelined.cu").function(name), 1, 64, bridge.array(X), y, len(X), fault)
    return y.numpy()


@pytest.mark.parametrize("name", KERNELS)
def test_a_pipeline_that_waits(auto_bridge, name):
    assert_array_equal(total(auto_bridge, name, 0), X.sum(axis=0)[::-1])


@pytest.mark.routes("cpu")
@pytest.mark.parametrize(("name", "fault"), [*((name, 1) for name in KERNELS), ("primitives", 2), ("primitives", 3)])
def test_a_missing_wait_never_passes(bridge, sanitize, name, fault):
    if not sanitize:
        assert np.isnan(total(bridge, name, fault)).any()
        return
    finding = "a race" if fault == 3 else r"an unfinished copy: .* the asynchronous copy at \S*pipelined\.cu:\d+"
    with pytest.raises(gpu.KernelError, match=finding):
        total(bridge, name, fault)
