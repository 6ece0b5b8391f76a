"""Triton's launch convention. It is no public interface of Triton's; this follows versions 3.6 to 3.9."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...._errors import ArgumentError, UnsupportedError, show
from ..._scalars import plain
from .._module import ModuleCode, from_content
from ..binaries._contents import Entry
from ..binaries._types import VOID, CType, number, pointer
from ..kernels._arguments import Packer, Scalar, make_packer
from ..kernels._binary import Hints
from ..kernels._kernel import AdaptedKernel
from ._python import python_files

_WARP = 32
DTYPES = {
    "i1": "?", "u1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "u8": "u1", "u16": "u2", "u32": "u4",
    "u64": "u8", "fp16": "f2", "bf16": "bfloat16", "fp32": "f4", "f32": "f4", "fp64": "f8",
    "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2",
}  # fmt: skip


class _Argument(NamedTuple):
    """An argument of the Python function, or a member of one that is a tuple."""

    name: str
    type: CType | None
    """None if its value was compiled in."""
    value: object
    multiple: int
    optional: bool
    """Declared `tl.constexpr`."""


class TritonKernel(AdaptedKernel):
    """Takes the Python function's arguments in order, with all of its `tl.constexpr` ones or with none."""

    def __init__(self, entry: Entry, arguments: list[_Argument], metadata: Any) -> None:
        self._arguments = arguments
        required = [argument for argument in arguments if not argument.optional]
        self._forms = {len(form): _split(form) for form in (required, arguments)}
        self._nested = any("[" in argument.name for argument in arguments)
        entry = replace(
            entry,
            required_block=(metadata.num_warps * _WARP, 1, 1),
            cooperative=bool(getattr(metadata, "launch_cooperative_grid", False)),
        )
        super().__init__(entry, entry.symbol, entry.symbol)
        self._own_shared = metadata.shared

    def received(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Drop the arguments that were compiled in, after checking them. The hidden scratch pointers stay null."""
        if self._nested:
            args = tuple(leaf for _, leaf in leaves(args))
        if len(args) not in self._forms:
            names = ", ".join(f"[{a.name}]" if a.optional else a.name for a in self._arguments)
            counts = " or ".join(map(str, self._forms))
            raise ArgumentError(f"{self.name}({names}) takes {counts} arguments, not {len(args)}")
        passed, compiled_in = self._forms[len(args)]
        for position, argument in compiled_in:
            given = _constant(args[position])
            if hasattr(given, "shape") or not (given is argument.value or given == argument.value):
                raise ArgumentError(
                    f"{self.name} was compiled for {argument.name}={argument.value!r}, not {show(given)}: compile it "
                    "with this value"
                )
        return tuple([args[position] for position in passed])

    def _make_packers(self) -> list[Packer]:
        passed = [(argument, argument.type) for argument in self._arguments if argument.type]
        sizes = [parameter.size for parameter in self.parameters]
        if sizes[: len(passed)] != [kind.size for _, kind in passed] or sizes[len(passed) :] not in ([], [8], [8, 8]):
            raise UnsupportedError(
                f"the parameters of the Triton kernel {self.name} do not match its signature: this version of Triton "
                "launches kernels in a way that is not known here (3.6 to 3.9 are)"
            )
        packers = []
        for (argument, kind), parameter in zip(passed, self.parameters, strict=False):
            typed, what = parameter._replace(type=kind), f"argument {argument.name} ({kind.spelling}) of {self.name}"
            packers.append(
                make_packer(typed, what) if kind.dtype is None else Scalar(typed, what, kind.dtype, argument.multiple)
            )
        return packers


def from_triton(kernel: Any) -> ModuleCode:
    """The code of a CompiledKernel."""
    name = kernel.metadata.name
    if "cubin" not in kernel.asm:
        raise UnsupportedError(f"the Triton kernel {name} was not compiled for an NVIDIA GPU")
    ptx = from_content(_with_true_lines(kernel.asm["ptx"]), name) if "ptx" in kernel.asm else None
    home = Path(getattr(sys.modules.get("triton"), "__file__", "triton/")).parent / "language"
    hints = replace(_hints(kernel), files=python_files(kernel.asm.get("ptx", ""), home))
    return replace(from_content(kernel.asm["cubin"], name), hints=hints, as_ptx=ptx)


def _with_true_lines(ptx: str) -> str:
    """LLVM counts on through the lines of an inline assembly, as if they stood in the Python file too."""
    return re.sub(r"(?s)// begin inline asm.*?// end inline asm", lambda asm: re.sub(r"\.loc\s.*", "", asm[0]), ptx)


def _hints(kernel: Any) -> Hints:
    """How to launch a CompiledKernel. Raises `UnsupportedError` if it needs what only Triton's own launcher gives."""
    metadata, source = kernel.metadata, kernel.src

    def refuse(reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"the Triton kernel {metadata.name} {reason}, or launch it with Triton inside on_cuda()"
        )

    if getattr(metadata, "global_scratch_size", 0) or getattr(metadata, "profile_scratch_size", 0):
        raise refuse("needs scratch memory: compile it without tensor descriptors and profiling")
    if getattr(metadata, "num_ctas", 1) != 1:
        raise refuse("runs in clusters: compile it with num_ctas=1")
    function = getattr(source, "fn", None)
    names = getattr(function, "arg_names", None) or list(source.signature)
    declared = {parameter.name for parameter in getattr(function, "params", ()) if parameter.is_constexpr}
    constants, attributes = getattr(source, "constants", {}), getattr(source, "attrs", {})
    arguments = []
    for path, spelling in leaves(source.signature.get(name, "constexpr") for name in names):
        name = str(names[path[0]]) + "".join(f"[{index}]" for index in path[1:])
        multiple = dict(attributes.get(path, ())).get("tt.divisibility", 1)
        kind = None if spelling == "constexpr" or path in constants else _type(spelling, multiple)
        if kind is VOID:
            raise refuse(f"takes a {spelling} as {name}: pass it pointers and scalars only")
        optional = names[path[0]] in declared
        if isinstance(value := _constant(constants.get(path)), tuple):  # a launch flattens every tuple
            arguments += [
                _Argument(f"{name}{list(at)}", None, _constant(each), 1, optional) for at, each in leaves(value)
            ]
        else:
            arguments.append(_Argument(name, kind, value, multiple, optional))
    return Hints(default=metadata.name, make_kernel=partial(TritonKernel, arguments=arguments, metadata=metadata))


def _constant(value: Any) -> Any:
    """A value without the `tl.constexpr` or the NumPy type around it."""
    return plain(value.value if type(value).__name__ == "constexpr" else value)


def _type(spelling: str, multiple: int) -> CType:
    """From the likes of "i32", "*fp16" and "*kfp32" (const). VOID if there is no way to pass one."""
    name = spelling.removeprefix("*").removeprefix("k")
    element = number(name, DTYPES[name]) if name in DTYPES else VOID
    if not spelling.startswith("*"):
        return element
    return pointer(replace(element, spelling=name, align=max(element.align, multiple), const=spelling[1] == "k"))


def leaves(items: Iterable[Any], path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The members of nested tuples, each with its indices."""
    for index, item in enumerate(items):
        if isinstance(item, tuple):
            yield from leaves(item, (*path, index))
        else:
            yield (*path, index), item


def _split(form: list[_Argument]) -> tuple[list[int], list[tuple[int, _Argument]]]:
    """The positions of the arguments that the kernel receives, and the others with theirs."""
    numbered = list(enumerate(form))
    return [position for position, a in numbered if a.type], [(position, a) for position, a in numbered if not a.type]
