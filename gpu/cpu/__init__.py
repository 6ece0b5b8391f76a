"""The host executor: a kernel's PTX, translated to C++ and run on the host's cores. It is behind the `cpu` route."""

from ._images import HostImage
from ._module import TARGET, HostFunction, HostModule
from ._sanitizing import Allocation, Poisoned, Region
from ._toolchain import find_compiler

__all__ = [
    "TARGET",
    "Allocation",
    "HostFunction",
    "HostImage",
    "HostModule",
    "Poisoned",
    "Region",
    "find_compiler",
]
