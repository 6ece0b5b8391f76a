"""What a compute shader, or the stages of a pipeline together, take from the caller."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..._dtypes import DType, whole_number
from ..._errors import ArgumentError, UnsupportedError, show
from .._packed import ArgumentBlock, Param
from ._shader import ShaderCode
from ._stages import connect
from .arguments._bindings import Matched, Values, find, match
from .arguments._descriptors import IMAGE_FORMATS, Binding, merge_bindings
from .arguments._records import block_dtype, closed, struct_dtypes
from .arguments._values import Block, is_sequence, merge_members
from .spirv._edit import Editor
from .spirv._loops import watch_loops
from .spirv._portability import declare_format, suit_old_drivers
from .spirv._specialize import as_constants
from .spirv._subpass import read_as_textures
from .spirv._types import Array, Member, Struct
from .spirv._words import Damaged, Decoration

_MOST_LANES = 16
"""The most invocations that lavapipe runs side by side, as the lanes of one vector."""
_PARAMETERS = "EntryPointParams"
"""Slang's push constant block for the uniform parameters of an entry point."""


class Reports(NamedTuple):
    """The device addresses through which a stage is to report its printf calls, and loops that were cut short."""

    log: int | None = None
    loops: int | None = None


class Interface:
    """The bindings, push constants and specialization of some stages. `link` gives the SPIR-V for a driver."""

    def __init__(self, stages: Sequence[ShaderCode], constants: Mapping[Any, object] | None = None) -> None:
        self.stages = {code.stage: code for code in stages}
        self.owner = " and ".join(code.owner for code in stages)
        self._locations = connect(self.stages["vertex"], self.stages["fragment"]) if len(stages) == 2 else {}
        self.specials = {c.stage: c.specializer.specialize(each) for c, each in self._split(as_constants(constants))}
        strict = all(code.module.is_glsl for code in stages)
        self.bindings = merge_bindings((each for code in stages for each in code.bindings), strict=strict)
        self.places = _places(self.bindings)
        """For each binding that the code uses, the binding number that the driver sees."""
        self.open_arrays = [binding for binding in self.bindings if binding.used and not binding.count]

        self._shifts = _push_shifts(stages)
        members = (m._replace(offset=m.offset + self._shifts[c.stage]) for c in stages for m in c.push.members)
        self.push = Block(merge_members(members, f"the push constants of {self.owner}"), "push", self.owner)
        self._blocks: dict[Binding, Block] = {}
        self._names = {name for binding in self.bindings for name in binding.names}
        self._loose = [binding for binding in self.bindings if binding.loose is not None]
        self._uniforms = {member.name for binding in self._loose for member in binding.blocks[0].members}
        self._parameters = {m.name for code in stages if code.push.name == _PARAMETERS for m in code.push.members}
        self._groups = {name.partition(".")[0] for name in self._names if "." in name}
        self._declared = {name for code in stages for name in code.declared}
        self._taken = self._names | self._uniforms | self._parameters | self._groups | self._declared

    def takes(self, name: str) -> bool:
        """Whether a keyword names something of the shader's."""
        return name in self._taken

    @cached_property
    def is_plain(self) -> bool:
        """Whether every argument is a binding or in the push constants, with no uniforms to gather."""
        return not (self._loose or self._parameters or self._groups or self._declared)

    def assign(
        self,
        positional: Sequence[object],
        named: Mapping[str, object],
        push: object,
        what: str,
        keywords: Collection[str],
    ) -> tuple[Matched, object]:
        """Pair the arguments with bindings, and return those pairs and the push constants.

        Uniforms that were given one by one are gathered into their blocks. `keywords` are those of the call itself.
        If the shader has something with one of those names, the user passes it with an underscore after the name.
        """
        if not (clashes := sorted(self._taken.intersection(keywords))):
            return self._assign(positional, named, push, what, keywords)
        spellings = {f"{name}_": name for name in clashes if not self.takes(f"{name}_")}
        named = {spellings.get(name, name): value for name, value in named.items()}
        try:
            matched, push = self._assign(positional, named, push, what, keywords)
            if lacking := [name for name in clashes if self._lacks_value(name, matched, push)]:
                raise ArgumentError(f"{what} lacks a value for {lacking[0]!r}")
        except ArgumentError as error:
            advice = (
                f". {name}= belongs to this call, so pass the shader's {name!r} as {spelling}="
                for spelling, name in spellings.items()
                if name not in named
            )
            raise ArgumentError(f"{error}{''.join(advice)}") from None
        return matched, push

    def _lacks_value(self, name: str, matched: Matched, push: object) -> bool:
        """Whether a uniform that the code needs is missing from the values that were given by name."""
        blocks = [given[0].given for b, given in matched if name in (b.loose or ()) and isinstance(given[0], Values)]
        blocks += [push or {}] if name in self._parameters and not is_sequence(push) else []
        return any(isinstance(values, Mapping) and name not in values for values in blocks)

    def _assign(
        self,
        positional: Sequence[object],
        named: Mapping[str, object],
        push: object,
        what: str,
        keywords: Collection[str],
    ) -> tuple[Matched, object]:
        if self.is_plain:
            return match(self.bindings, positional, named, what, keywords), push
        keywords = [*keywords, *self._uniforms, *self._parameters]
        resources, values = {}, {}
        for name, value in self._flattened(named):
            if name in self._uniforms | self._parameters and not self._is_binding(name):
                values[name] = value
            # Any other name that the shader takes is of something unused, which the compiler has dropped.
            elif name in self._names or not self.takes(name.partition(".")[0]):
                resources[name] = value
        pushed = {member.name for member in self.push.members}
        if isinstance(push, Mapping):
            if twice := values.keys() & push.keys():
                raise ArgumentError(f"{what} was given {min(twice)!r} twice")
            values |= {name: value for name, value in push.items() if name in self._uniforms}
            push = {
                name: v for name, v in push.items() if name in pushed or name not in self._uniforms | self._declared
            }
        elif push is not None and not pushed and len(self._loose) == 1 and not values:
            resources[self._loose[0].name], push = push, None
        if parameters := {name: value for name, value in values.items() if name in self._parameters}:
            if not isinstance(push, Mapping | None):
                raise ArgumentError(f"{what} was given {min(parameters)!r} by name, so push= must be a dict")
            push = {**(push or {}), **parameters}
        bindings, gathered = list(self.bindings), []
        for binding in self._loose:
            own = {m.name: values[m.name] for m in binding.blocks[0].members if m.name in values}
            if own:
                bindings.remove(binding)
                gathered += match([binding], [own], {}, what)
        matched = match(bindings, positional, resources, what, keywords) + gathered
        return sorted(matched, key=lambda each: self.bindings.index(each[0])), push

    def block_arguments(self, binding: Binding, values: object) -> ArgumentBlock:
        """A uniform block with these values. One with a single member also takes that member's value."""
        if binding not in self._blocks:
            self._blocks[binding] = self._block(binding)
        block = self._blocks[binding]
        if len(block.members) == 1 and not isinstance(values, Param):
            only = block.members[0]
            if isinstance(values, Mapping):
                whole = only.name in values or not isinstance(only.type, Struct)
            else:
                whole = isinstance(values, tuple) and len(values) == 1 and _is_one_value(only, values[0])
            values = values if whole else (values,)
        return block.arguments(values)

    def dtype(self, name: str, length: int) -> DType:
        """The dtype of a binding's block, of a struct, or of the push constants."""
        length = whole_number(length, "length", 0, (1 << 31) - 1)
        if not isinstance(name, str):
            raise ArgumentError(f"dtype takes the name of a binding or a struct, not {show(name)}")
        owners = [binding for binding in self.bindings if binding.blocks and name in binding.names]
        try:
            # A block's type gives a name to each binding of that type, and may also be a struct inside others.
            if self._is_binding(name) and owners:
                return block_dtype(self._merged(find(owners, name, self.owner)), length)
            structs = self._structs()
            found = [block_dtype(self._merged(binding), length) for binding in owners]
        except ArgumentError:
            raise
        except ValueError as error:
            raise UnsupportedError(f"NumPy cannot describe {name} of {self.owner}: {error}") from None
        if not (found := list(dict.fromkeys(found + structs.get(name, [])))):
            known = [*(binding.name for binding in self.bindings if binding.blocks), *filter(str.isidentifier, structs)]
            raise ArgumentError(f"{self.owner} has no block or struct {name!r}: it has {', '.join(known) or 'none'}")
        if any(each.fields != found[0].fields for each in found):
            raise ArgumentError(f"{self.owner} lays {name} out in {len(found)} ways: name the binding instead")
        return max(found, key=lambda each: each.itemsize)

    def link(
        self, stage: str, lengths: Mapping[Binding, int], formats: Mapping[Binding, str], reports: Reports
    ) -> bytes:
        """A stage's SPIR-V, with the places, array `lengths` and push offsets of this interface.

        `formats` are declared for storage images.
        """
        code = self.stages[stage]
        try:
            return self._link(code, lengths, formats, reports)
        except (Damaged, LookupError, StopIteration, ValueError):  # damage in code that reflection does not read
            raise code.damaged("an instruction is out of place, or has the wrong operands") from None

    def _link(
        self, code: ShaderCode, lengths: Mapping[Binding, int], formats: Mapping[Binding, str], reports: Reports
    ) -> bytes:
        stage, editor = code.stage, Editor(code.module)
        suit_old_drivers(editor)
        read_as_textures(editor)
        for binding in self.bindings:
            for source in (each for each in binding.sources if each.stage == stage):
                if self.places.get(binding, binding.binding) != binding.binding:
                    editor.redecorate(source.id, Decoration.BINDING, self.places[binding])
                if binding in formats and binding.count == 1:
                    declare_format(editor, source.id, IMAGE_FORMATS.index(formats[binding]))
                if not binding.count:
                    editor.set_length(source.id, lengths.get(binding, 1))
        for variable, location in self._locations.items() if stage == "fragment" else ():
            editor.redecorate(variable, Decoration.LOCATION, location)
        if self._shifts[stage] and code.push_type:
            editor.shift(code.push_type, self._shifts[stage])
        if reports.log is not None:
            code.printer.redirect(editor, reports.log)
        if reports.loops is not None:
            # Lanes are idle unless the work group's width fills them. A fragment shader's idle lanes must still run,
            # because derivatives are computed from them.
            idle = stage != "fragment" and self.specials[stage].local_size[0] % _MOST_LANES > 0
            watch_loops(editor, code.function, reports.loops, idle_lanes=idle)
        return editor.spirv()

    def _structs(self) -> dict[str, list[DType]]:
        blocks = [*(block for binding in self.bindings for block in binding.blocks), self.push.type]
        found = struct_dtypes(member.type for block in blocks for member in block.members)
        names = ["push", *(code.push.name for code in self.stages.values())] if self.push.members else []
        return {name: [block_dtype(self.push.type, 0)] for name in names} | found

    def _is_binding(self, name: str) -> bool:
        return any(binding.name == name for binding in self.bindings)

    def _split(self, constants: Mapping[Any, object]) -> Iterator[tuple[ShaderCode, Mapping[Any, object]]]:
        """Each stage gets the constants that it has."""
        codes = list(self.stages.values())
        for key in constants:
            if not any(code.specializer.has(key) for code in codes):
                listing = "; ".join(f"{code.owner} has {code.specializer.listing()}" for code in codes)
                raise ArgumentError(f"there is no specialization constant {show(key)}: {listing}")
        return ((code, {key: v for key, v in constants.items() if code.specializer.has(key)}) for code in codes)

    def _flattened(self, named: Mapping[str, object]) -> Iterator[tuple[str, object]]:
        """A dict for a Slang struct or parameter block may hold its resources too, which are bindings of their own."""
        for name, value in named.items():
            prefix = f"{name}."
            if isinstance(value, Mapping) and any(each.startswith(prefix) for each in self._names):
                paths = {key: f"{prefix}{key}" for key in value if isinstance(key, str)}
                inner = {k for k, path in paths.items() if any(f"{n}.".startswith(f"{path}.") for n in self._names)}
                yield from self._flattened({paths[key]: value[key] for key in inner})
                if not (value := {key: each for key, each in value.items() if key not in inner}):
                    continue
            yield name, value

    def _merged(self, binding: Binding) -> Struct:
        """All that the stages declare in a block, with the length that a constant gives its last array."""
        members: list[Member] = []
        for source, block in zip(binding.sources, binding.blocks, strict=True):
            match block.members[-1:]:
                case [Member(type=Array(length_id=int(id)))] if binding.kind == "uniform_buffer":
                    block = closed(block, self.specials[source.stage].values.integer(id))
            members += block.members
        if len(binding.blocks) > 1 and binding.kind == "storage_buffer":  # these may be views of one buffer
            return binding.blocks[0]
        merged = merge_members(members, f"{binding.name} of {self.owner}") if binding.blocks[1:] else members
        return Struct.of(binding.blocks[0].name, tuple(merged))

    def _block(self, binding: Binding) -> Block:
        members = self._merged(binding).members
        unused = () if binding.loose is None else {member.name for member in members} - binding.loose
        return Block(members, binding.name, self.owner, optional=unused)


