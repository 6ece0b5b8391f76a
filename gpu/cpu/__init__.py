"""The host executor: CUDA C++ built by the host's compiler and run on its cores. It is behind the `cpu` route."""

from ._module import HostFunction, HostModule
from ._source import TARGET
from ._toolchain import find_compiler

__all__ = ["TARGET", "HostFunction", "HostModule", "find_compiler"]
