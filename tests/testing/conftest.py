from pathlib import Path

import pytest

import gpu


@pytest.fixture
def checked(device, route):
    with gpu.testing.CheckedBridge(device, route=route) as bridge:
        yield bridge


@pytest.fixture
def launch(checked):
    """Runs one of kernels.cu's kernels on the checked bridge."""
    module = checked.module(Path(__file__).with_name("kernels.cu"))

    def launch(name, grid, block, *arguments):
        with checked.record() as work:
            work.launch(module.function(name), grid, block, *arguments)
        work.submit()
        work.close()

    return launch
