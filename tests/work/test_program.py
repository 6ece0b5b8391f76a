"""Programs as data: named sizes and numbered memories become steps on buffers, and those are bound."""

import struct

import pytest

import gpu
from gpu.code._packed import Range, Relocation
from gpu.code._sizes import Expression, evaluate
from gpu.work._actions import Launch
from gpu.work._program import Program, bound
from gpu.work._steps import Number, Step

BLOCKS = Expression("//", (Expression("+", ("n", 63)), 64))
BYTES = Expression("*", (4, "n"))
PROGRAM = Program(
    (
        Step(
            Launch("code", "op", (BLOCKS, 1, 1, 64, 1, 1, 0)),
            data=bytes(12),
            relocations=[Relocation(0, Range(1, BYTES, BYTES), True, 4, "y")],
            numbers=[Number(8, 4, "n")],
        ),
    )
)


def test_sizes_are_worked_out():
    assert (
        evaluate(Expression("max", (Expression("%", ("a", 4)), Expression("min", ("a", "b")))), {"a": 7, "b": 2}) == 3
    )


@pytest.mark.parametrize("n", [1, 64, 65])
def test_one_program_is_bound_at_any_size_and_address(bridge, n):
    memory = bridge.empty(1024, "u1")[16:]
    (step,) = PROGRAM.given([None, memory], {"n": n}, lambda launch: launch._replace(route="cpu"))
    assert (step.action.geometry[0], step.action.route, PROGRAM.code) == (-(-n // 64), "cpu", ("code",))
    for base in (4096, 1 << 40):
        made = bound(step, step.action, lambda _, base=base: base)
        assert made.data == struct.pack("<Qi", base + 4 * n, n) and not made.relocations
        assert [use[2:] for use in made.uses] == [(True, ((memory.offset + 4 * n, memory.offset + 8 * n),))]
    with pytest.raises(gpu.ArgumentError, match="y must be aligned to 4 bytes"):
        bound(step, step.action, lambda _: 4097)
