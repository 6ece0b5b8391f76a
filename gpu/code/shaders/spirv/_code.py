"""What reflection needs from a module's code: which globals each function reaches, and how it uses them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ._words import FIRST_EXTENSION_OP, Damaged, Op, StorageClass, Words

if TYPE_CHECKING:
    from ._module import Module

_ACCESS_CHAINS = frozenset({65, 66, 67, 70})
# The instructions that can yield a new pointer: parameter, call, load, extract, copy, conversion, cast, select, phi.
_POINTER_SOURCES = frozenset({55, 57, 61, 81, 83, 120, 124, 169, 245})
# The instructions that end a block: branches, returns and kills. Extensions add more.
_TERMINATORS = range(249, 256)
_DEBUG_LINES = (8, 12, 317)
_SAMPLES = frozenset({*range(87, 95), 96, 97, *range(305, 313), 314, 315})
_COMPARISONS = frozenset({89, 90, 93, 94, 97, 307, 308, 311, 312, 315})
_FLOAT_ATOMICS = {5614: "AtomicMinMax", 5615: "AtomicMinMax", 6035: "AtomicAdd"}
_ATOMICS = frozenset({227, *range(229, 243), *_FLOAT_ATOMICS})
_ALIGNED = 2
_STORES = {
    **dict.fromkeys((Op.STORE, 63, 64, 99, Op.ATOMIC_STORE, 4458, 5360), 0),  # also copies, texels and matrices
    **dict.fromkeys(_ATOMICS - {227}, 2),  # all but the atomic load
}
"""For each instruction that writes memory, the operand that says where."""
_CASTS = (117, Op.BITCAST)  # 117 is OpConvertPtrToU

# The instructions with literal numbers among their operands, which could be mistaken for ids:
# lines, variables, shuffles, extracts, inserts, image operations, merges, branches, switches and group operations.
_WITH_LITERALS = (8, 59, 79, 81, 82, *range(87, 100), 246, 247, 250, 251, *range(305, 321), *range(333, 367))
_POINTERS = {
    **dict.fromkeys(_WITH_LITERALS, slice(0)),
    **dict.fromkeys((Op.LOAD, 68, 4457), slice(2, 3)),  # also an array's length, and a cooperative matrix's load
    **dict.fromkeys((Op.STORE, 63, 4458), slice(2)),  # also a copy of memory, and a cooperative matrix's store
    Op.EXT_INST: slice(4, None),
}
"""The operands that can be a global variable, for instructions whose others may be numbers that look like one."""


class SampledRead(NamedTuple):
    """A read through a sampler. For a combined image sampler, the two variables are the same."""

    texture: int
    sampler: int
    compares: bool


@dataclass
class Uses:
    """What a function does, or an entry point with all that it calls."""

    calls: set[int] = field(default_factory=set)
    variables: set[int] = field(default_factory=set)
    parts: set[tuple[int, int | None]] = field(default_factory=set)
    """A global, and the id of the first index into it, or None where it is taken whole."""
    samples: set[tuple[int, bool]] = field(default_factory=set)
    """A sampled image's id, and whether the read compares."""
    reads: set[int] = field(default_factory=set)
    """The ids of storage images that are read."""
    loops: set[int] = field(default_factory=set)
    """The block that follows each loop."""
    stores: set[int] = field(default_factory=set)
    """The ids of pointers and images that are written through, other than buffer references."""
    features: set[str] = field(default_factory=set)
    """Vulkan features that atomics need. One capability stands for several, which differ by the kind of memory."""


