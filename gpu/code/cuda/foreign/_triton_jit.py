"""Triton's `@jit` functions, specialised as Triton's launcher does it and compiled with no driver."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from ...._array import DeviceArray
from ...._dtypes import DType, as_dtype
from ...._errors import ArgumentError, UnsupportedError, show
from ..._packed import Param
from ..._scalars import refuse
from .._module import ModuleCode
from ._python import Generated, PythonKernel, Specialised
from ._triton import DTYPES, from_triton, leaves

_SPELLINGS = {as_dtype(dtype): spelling for spelling, dtype in DTYPES.items() if spelling not in ("i1", "f32")}
_MULTIPLE = 16
_COMPILED_IN = (str, triton.JITFunction, triton.language.dtype, triton.language.constexpr)


@dataclass(frozen=True)
class _Fact:
    """What the code assumes about one argument."""

    spelling: str
    value: object = None
    """If it is compiled in."""
    multiple: bool = False
    """Whether it, or its address, is a multiple of 16."""

    def key(self) -> tuple[object, ...]:
        """Tells 1 from 1.0 and True, and takes a list. Two functions of one name differ by their identity."""
        return self.spelling, self.multiple, id(self.value) if callable(self.value) else repr(self.value)


class TritonFunction(PythonKernel):
    """`constants` are what a launch in Triton passes by keyword: parameters, and options such as `num_warps`."""

    def __init__(self, kernel: Any, constants: object) -> None:
        if not isinstance(constants, Mapping):
            raise ArgumentError(f"constants= takes a dict, not {show(constants)}")
        self._wrappers = []
        """`autotune` and `heuristics`, the outermost first."""
        while not isinstance(kernel, triton.JITFunction):
            if not hasattr(kernel, "configs") and not hasattr(kernel, "values"):
                raise UnsupportedError("this Triton kernel is interpreted, so it has no code: unset TRITON_INTERPRET")
            self._wrappers.append(kernel)
            kernel = kernel.fn
        super().__init__(kernel.fn)
        self._function, self._constants = kernel, dict(constants)
        options = vars(make_backend(GPUTarget("cuda", 80, 32)).parse_options({}))
        if unknown := [name for name in constants if name not in (*kernel.arg_names, *options)]:
            raise ArgumentError(
                f"constants= names {show(unknown[0])}, which is neither one of Triton's options nor a parameter of "
                f"{self.name}({', '.join(kernel.arg_names)})"
            )
        self._supplied = set(constants)
        for wrapper in self._wrappers:
            self._supplied |= set(wrapper.configs[0].kwargs if hasattr(wrapper, "configs") else wrapper.values)

    def specialise(self, name: str, grid: Any, block: Any, args: tuple[Any, ...]) -> Specialised:
        given = self._bind(args)
        bound = {each.name: given.pop(each.name) for each in self._function.params}
        facts = tuple(self._facts(each, bound[each.name]) for each in self._function.params)
        key = (*((path, fact.key()) for path, fact in leaves(facts)), repr(_spellings(facts)), repr(given))
        code = self.once(key, lambda: self._code(facts, given))
        return Specialised(code, grid(bound) if callable(grid) else grid, block, tuple(bound.values()))

    def _bind(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """The value of every parameter, and the options."""
        parameters = self._function.params
        names = [each.name for each in parameters if each.name not in self._supplied]
        given = dict(zip(names, args, strict=False)) | self._constants
        defaults = {each.name: each.default for each in parameters if each.default is not inspect.Parameter.empty}
        missing = [name for name in names if name not in given and name not in defaults]
        if missing and set(missing) <= {each.name for each in parameters if each.is_constexpr}:
            raise ArgumentError(
                f"{self.name} has no value for {', '.join(missing)}: pass constants={{{missing[0]!r}: ...}} to module()"
            )
        if missing or len(args) > len(names):
            self.check_count(names, args)
        for wrapper in self._wrappers:
            if hasattr(wrapper, "configs"):
                given = self._configuration(wrapper, given) | given
            else:
                given |= {key: rule(defaults | given) for key, rule in wrapper.values.items() if key not in given}
        return defaults | given

    def _configuration(self, tuner: Any, given: dict[str, Any]) -> dict[str, Any]:
        """Nothing is timed, so `autotune` gives its first configuration, among those that agree with `constants`."""
        if (
            all(name in self._constants for config in tuner.configs for name in config.kwargs)
            and tuner.configs[0].kwargs
        ):
            configs = tuner.configs  # the caller has chosen, and needs no hook
        else:
            configs = (
                tuner.early_config_prune(tuner.configs, given, **given) if tuner.early_config_prune else tuner.configs
            )
            if not configs or any(config.pre_hook for config in configs):
                raise UnsupportedError(
                    f"{self.name} is tuned with a pre_hook, or has no configuration for these arguments: give "
                    f"{', '.join(tuner.configs[0].kwargs)} in constants="
                )
        agreeing = (
            each for each in configs if all(given.get(key, value) == value for key, value in each.all_kwargs().items())
        )
        return dict(next(agreeing, configs[0]).all_kwargs())

    def _facts(self, parameter: Any, value: Any) -> Any:
        """What the code may assume about an argument: a `_Fact`, or for a tuple a tuple of such."""
        if parameter.is_constexpr:
            if isinstance(value, Param | DeviceArray):
                refuse(value, f"argument {parameter.name} of {self.name}", "a constant, since it is a tl.constexpr")
            return _Fact("constexpr", value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, tuple):
            members = [self._facts(parameter, each) for each in value]
            return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
        declared = parameter.annotation_type
        free = not parameter.do_not_specialize
        aligned = free and not parameter.do_not_specialize_on_alignment
        if isinstance(value, DeviceArray):
            spelling = declared or f"*{'k' * parameter.is_const}{self._spelling(value.dtype, parameter.name)}"
            return _Fact(spelling, multiple=aligned and value._start % _MULTIPLE == 0)
        if isinstance(value, Param):
            return _Fact(declared or self._spelling(self.dtype_of(value, parameter.name), parameter.name))
        if isinstance(value, np.generic):
            return _Fact(declared or self._spelling(value.dtype, parameter.name))
        if isinstance(value, bool | float):
            return _Fact(declared or ("u1" if isinstance(value, bool) else "fp32"))
        if isinstance(value, int):
            if value == 1 and free and not declared:
                return _Fact("constexpr", 1)
            spelling = declared or ("i32" if -(1 << 31) <= value < 1 << 31 else "i64" if value < 1 << 63 else "u64")
            return _Fact(spelling, multiple=aligned and spelling[0] in "iu" and value % _MULTIPLE == 0)
        if value is not None and not isinstance(value, _COMPILED_IN):
            refuse(value, f"argument {parameter.name} of {self.name}", "a buffer, a number, None or a tuple of those")
        return _Fact("constexpr", value)

    def _spelling(self, dtype: DType, name: str) -> str:
        if dtype not in _SPELLINGS:
            raise ArgumentError(f"argument {name} of {self.name} is of {dtype}, for which Triton has no type")
        return _SPELLINGS[dtype]

    def _code(self, facts: tuple[Any, ...], options: dict[str, Any]) -> ModuleCode:
        function = self._function
        signature = dict(zip(function.arg_names, map(_spellings, facts), strict=True))
        constants = {path: fact.value for path, fact in leaves(facts) if fact.spelling == "constexpr"}
        attributes = {path: [["tt.divisibility", _MULTIPLE]] for path, fact in leaves(facts) if fact.multiple}
        if getattr(function, "is_gluon", bool)():
            from triton.experimental.gluon._runtime import GluonASTSource as Source
        else:
            Source = ASTSource

        @functools.cache
        def generate(target: int, driver_version: int | None) -> ModuleCode:
            with self.compiling("Triton"):
                source = Source(function, signature, constants, attributes)
                # Triton's cache would give a copy of this file the line information of the original.
                key = f"{source.hash()}-{function.fn.__code__.co_filename!a}"
                source.hash = lambda: key
                settings = {"debug": bool(function.debug)} | options
                return from_triton(triton.compile(source, GPUTarget("cuda", target, 32), settings))

        return Generated(self.name, "ptx", generate=generate)


def _spellings(facts: Any) -> Any:
    if isinstance(facts, _Fact):
        return facts.spelling
    members = map(_spellings, facts)
    return type(facts)(*members) if hasattr(facts, "_fields") else tuple(members)
