"""Ranks a function's instructions so that lanes which have diverged meet again, if the lowest always goes first.

A block comes after every block that leads to it, and a loop's blocks, then its way back, come before whatever follows
the loop. runtime/lock_step.cpp moves the lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ._syntax import Function, Instruction, names


class Order(NamedTuple):
    """Where a function's lanes wait for each other."""

    ranks: dict[Instruction, int]
    turns: dict[Instruction, int]
    """The rank of each jump back to the head of a loop in which lanes wait."""


def order(function: Function, waits: Callable[[Instruction], bool]) -> Order:
    """Rank `function`, whose body gets a jump wherever it ran into a label."""
    blocks: dict[str, list[Instruction]] = {"": []}
    block = blocks[""]
    for instruction in function.body:
        if instruction.op == "label":
            if not block or block[-1].op not in ("bra", "ret", "exit") or block[-1].guard:
                block.append(Instruction("bra", instruction.args))
            block = blocks[str(instruction.args[0])] = []
        block.append(instruction)
        if instruction.op == "bra" and instruction.guard:  # what follows is a block of its own
            label = f"%0_0_{len(blocks)}"
            block.append(Instruction("bra", [label]))
            block = blocks[label] = [Instruction("label", [label])]
    function.body = [instruction for block in blocks.values() for instruction in block]
    edges = {
        label: [
            name
            for each in block
            if each.op in ("bra", "brx", "branchtargets")
            for name in names(each.args)
            if name in blocks
        ]
        for label, block in blocks.items()
    }
    found = Order({}, {})

    def rank(labels: list[str], edges: Mapping[str, list[str]]) -> None:
        for component in reversed(list(_components(labels, edges))):
            head = component[0]
            if len(component) == 1 and head not in edges[head]:
                found.ranks.update({each: 2 * (len(found.ranks) + at) + 2 for at, each in enumerate(blocks[head])})
                continue
            inside = set(component) - {head}
            rank(component, {label: [other for other in edges[label] if other in inside] for label in component})
            body = [each for label in component for each in blocks[label]]
            if any(map(waits, body)):
                last = Instruction("turn", [])
                found.ranks[last] = 2 * len(found.ranks) + 2
                found.turns.update(
                    {each: found.ranks[last] for each in body if each.op == "bra" and each.args == [head]}
                )

    rank(list(blocks), edges)
    return found


def _components(labels: list[str], edges: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """Tarjan's strongly connected components, last first. Each begins with the label by which it was entered."""
    low: dict[str, float] = {}
    stack: list[str] = []
    for root in labels:
        path = [] if root in low else [(root, reversed(edges[root]), len(stack))]
        while path:
            label, successors, depth = path[-1]
            if label not in low:
                low[label] = depth
                stack.append(label)
            if (successor := next((each for each in successors if each not in low), None)) is not None:
                path.append((successor, reversed(edges[successor]), len(stack)))
                continue
            path.pop()
            low[label] = min(low[each] for each in (label, *edges[label]))
            if low[label] == depth:
                component, stack[depth:] = stack[depth:], []
                low.update(dict.fromkeys(component, float("inf")))
                yield component
