"""An export's header: the struct of its arguments, and its functions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import DType
from .._errors import UnsupportedError
from ..networks._shapes import UNBOUNDED
from ._names import comment, identifier
from ._plan import Plan, Sampled


class Field(NamedTuple):
    """A member of the arguments."""

    kind: str
    name: str
    remark: str
    length: int | None = None
    """If it is an array."""

    def __str__(self) -> str:
        return f"    {self.kind} {self.name}{f'[{self.length}]' * (self.length is not None)}; {comment(self.remark)}"


class Interface:
    """The C names of an export and of its arguments."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.name, self.type = name, "".join(word.capitalize() for word in name.split("_"))
        self._title, taken = plan.title, set[str]()
        targets: Any = (each.target for build in plan.builds for step in build.steps for each in step.relocations)
        sampled = {target.memory for target in targets if isinstance(target, Sampled)}
        self.ports = [
            Field("VkImageView" if each.is_image else "VkDeviceAddress", identifier(each.name, taken), each.description)
            for each in plan.ports
        ]
        self.samplers = {
            port: Field("VkSampler", identifier(f"{self.ports[port].name}_sampler", taken), "for its texture")
            for port in sorted(sampled)
        }
        self.named = plan.builds[0].sizes.named
        self.sizes = {
            name: Field("int64_t", identifier(name, taken), f"from {least}" + f" to {most}" * (most < UNBOUNDED))
            for name, least, most, _ in self.named
        }
        self.param_types = {name: _common_type(name, dtypes) for name, dtypes in plan.params.items()}
        self.params = {
            name: _param(
                identifier(name, taken),
                dtype,
                "the learning rate, or 0 for the optimizer's own" if name == plan.rate else "",
            )
            for name, dtype in self.param_types.items()
        }

    @property
    def fields(self) -> list[Field]:
        """In the order of the struct."""
        return [*self.ports, *self.samplers.values(), *self.sizes.values(), *self.params.values()]

    def header(self) -> str:
        """The text of the .h file."""
        largest = [
            Field("int64_t", f"max_{self.sizes[each.name].name}", f"the largest that is recorded; 0 for {each.example}")
            for each in self.named
        ]
        return self.filled(
            "export.h.in",
            GUARD=f"VKCUDA_EXPORT_{self.name.upper()}_H",
            largest="".join(f"{each}\n" for each in largest),
            arguments="\n".join(map(str, self.fields or [Field("char", "unused", "C has no empty structs")])),
        )

    def filled(self, template: str, **parts: str) -> str:
        """One of the package's templates, with this export's names and these parts."""
        text = Template(Path(__file__).with_name(template).read_text())
        title = comment(f"{self._title}, exported by vkcuda. Do not edit: export it again.")
        return text.substitute(parts, name=self.name, Name=self.type, title=title)


def is_number(dtype: DType) -> bool:
    """Whether C has this type, and converts to and from it."""
    return dtype.kind in "iub" or dtype in (np.float32, np.float64)


def _common_type(name: str, dtypes: Sequence[DType]) -> DType:
    """A param that kernels take as numbers of several types is converted for each."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if not all(map(is_number, dtypes)):
        raise UnsupportedError(
            f"gpu.param({name!r}) is used as {' and as '.join(map(str, set(dtypes)))}: use two params"
        )
    return np.dtype("i8" if any(each.kind != "f" for each in dtypes) else "f8")


def _param(name: str, dtype: DType, remark: str) -> Field:
    element, count = dtype.base, int(np.prod(dtype.shape)) if dtype.shape else None
    if element.kind == "V" and element.name.startswith("void"):
        return Field("unsigned char", name, "the bytes of the kernel's struct", dtype.itemsize)
    if not is_number(element):
        return Field("unsigned char", name, f"the bits of {element}", dtype.itemsize)
    integer = f"{'u' * (element.kind != 'i')}int{8 * element.itemsize}_t"
    return Field({"float32": "float", "float64": "double"}.get(element.name, integer), name, remark or "a param", count)
