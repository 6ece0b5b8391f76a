import shutil

import pytest

from gpu.cpu import find_compiler


@pytest.fixture(params=["default", "portable", "clang"])
def any_compiler(request, monkeypatch):
    """Each way to build the runtime. "portable" forces the fibres that processors other than x86-64 use."""
    if request.param == "portable":
        monkeypatch.setenv("CXX", f"{find_compiler()} -DVKCUDA_PORTABLE_FIBRES")
    elif request.param == "clang":
        monkeypatch.setenv("CXX", shutil.which("clang++") or pytest.skip("clang++ is not installed"))