def _is_one_value(member: Member, value: object) -> bool:
    """Whether `(value,)` lists a block's only member. It may instead be that member, if the member has one part."""
    match member.type:
        case Array(count=1) | Struct(members=[_]):
            return isinstance(value, Mapping | Param) or is_sequence(value)
    return True


def _places(bindings: Sequence[Binding]) -> dict[Binding, int]:
    """A number for each used binding: its own, or a free one if an earlier binding has that, as it may in HLSL."""
    places: dict[Binding, int] = {}
    taken = {(binding.set, binding.binding) for binding in bindings}
    for binding in (each for each in bindings if each.used):
        number = binding.binding
        if any((other.set, place) == (binding.set, number) for other, place in places.items()):
            number = next(n for n in range(len(taken) + 1) if (binding.set, n) not in taken)
            taken.add((binding.set, number))
        places[binding] = number
    return places


def _push_shifts(stages: Sequence[ShaderCode]) -> dict[str, int]:
    """How many bytes to move each stage's push constants by.

    Slang starts each entry point's parameters at offset 0, but Vulkan's stages share one range of bytes. If different
    values would overlap, one stage's parameters are moved behind the other's.
    """
    shifts = dict.fromkeys((code.stage for code in stages), 0)
    if len(stages) == 2:
        fixed, moved = sorted(stages, key=lambda code: code.push.name == _PARAMETERS)
        clashes = (
            (a.name, a.offset, a.type.name) != (b.name, b.offset, b.type.name)
            for a, b in itertools.product(fixed.push.members, moved.push.members)
            if a.offset < b.offset + b.type.size and b.offset < a.offset + a.type.size
        )
        if moved.push.name == _PARAMETERS and any(clashes):
            shifts[moved.stage] = 16 * math.ceil(fixed.push.size / 16)
    return shifts
