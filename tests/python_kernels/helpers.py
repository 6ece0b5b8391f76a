import inspect
import re

import numpy as np
import pytest

import gpu


def random(*shape, dtype="f4"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def launch(bridge, kernel, grid, block, *arguments, name=None, constants=None, shared_bytes=None):
    """Run one launch, in the queue if that is the bridge's route."""
    function = bridge.module(kernel, constants=constants).function(name)
    with bridge.record() as work:
        work.launch(function, grid, block, *arguments, shared_bytes=shared_bytes)
    work.submit().wait()


def finds(function, report):
    """Expect a report that names the line of a Python function which is marked as faulty."""
    lines, first = inspect.getsourcelines(function)
    [line] = [number for number, text in enumerate(lines, first) if text.endswith("# faulty\n")]
    return pytest.raises(gpu.KernelError, match=rf"(?s)(?=.*{re.escape(inspect.getfile(function))}:{line}\b).*{report}")
