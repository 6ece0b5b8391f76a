"""Kernels and networks in the queue of a SlangPy program. Importing this module imports SlangPy."""

from importlib.util import find_spec as _find_spec

if _find_spec("slangpy") is None:
    raise ModuleNotFoundError("gpu.slangpy needs SlangPy: pip install 'vkcuda[slang]'", name="slangpy")

from ._device import adopt, semaphore
from ._resources import buffer, image

__all__ = ["adopt", "buffer", "image", "semaphore"]
