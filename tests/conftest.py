import importlib.util
import os
import tempfile

import pytest

os.environ.setdefault("VKCUDA_CACHE_DIR", os.path.join(tempfile.gettempdir(), "vkcuda-tests"))


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*what): what a test needs")


def _standin():
    return bool(importlib.util.find_spec("tests.support.standin")) and importlib.import_module(
        "tests.support.standin"
    ).active()


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for what in mark.args:
            if what in ("cuda", "driver", "standin"):
                import gpu.cuda

                real = not _standin() and bool(gpu.cuda.devices())
                if not {"cuda": real, "driver": real or _standin(), "standin": _standin()}[what]:
                    (pytest.fail if item.config.getoption("--require-gpu") and what != "standin" else pytest.skip)(what)
            elif not importlib.util.find_spec(what):
                pytest.skip(what)