class Code:
    """The functions of a module."""

    def __init__(self, module: Module) -> None:
        self.functions: dict[int, Uses] = {}
        self.value_types: dict[int, int] = {}
        self.alignments: dict[int, int] = {}
        """For a buffer reference's type, the largest alignment that a load or store through it promises."""
        self._stored_references: set[int] = set()
        self._cast_references: set[int] = set()
        self._module = module
        self._sources: defaultdict[object, list[object]] = defaultdict(list)
        """What an id was loaded, indexed or passed from. (function, n) stands for a function's nth argument."""
        self._pairs: dict[object, Words] = {}

    def read(self, function: int, instructions: Iterator[tuple[int, Words]]) -> None:
        """Read a function's body."""
        uses, module = Uses(), self._module
        origins: dict[int, int] = {}  # a pointer, and the type of the buffer reference that it came from
        ended, parameters = False, 0
        for op, operands in instructions:
            if op == Op.FUNCTION_END and ended:
                self.functions[function] = uses
                return
            if op in (Op.FUNCTION, Op.FUNCTION_END):
                break
            ended = op in _TERMINATORS or op >= FIRST_EXTENSION_OP or (ended and op in _DEBUG_LINES)
            if len(operands) > 1 and operands[0] in module.types:
                self.value_types[operands[1]] = operands[0]
            for variable in module.variables.keys() & operands[_POINTERS.get(op, slice(None))]:
                uses.variables.add(variable)
                uses.parts.add((variable, operands[3] if op in _ACCESS_CHAINS and len(operands) > 3 else None))
            if op == Op.FUNCTION_PARAMETER:
                self._sources[operands[1]].append((function, parameters))
                parameters += 1
            self._follow(uses, op, operands)
            self._follow_references(origins, op, operands)
        raise Damaged("a function is cut short")

    def reached_from(self, function: int) -> Uses:
        """The uses of a function and of all that it calls."""
        total, stack = Uses(calls={function}), [function]
        while stack:
            uses = self.functions[stack.pop()]
            stack += uses.calls - total.calls
            for name, found in vars(uses).items():
                getattr(total, name).update(found)
        return total

    def samplings(self, uses: Uses) -> Iterator[SampledRead]:
        """The reads whose texture and sampler can each be traced to one variable."""
        for id, compares in uses.samples:
            for origin in self._origins(id):
                textures, samplers = map(self._origins, self._pairs.get(origin, [origin, origin]))
                if len(textures) == len(samplers) == 1:
                    yield SampledRead(*textures, *samplers, compares)  # type: ignore[call-arg, arg-type]

    def images_read(self, uses: Uses) -> set[object]:
        """The variables whose storage images are read."""
        return set().union(*map(self._origins, uses.reads))

    def written(self, uses: Uses) -> set[object]:
        """The variables that are written, whatever they are declared as."""
        found: set[object] = set()
        variables = self._module.variables
        for id in uses.stores:
            found |= (origins := self._origins(id))
            if (
                self._storage_of(self.value_types.get(id, 0)) == StorageClass.STORAGE_BUFFER
                and origins - variables.keys()
            ):
                found |= {each.id for each in variables.values() if each.storage == StorageClass.STORAGE_BUFFER}
        return found

    def may_store_through(self, reference: int) -> bool:
        """Whether the module stores through a type of buffer reference, or casts one and stores through any."""
        stored = self._stored_references
        return reference in stored or (reference in self._cast_references and bool(stored))

    def _follow(self, uses: Uses, op: int, operands: Words) -> None:
        if op in _STORES:
            pointer = operands[_STORES[op]]
            if self._storage_of(self.value_types.get(pointer, 0)) != StorageClass.PHYSICAL_STORAGE_BUFFER:
                uses.stores.add(pointer)
        if op in (Op.LOAD, Op.COPY_OBJECT, Op.IMAGE_TEXEL_POINTER) or op in _ACCESS_CHAINS:
            self._sources[operands[1]].append(operands[2])
        elif op == Op.FUNCTION_CALL:
            uses.calls.add(operands[2])
            for index, argument in enumerate(operands[3:]):
                self._sources[operands[2], index].append(argument)
        elif op == Op.SAMPLED_IMAGE:
            self._pairs[operands[1]] = [operands[2], operands[3]]
        elif op in _SAMPLES:
            uses.samples.add((operands[2], op in _COMPARISONS))
        elif op == Op.LOOP_MERGE:
            uses.loops.add(operands[0])
        elif op == Op.IMAGE_READ:
            uses.reads.add(operands[2])
        elif op in _ATOMICS:
            uses.features.update(self._atomic_features(op, operands[0], operands[2]))

    def _follow_references(self, origins: dict[int, int], op: int, operands: Words) -> None:
        if op in _STORES and operands[_STORES[op]] in origins:
            self._stored_references.add(origins[operands[_STORES[op]]])
        elif op in _CASTS and operands[2] in origins:
            self._cast_references.add(origins[operands[2]])
        if op in (Op.LOAD, Op.STORE):
            pointer, access = (operands[2], operands[3:]) if op == Op.LOAD else (operands[0], operands[2:])
            if pointer in origins and access and access[0] & _ALIGNED:
                self.alignments[origins[pointer]] = max(self.alignments.get(origins[pointer], 1), access[1])
        elif op in _ACCESS_CHAINS and operands[2] in origins:
            origins[operands[1]] = origins[operands[2]]
        if op in _POINTER_SOURCES and self._storage_of(operands[0]) == StorageClass.PHYSICAL_STORAGE_BUFFER:
            origins[operands[1]] = operands[0]

    def _atomic_features(self, op: int, result: int, pointer: int) -> Iterable[str]:
        variable = self._module.variables.get(pointer)
        storage = variable.storage if variable else self._storage_of(self.value_types.get(pointer, 0))
        memory = (
            "Shared" if storage == StorageClass.WORKGROUP else "Image" if storage == StorageClass.IMAGE else "Buffer"
        )
        match self._module.type(result):
            case Op.TYPE_FLOAT, [bits]:
                return [f"shader{memory}Float{bits}{_FLOAT_ATOMICS.get(op, 'Atomics')}"]
            case Op.TYPE_INT, [64, _]:
                return [f"shader{memory}Int64Atomics"]
        return ()

    def _storage_of(self, type: int) -> int | None:
        op, operands = self._module.type(type)
        return operands[0] if op in (Op.TYPE_POINTER, Op.TYPE_UNTYPED_POINTER) else None

    def _origins(self, id: object) -> set[object]:
        reached, stack = {id}, [id]
        while stack:
            new = set(self._sources.get(stack.pop(), ())) - reached
            reached |= new
            stack += new
        return {each for each in reached if each not in self._sources}
