"""Fuses products into the sums that use them, as the assembler does for a GPU.

PTX leaves `a * b - c`, and all arithmetic on halves, as a `mul` and an `add` or `sub` with no stated rounding. The
assembler makes them one instruction, which rounds once, if the product is used for nothing but such sums.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from ._dataflow import read, written
from ._integers import FLOATS
from ._syntax import Function, Instruction, Operand


def fuse(function: Function) -> None:
    """Rewrite the body. A fused product keeps its factors in two new registers, since theirs may change."""
    products = _fusable(function)
    body = []
    for each in function.body if products else ():
        result = each.args[0] if each.args else None
        if isinstance(result, str) and result in products and result in written(each):
            kind = products[result]
            function.registers |= dict.fromkeys(_factors(result), kind)
            a, b = each.args[1:] if each.op == "mul" else _factors(str(each.args[1]))
            steps = ("neg" if each.op == "neg" else "mov", a), ("mov", b)
            for (op, source), factor in zip(steps, _factors(result), strict=True):
                body.append(Instruction(f"{op}.{kind}", [factor, source], each.guard, each.place))
        elif each.op in ("add", "sub") and any(str(operand) in products for operand in each.args[1:]):
            body += _fused(function, each, first=str(each.args[1]) in products)
            continue
        body.append(each)
    function.body = body or function.body


def _factors(product: str) -> tuple[str, str]:
    return product + "a", product + "b"


def _fused(function: Function, total: Instruction, *, first: bool) -> list[Instruction]:
    """The instructions that replace a sum whose first or second operand is a product."""
    (kind,), (product, addend) = total.types, total.args[1:] if first else total.args[:0:-1]
    operands: list[Operand] = [*_factors(str(product)), addend]
    steps = []
    if total.op == "sub":
        at, negated = 2 if first else 0, f"{product}n"
        function.registers[negated] = kind
        steps.append(Instruction(f"neg.{kind}", [negated, operands[at]], total.guard, total.place))
        operands[at] = negated
    opcode = ".".join(["fma.rn", *sorted(total.flags), kind])
    return [*steps, Instruction(opcode, [total.args[0], *operands], total.guard, total.place)]


def _fusable(function: Function) -> dict[str, str]:
    """The type of each register that holds a product which can be fused, or a copy or the negative of one."""
    products = [
        each for each in function.body if each.op == "mul" and each.flags <= {"ftz"} and FLOATS.issuperset(each.types)
    ]
    definitions = Counter(function.parameters + function.results)
    users = defaultdict(list)
    for each in function.body if products else ():
        definitions.update(written(each))
        for name in read(each):
            users[name].append(each)
    found: dict[str, str] = {}
    for product in (each for each in products if len(each.args) == 3 and len(each.types) == 1):
        holders = [str(product.args[0])]
        for name in holders:
            copies = [each for each in users[name] if each.op in ("mov", "neg") and each.args[1:] == [name]]
            sums = [each for each in users[name] if each.op in ("add", "sub") and _agree(each, product)]
            if definitions[name] != 1 or len(copies) + len(sums) != len(users[name]):
                break
            holders += (str(each.args[0]) for each in copies)
        else:
            found |= dict.fromkeys(holders, product.types[0])
    return found


def _agree(total: Instruction, product: Instruction) -> bool:
    return len(total.args) == 3 and total.types == product.types and total.flags - {"sat"} == product.flags
