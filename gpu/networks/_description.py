"""A saved network's description, to and from JSON. Reading checks every field, and raises `ValueError`."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from .._dtypes import as_dtype, whole_number
from ..code._packed import Range, Relocation
from ..code._sizes import OPERATIONS, Expression, Size
from ..work._actions import Launch
from ..work._program import Program
from ..work._steps import Number, Step
from ._code import DTYPES, Compiled, NetworkCode, Obstacle, Weight
from ._shapes import UNBOUNDED, Condition, NamedSize, Sizes, Spec

T = TypeVar("T")

VERSION = 2
MAX_BYTES = 1 << 40
_DEEPEST = 100


def describe(builds: Sequence[NetworkCode], kernels: Sequence[Compiled]) -> dict[str, object]:
    """The description of one network, lowered for one target or more."""
    numbers, code = {each: number for number, each in enumerate(kernels)}, builds[0]

    def spec(name: str, each: Spec) -> dict[str, object]:
        return {"name": name, "shape": [*map(_json, each.shape)], "dtype": each.dtype.name}

    def launch(step: Any) -> dict[str, object]:
        return {
            "op": step.action.name,
            "kernel": numbers[step.action.kernel],
            "geometry": [*map(_json, step.action.geometry)],
            "arguments": step.data.hex(),
            "relocations": [
                {"at": at, "memory": memory, "start": _json(start), "size": _json(size), "writes": writes}
                for at, (memory, start, size), writes, *_ in step.relocations
            ],
            "numbers": [{"at": at, "bytes": nbytes, "value": _json(value)} for at, nbytes, value in step.numbers],
        }

    def build(each: NetworkCode) -> dict[str, object]:
        return {
            "target": each.target,
            "conditions": [{"zero": _json(value), "text": text} for value, text in each.sizes.conditions],
            "derived": [{"name": name, "value": _json(value)} for name, value in each.sizes.derived],
            "scratch": _json(each.scratch),
            "alarm": each.has_alarm,
            "launches": [*map(launch, each.program.steps)],
            "obstacles": [obstacle._asdict() for obstacle in each.obstacles],
        }

    return {
        "version": VERSION,
        "name": code.name,
        "sizes": [each._asdict() for each in code.sizes.named],
        "inputs": [*map(spec, code.input_names, code.inputs)],
        "outputs": [*map(spec, code.output_names, code.outputs)],
        "weights": [
            spec(each.name, each.spec) | {"order": each.order, "required": each.required, "aliases": each.aliases}
            for each in code.weights
        ],
        "state": code.state,
        "unused": code.unused,
        "attributes": [{"name": name, "value": value} for name, value in code.attributes],
        "kernels": len(kernels),
        "builds": [*map(build, builds)],
    }


def _json(size: Size) -> object:
    return [size.operation, *map(_json, size.operands)] if isinstance(size, Expression) else size


def from_version_1(description: Any) -> dict[str, object]:
    """The same network as version 2 describes it. Version 1 has fixed shapes, no names, and one target."""

    def extended(name: str, more: Callable[[int], dict[str, object]]) -> list[object]:
        records = enumerate(field(description, name, list))
        return [each | more(number) if isinstance(each, dict) else each for number, each in records]

    build = description | {"conditions": [], "derived": [], "alarm": False}
    return dict(
        description,
        sizes=[],
        inputs=extended("inputs", lambda number: {"name": f"input_{number}"}),
        outputs=extended("outputs", lambda number: {"name": f"output_{number}"}),
        weights=extended("weights", lambda _: {"aliases": []}),
        state=0,
        unused=None,
        attributes=[],
        builds=[build | {"launches": extended("launches", lambda _: {"numbers": []})}],
    )


def read(description: Any, kernels: Sequence[Compiled]) -> tuple[NetworkCode, ...]:
    """The network for each of its targets."""
    named = _each(description, "sizes", _named_size)
    names = _distinct([each.name for each in named], "sizes")
    code = NetworkCode(
        _text(description, "name"),
        _each(description, "inputs", lambda each: _spec(each, names)),
        _each(description, "outputs", lambda each: _spec(each, names)),
        _each(description, "weights", _weight),
        sizes=Sizes(named),
        input_names=_each(description, "inputs", lambda each: _text(each, "name")),
        output_names=_each(description, "outputs", lambda each: _text(each, "name")),
        state=number(description, "state", len(field(description, "weights", list))),
        unused=None if description.get("unused") is None else _texts(description, "unused"),
        attributes=_each(description, "attributes", lambda each: (_text(each, "name"), _text(each, "value"))),
    )
    _distinct([name for weight in code.weights for name in (weight.name, *weight.aliases)], "weights")
    _distinct(code.input_names, "inputs")
    _distinct(code.output_names, "outputs")
    return _each(description, "builds", lambda each: _build(each, code, kernels))


def field(record: object, name: str, kind: type[T]) -> T:
    """A field of exactly this type."""
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind:
        raise ValueError(f"{name!r} is missing, or is no {kind.__name__}")
    return value


def number(record: object, name: str, most: int = MAX_BYTES) -> int:
    """A field that counts something."""
    return whole_number(field(record, name, int), repr(name), 0, most)


def _text(record: object, name: str) -> str:
    text = field(record, name, str)
    if not text.isprintable():
        raise ValueError(f"{name!r} is not printable")
    return text


def _texts(record: object, name: str) -> tuple[str, ...]:
    return _each(record, name, lambda each: _text({name: each}, name))


def _each(record: object, name: str, read: Callable[[Any], T]) -> tuple[T, ...]:
    return tuple(map(read, field(record, name, list)))


def _distinct(names: Sequence[str], kind: str) -> set[str]:
    if len(set(names)) < len(names):
        raise ValueError(f"two {kind} have one name")
    return set(names)


def _size(value: object, what: str, names: set[str], depth: int = 0) -> Size:
    """Only inside an expression may a number be negative."""
    if isinstance(value, str) and value in names:
        return value
    operation, *operands = value if isinstance(value, list) and value and isinstance(value[0], str) else [""]
    takes_them = len(operands) == 2 or (len(operands) > 2 and operation not in ("//", "%"))
    if operation in OPERATIONS and takes_them and depth < _DEEPEST:
        return Expression(operation, tuple(_size(each, what, names, depth + 1) for each in operands))
    if isinstance(value, str | list):
        raise ValueError(f"{what} must be a number, a known name or an expression, not {reprlib.repr(value)}")
    return whole_number(value, what, *((-(1 << 63), (1 << 63) - 1) if depth else (0, MAX_BYTES)))


def _size_in(record: object, name: str, names: set[str]) -> Size:
    return _size(record.get(name) if isinstance(record, dict) else None, repr(name), names)


def _sizes(record: object, name: str, names: set[str]) -> tuple[Size, ...]:
    return _each(record, name, lambda each: _size(each, f"each of {name!r}", names))


def _named_size(record: object) -> NamedSize:
    return NamedSize(_text(record, "name"), *(number(record, name, UNBOUNDED) for name in NamedSize._fields[1:]))


def _spec(record: object, names: set[str]) -> Spec:
    dtype, shape = field(record, "dtype", str), _sizes(record, "shape", names)
    if dtype not in DTYPES:
        raise ValueError(f"{reprlib.repr(dtype)} is not a type that networks take")
    return Spec(shape, as_dtype(dtype))


def _weight(record: object) -> Weight:
    name, spec, order = _text(record, "name"), _spec(record, set()), _sizes(record, "order", set())
    axes: Any = order
    if not all(isinstance(each, int) for each in spec.shape + order) or sorted(axes) != [*range(len(spec.shape))]:
        raise ValueError(f"the order of {name} does not name each of its axes once")
    return Weight(name, spec, axes, field(record, "required", bool), _texts(record, "aliases"))


def _build(record: object, code: NetworkCode, kernels: Sequence[Compiled]) -> NetworkCode:
    names = {each.name for each in code.sizes.named}
    conditions = _each(record, "conditions", lambda each: Condition(_size_in(each, "zero", names), _text(each, "text")))

    def derive(each: object) -> tuple[str, Size]:
        name, value = _text(each, "name"), _size_in(each, "value", names)
        if name in names:
            raise ValueError("two sizes have one name")
        names.add(name)
        return name, value

    return replace(
        code,
        sizes=Sizes(code.sizes.named, conditions, _each(record, "derived", derive)),
        target=number(record, "target", 999),
        scratch=_size_in(record, "scratch", names),
        has_alarm=field(record, "alarm", bool),
        program=Program(_each(record, "launches", lambda each: _launch(each, kernels, names))),
        obstacles=_each(record, "obstacles", lambda each: Obstacle(_text(each, "op"), _text(each, "reason"))),
    )


def _launch(record: object, kernels: Sequence[Compiled], names: set[str]) -> Step:
    def relocation(each: object) -> Relocation:
        target = Range(number(each, "memory"), _size_in(each, "start", names), _size_in(each, "size", names))
        return Relocation(number(each, "at"), target, field(each, "writes", bool))

    def size_argument(each: object) -> Number:
        return Number(number(each, "at"), number(each, "bytes"), _size_in(each, "value", names))

    geometry = _sizes(record, "geometry", names)
    if len(geometry) != 7 or not all(isinstance(each, int) for each in geometry[3:]):
        raise ValueError("a geometry is not seven numbers")
    if (kernel := number(record, "kernel")) >= len(kernels):
        raise ValueError(f"kernel {kernel} does not exist")
    return Step(
        Launch(kernels[kernel], _text(record, "op"), geometry),
        data=bytes.fromhex(field(record, "arguments", str)),
        relocations=_each(record, "relocations", relocation),
        numbers=_each(record, "numbers", size_argument),
    )
