"""Runs kernels through `HostModule` on NumPy arrays, with no Vulkan."""

import numpy as np

from gpu.code.cuda._module import load
from gpu.cpu import HostModule


class Host:
    """A module whose kernels are called as `host.launch(name, grid, block, *args)`."""

    def __init__(self, source=None, *, path=None, **options):
        self.module = HostModule(load(path, source=source, **options))
        self.binary = self.module.binary

    def launch(self, name, grid, block, *args, shared_bytes=0):
        kernel = self.binary.kernel(name)
        data, *_ = kernel.pack(tuple(a.ctypes.data if isinstance(a, np.ndarray) else a for a in args), None)
        self.module.function(kernel).launch(kernel.geometry(grid, block, shared_bytes), data)

    def ints(self, name, grid, block, *args, count=None, shared_bytes=0):
        """Launch a kernel whose first parameter is its output: `count` ints, or one for each thread."""
        out = np.zeros(count or np.prod(grid) * np.prod(block), "i4")
        self.launch(name, grid, block, out, *args, shared_bytes=shared_bytes)
        return out
