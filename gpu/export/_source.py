"""An export's .c file: tables of its kernels, checks of its arguments, and the launches of each build."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from ..code._sizes import Expression, Size
from ._data import Data
from ._interface import Interface, is_number
from ._names import comment, string
from ._plan import ALARM, Build, Code, Plan, Sampled

_OPERATIONS = {"+": "add", "*": "mul", "//": "div", "%": "mod", "min": "min", "max": "max"}


def source(plan: Plan, interface: Interface, data: Data) -> str:
    """The file's text."""
    writers = [
        _BuildWriter(plan, build, f"{interface.name}_{i}", interface, data) for i, build in enumerate(plan.builds)
    ]
    memories = {each.target.memory for build in plan.builds for step in build.steps for each in step.relocations}  # type: ignore[union-attr]
    numbers = f"{len(data.content)}u, {len(plan.own)}u, {interface.name}_builds, {len(writers)}"
    flags = f"{int(ALARM in memories)}, {int(any(port.is_image for port in plan.ports))}"
    largest = [
        f"size[{number}] = info->max_{field.name} > 0 ? info->max_{field.name} : {named.example};"
        for number, (field, named) in enumerate(zip(interface.sizes.values(), interface.named, strict=True))
    ]
    return interface.filled(
        "export.c.in",
        builds="\n".join(writer.text() for writer in writers),
        build_rows=_indented(writer.row for writer in writers),
        program=f"UINT64_C({data.code_id:#x}), UINT64_C({data.layout_id:#x}), {numbers}, {flags}",
        checks=_indented(_checks(plan, interface)),
        choices=_indented(
            f"if (run->build == {i}) {writer.prefix}_launches(run, a);" for i, writer in enumerate(writers)
        ),
        size_count=str(max(writer.size_count for writer in writers)),
        scratch=_indented(
            [*largest, *(f"most = vkcuda_max(most, {writer.prefix}_sizes(size));" for writer in writers)]
        ),
    )


def _checks(plan: Plan, interface: Interface) -> Iterator[str]:
    """Those that all builds share."""
    names = {name: f"a->{field.name}" for name, field in interface.sizes.items()}
    for name, least, most, _ in interface.named:
        words = f"{interface.sizes[name].name} must be from {least} to {most}"
        yield _require(f"{names[name]} >= {least} && {names[name]} <= {most}", "SIZE", words)
    pointers: list[Any] = [each for build in plan.builds for step in build.steps for each in step.relocations]
    for number, (port, field) in enumerate(zip(plan.ports, interface.ports, strict=True)):
        align = max([port.align, *(each.align for each in pointers if each.target[:2] == (number, 0))])
        if port.is_image:
            yield _require(f"a->{field.name} != VK_NULL_HANDLE", "ARGUMENT", f"{field.name} is null")
        elif port.nbytes != 0:
            words = f"{field.name} is null, or is no multiple of {align}"
            yield _require(f"a->{field.name} && a->{field.name} % {align} == 0", "ARGUMENT", words)
    for field in interface.samplers.values():
        yield _require(f"a->{field.name} != VK_NULL_HANDLE", "ARGUMENT", f"{field.name} is null")
    written = {each.target.memory for each in pointers if each.writes}
    for pair in combinations(range(len(plan.ports)), 2):
        one, other = (interface.ports[each].name for each in pair)
        kinds = {plan.ports[each].is_image for each in pair}
        if written.intersection(pair) and len(kinds) == 1:
            first, second = (_size(plan.ports[each].nbytes, names) for each in pair)
            apart = (
                f"a->{one} != a->{other}" if True in kinds else f"vkcuda_apart(a->{one}, {first}, a->{other}, {second})"
            )
            yield _require(apart, "ARGUMENT", f"{one} and {other} overlap, and one of them is written")
    if plan.rate:
        rate = interface.params[plan.rate].name
        yield _require(f"a->{rate} >= 0 && a->{rate} <= 1e38f", "ARGUMENT", f"{rate} must be a number from 0 up")


