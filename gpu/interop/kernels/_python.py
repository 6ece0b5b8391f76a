"""Kernels written in Python on a bridge. Each launch finds, or makes, the ordinary module that suits its arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._errors import ArgumentError, show
from ..._lifetime import Record, creation
from .._routes import Routes
from ..order._tracker import Tracker
from ._module import Function, Module

if TYPE_CHECKING:
    from ...code.cuda._module import ModuleCode
    from ...code.cuda.foreign._python import PythonKernel


class PythonModule(Module):
    """A kernel of Warp's, Numba-CUDA's or Triton's. It has no code of its own, and owns the modules that have."""

    @creation
    def __init__(self, tracker: Tracker, routes: Routes, kernel: PythonKernel, label: str | None) -> None:
        self._tracker, self._routes, self._python = tracker, routes, kernel
        self._functions: dict[ModuleCode, Function] = {}
        self._record = Record("Module", label or kernel.name, needs=[tracker.queues._record], group=tracker.record)

    @property
    def kernel_names(self) -> tuple[str, ...]:
        return self._python.kernel_names

    def function(self, name: str | None = None) -> Function:
        self._check_open()
        if name is not None and name not in self.kernel_names:
            raise ArgumentError(f"{self._name()} has no kernel {show(name)}: it has {', '.join(self.kernel_names)}")
        return PythonFunction(self, name or self.kernel_names[0])

    def _name(self) -> str:
        return f"Module {self.label!r}"

    def _symbol_size(self, name: str) -> int:
        raise ArgumentError(f"{self._name()} is written in Python, so it has no variable {show(name)}")

    @creation
    def _load_function(self, code: ModuleCode) -> Function:
        """Two threads may both load the same code. Both copies then work, and both go with this module."""
        with Module(self._tracker, self._routes, code, None, self.label) as module:
            self._record.own(function := module.function())
        return self._functions.setdefault(code, function)


class PythonFunction(Function):
    """One of a `PythonModule`'s kernels."""

    _module: PythonModule

    @creation
    def __init__(self, module: PythonModule, name: str) -> None:
        self._module, self._which = module, name
        self._record = Record("Function", name, needs=[module], group=module._tracker.record)

    @property
    def name(self) -> str:
        return self._which

    def specialise(self, grid: Any, block: Any, args: tuple[Any, ...]) -> tuple[Function, Any, Any, tuple[Any, ...]]:
        """The same launch, of an ordinary function. Blocks to compile it. The caller holds this function's record."""
        module = self._module
        code, grid, block, args = module._python.specialise(self._which, grid, block, args)
        return module._functions.get(code) or module._load_function(code), grid, block, args

    def _name(self) -> str:
        return f"Function {self.label!r}"

    def _details(self) -> str:
        return f"of {self._module._python.file}"
