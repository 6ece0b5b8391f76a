"""The host executor: a kernel's PTX, translated to C++ and run on the host's cores. It is behind the `cpu` route."""

from ._images import HostImage
from ._module import TARGET, HostFunction, HostModule
from ._sanitizing import Poisoned, Region, Storage, Watched
from ._toolchain import find_compiler

__all__ = [
    "TARGET", "HostFunction", "HostImage", "HostModule", "Poisoned", "Region", "Storage", "Watched", "find_compiler",
]  # fmt: skip