class _BuildWriter:
    """All its names at file scope start with `prefix`, so that several exports can be compiled as one file."""

    def __init__(self, plan: Plan, build: Build, prefix: str, interface: Interface, data: Data) -> None:
        self._plan, self._build, self.prefix, self._interface, self._data = plan, build, prefix, interface, data
        self._steps: list[Any] = [*build.steps]
        self._kernels: list[Code] = [*dict.fromkeys(step.action.kernel for step in self._steps)]
        self._modules = [*dict.fromkeys(kernel.images for kernel in self._kernels)]
        sizes = [*interface.sizes, *(name for name, _ in build.sizes.derived)]
        self._sizes = {name: f"size[{number}]" for number, name in enumerate(sizes)}
        self.size_count = max(len(sizes), 1)
        self.row = f"{{{prefix}_modules, {prefix}_kernels, {len(self._modules)}, {len(self._kernels)}}},"

    def text(self) -> str:
        prefix, build = self.prefix, self._build
        derived = [f"{self._sizes[name]} = {self._size(value)};" for name, value in build.sizes.derived]
        lines = [
            comment(f"--- For {build.title} ---"),
            "",
            *self._tables(),
            "",
            comment("Works out the sizes that follow from the named ones, and returns the bytes of scratch memory."),
            f"static int64_t {prefix}_sizes(int64_t *size) {{",
            _indented([*(derived or ["(void)size;"]), f"return {self._size(build.scratch)};"]),
            "}",
            "",
            f"static void {prefix}_launches(VkcudaRun *run, const {self._interface.type}Arguments *a) {{",
            _indented(self._body()),
            "}",
        ]
        return "\n".join(lines) + "\n"

    def _tables(self) -> Iterator[str]:
        prefix, modules, kernels = self.prefix, [], []
        for number, images in enumerate(self._modules):
            rows = (f"{{{self._data.offsets[each]}u, {len(each.data)}u, {int(each.is_cubin)}}}" for each in images)
            yield _array(f"VkcudaImage {prefix}_images_{number}", rows)
            modules.append(f"{{{prefix}_images_{number}, {len(images)}}}")
        for number, kernel in enumerate(self._kernels):
            yield _array(f"uint16_t {prefix}_offsets_{number}", map(str, kernel.offsets or [0]))
            shared = kernel.static_shared + max(s.action.geometry[6] for s in self._steps if s.action.kernel == kernel)
            numbers = f"{self._modules.index(kernel.images)}, {shared}, {kernel.size}, {len(kernel.offsets)}"
            kernels.append(f"{{{string(kernel.symbol)}, {numbers}, {prefix}_offsets_{number}}},")
        for number, step in enumerate(self._steps):
            if any(step.data):
                yield _array(f"unsigned char {prefix}_arguments_{number}", map(str, step.data))
        yield _array(f"VkcudaModule {prefix}_modules", modules)
        yield f"static const VkcudaKernel {prefix}_kernels[] = {{\n{_indented(kernels)}\n}};"

    def _body(self) -> Iterator[str]:
        yield f"int64_t size[{self.size_count}];"
        yield from [f"{self._sizes[name]} = a->{field.name};" for name, field in self._interface.sizes.items()] or [
            "(void)a;"
        ]
        words = "these sizes need more memory than there is: raise the largest sizes in the create info"
        yield _require(f"{self.prefix}_sizes(size) <= run->scratch_bytes", "SIZE", words)
        for value, text in self._build.sizes.conditions:
            yield _require(f"{self._size(value)} == 0", "SIZE", f"the sizes must meet {text}")
        for number, (step, barrier) in enumerate(zip(self._steps, self._build.barriers(), strict=True)):
            yield ""
            yield comment(step.action.name)
            lines = [*["vkcuda_barrier(run);"] * barrier, *self._launch(number, step)]
            if any(late.name == self._plan.rate for late in step.late):
                lines = [f"if (a->{self._interface.params[step.late[0].name].name} > 0) {{", _indented(lines), "}"]
            yield from lines

    def _launch(self, number: int, step: Any) -> Iterator[str]:
        ports = self._interface.ports
        block = f"{self.prefix}_arguments_{number}" if any(step.data) else "NULL"
        yield f"vkcuda_begin(run, {self._kernels.index(step.action.kernel)}, {block});"
        for at, target, *_ in step.relocations:
            if isinstance(target.memory, str):
                yield f"vkcuda_address(run, {at}, run->{target.memory}, {self._size(target.start)});"
            elif not self._plan.ports[target.memory].is_image:
                yield f"vkcuda_address(run, {at}, a->{ports[target.memory].name}, {self._size(target.start)});"
            else:
                is_texture = isinstance(target, Sampled)
                sampler = f"a->{self._interface.samplers[target.memory].name}" if is_texture else "VK_NULL_HANDLE"
                yield f"vkcuda_image(run, {at}, a->{ports[target.memory].name}, {sampler});"
        for at, nbytes, value in step.numbers:
            yield from _integer(at, np.dtype(f"i{nbytes}"), self._size(value), "SIZE", "the sizes are too large")
        for late in step.late:
            yield from self._value(late)
        params = {name: f"(int64_t)a->{field.name}" for name, field in self._interface.params.items()}
        yield f"vkcuda_launch(run, {', '.join(_size(each, params | self._sizes) for each in step.action.geometry)});"

    def _value(self, late: Any) -> Iterator[str]:
        name = self._interface.params[late.name].name
        if late.dtype == self._interface.param_types[late.name] or not is_number(late.dtype):
            yield f"vkcuda_bytes(run, {late.offset}, &a->{name}, {late.dtype.itemsize});"
        elif late.dtype.kind == "f":
            yield f"vkcuda_float(run, {late.offset}, {late.dtype.itemsize}, (double)a->{name});"
        else:
            yield from _integer(late.offset, late.dtype, f"a->{name}", "ARGUMENT", f"{name} does not fit {late.dtype}")

    def _size(self, size: Size) -> str:
        return _size(size, self._sizes)


def _integer(at: int, dtype: Any, value: str, code: str, words: str) -> Iterator[str]:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    limits = [f"{value} >= INT64_C({least})"] * (least > -(1 << 63)) + [f"{value} <= INT64_C({most})"] * (
        most < 1 << 62
    )
    if limits:
        yield _require(" && ".join(limits), code, words)
    yield f"vkcuda_integer(run, {at}, {dtype.itemsize}, {value});"


def _size(size: Size, names: Mapping[str, str]) -> str:
    if not isinstance(size, Expression):
        return names[size] if isinstance(size, str) else str(size)
    return reduce(f"vkcuda_{_OPERATIONS[size.operation]}({{}}, {{}})".format, (_size(x, names) for x in size.operands))


def _require(condition: str, code: str, words: str) -> str:
    return f"vkcuda_require(run, {condition}, VKCUDA_ERROR_{code}, {string(words)});"


def _array(declaration: str, items: Iterable[str]) -> str:
    return textwrap.fill(f"static const {declaration}[] = {{{', '.join(items)}}};", 120, subsequent_indent="    ")


def _indented(lines: Iterable[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")
