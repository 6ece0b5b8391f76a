"""Specialization constants, and the sizes that follow from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._errors import ArgumentError, UnsupportedError, show
from ..._scalars import encoder
from ._constants import ConstantValues, SpecConstant, scalar_dtype, spec_constants
from ._module import EntryPoint, Module, Variable
from ._types import MAX_DEPTH
from ._words import Damaged, Decoration, Op, StorageClass

_GL_COMPUTE = 5
_LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_WORKGROUP_SIZE = 25
_BOOL_SIZE = 4


class Specialization(NamedTuple):
    """What VkSpecializationInfo needs, and the sizes to hold against the device's limits."""

    entries: list[tuple[int, int, int]]
    """Each constant's id, and its offset and size in `data`."""
    data: bytes
    local_size: tuple[int, int, int]
    shared_bytes: int
    """The shared variables' sizes added up, without the padding that a driver may add."""
    values: ConstantValues


class Specializer:
    """Applies users' constants to one entry point."""

    def __init__(
        self, module: Module, entry: EntryPoint, variables: Sequence[Variable], fixed: Iterable[int], owner: str
    ) -> None:
        """`fixed` are the array lengths that bindings and push constants were laid out with."""
        self._module, self._owner = module, owner
        self._shared = [variable.type for variable in variables if variable.storage == StorageClass.WORKGROUP]
        self._literal_size, self._size_ids = _local_size(module, entry)
        constants = spec_constants(module)
        self._constants: dict[str | int, SpecConstant] = {c.id: c for c in constants.values()}
        for axis, id in zip("xyz", self._size_ids, strict=False):
            if id in constants:
                self._constants[f"local_size_{axis}"] = constants[id]
        self._constants.update((c.name, c) for c in constants.values() if c.name)
        defaults = ConstantValues(module)
        self._fixed = {id: defaults.integer(id) for id in fixed}
        self._sizes(defaults)  # damage shows when the shader is loaded, not later

    def specialize(self, constants: Mapping[Any, object] | None) -> Specialization:
        entries, data, bits = [], b"", dict[int, int]()
        for key, value in as_constants(constants).items():
            constant = self._find(key)
            what = f"constant {key!r} of {self._owner}"
            if constant.id in bits:
                raise ArgumentError(f"{what} was given twice: it has constant_id {constant.id}")
            encoded = encoder(constant.dtype, what)(value).ljust(_BOOL_SIZE if constant.dtype == bool else 0, b"\0")
            bits[constant.id] = int.from_bytes(encoded, "little")
            data += bytes(-len(data) % len(encoded))
            entries.append((constant.id, len(data), len(encoded)))
            data += encoded
        values = ConstantValues(self._module, bits)
        try:
            if any(values.integer(id) != length for id, length in self._fixed.items()):
                raise ArgumentError(
                    f"those constants resize an array inside a block of {self._owner}, or an array of bindings, whose "
                    "layout is fixed when it is compiled: set the length with defines="
                )
            local_size, shared_bytes, shortest = self._sizes(values)
        except UnsupportedError:  # the defaults could be followed, so these values divide by zero
            raise ArgumentError(f"those constants leave a size in {self._owner} undefined") from None
        if min(local_size) < 1 or shortest < 1:
            size = f"the local size {local_size}" if min(local_size) < 1 else f"an array of length {shortest}"
            raise ArgumentError(f"with those constants {self._owner} has {size}: every size must be at least 1")
        return Specialization(entries, data, local_size, shared_bytes, values)

    def has(self, key: object) -> bool:
        """Whether a name or id is that of a constant."""
        return isinstance(key, str | int | np.integer) and key in self._constants

    def listing(self) -> str:
        """The constants, for a message."""
        names = {
            c.id: f"{name} (id {c.id})" if isinstance(name, str) else f"id {c.id}"
            for name, c in self._constants.items()
        }
        return ", ".join(names[id] for id in sorted(names)) or "none"

    def _find(self, key: object) -> SpecConstant:
        if self.has(key):
            return self._constants[key]  # type: ignore[index]
        raise ArgumentError(f"{self._owner} has no specialization constant {show(key)}: it has {self.listing()}")

    def _sizes(self, values: ConstantValues) -> tuple[tuple[int, int, int], int, int]:
        """The local size, the bytes of shared memory, and the shortest array's length."""
        x, y, z = map(values.integer, self._size_ids) if self._size_ids else self._literal_size
        known: dict[int, int] = {}
        lengths = [1]

        def size_of(type: int, depth: int = 0) -> int:
            if depth > MAX_DEPTH:
                raise UnsupportedError(f"its types nest more than {MAX_DEPTH} deep")
            if type not in known:
                match self._module.type(type):
                    case Op.TYPE_VECTOR | Op.TYPE_MATRIX, [element, count]:
                        known[type] = count * size_of(element, depth + 1)
                    case Op.TYPE_ARRAY, [element, length]:
                        lengths.append(values.integer(length))
                        known[type] = lengths[-1] * size_of(element, depth + 1)
                    case Op.TYPE_STRUCT, members:
                        known[type] = sum(size_of(member, depth + 1) for member in members)
                    case Op.TYPE_POINTER, _:
                        known[type] = 8
                    case Op.TYPE_BOOL, _:
                        known[type] = _BOOL_SIZE
                    case _:
                        known[type] = scalar_dtype(self._module, type).itemsize
            return known[type]

        aliased = any(Decoration.BLOCK in self._module.decorations[type] for type in self._shared)
        sizes = [0, *map(size_of, self._shared)]
        return (x, y, z), max(sizes) if aliased else sum(sizes), min(lengths)


def as_constants(constants: object) -> Mapping[Any, object]:
    """Check the type of `constants=`."""
    if not isinstance(constants, Mapping | None):
        raise ArgumentError(f"constants maps names or ids to values, so it cannot be {show(constants)}")
    return constants or {}


def _local_size(module: Module, entry: EntryPoint) -> tuple[Sequence[int], Sequence[int]]:
    """The local size as three numbers, or else as three constants' ids."""
    if entry.model != _GL_COMPUTE:
        return (1, 1, 1), ()
    # The WorkgroupSize built-in overrides any execution mode.
    built_in = (
        c for id, c in module.constants.items() if module.decorations[id].get(Decoration.BUILT_IN) == _WORKGROUP_SIZE
    )
    ids = next((constant.operands for constant in built_in), module.modes.get((entry.function, _LOCAL_SIZE_ID), ()))
    numbers = module.modes.get((entry.function, _LOCAL_SIZE), ())
    if len(ids or numbers) != 3:
        raise Damaged("its entry point has no local size")
    return numbers, ids
