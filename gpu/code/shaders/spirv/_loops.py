"""Finding out whether a driver has ended a shader's loops early.

Lavapipe gives the invocations that it runs side by side 65,535 turns for all their loops together. After that every
loop ends after one turn, and nothing says so. So as an invocation ends, it runs one more short loop, and sets a flag in
host memory if that ends early. The loop's length is read from that memory, so that no optimizer can remove it.
"""

from __future__ import annotations

from ._edit import Editor, Emitter
from ._words import Op, Words

FRESH_WORDS = (0, 4)
"""What the host memory starts as: the flag, and the length of the added loop."""

_KILLS = (252, 4416, 5380)  # discard, terminate and demote
_ALIGNED = 2
_RELAXED = 0


def watch_loops(editor: Editor, entry: int, address: int, *, idle_lanes: bool) -> None:
    """Make the entry point report to the two words at a device address.

    Old versions also run loops in the lanes that hold no invocation, where loads give zero and a loop may never end.
    With `idle_lanes`, the shader's code runs only if a load gives the right value, which keeps those lanes out.
    """
    scope, fresh = editor.use_addresses(), editor.fresh
    _, void, _, _, signature = next(each for each in editor.body if each[0] == Op.FUNCTION and each[2] == entry)
    uint, boolean, zero = editor.type(Op.TYPE_INT, 32, 0), editor.type(Op.TYPE_BOOL), editor.uint(0)
    probe, main = fresh(), fresh()

    def begin(function: int, block: int) -> Emitter:
        return Emitter(editor, [[Op.FUNCTION, void, function, 0, signature], [Op.LABEL, block]])

    def end_with(out: Emitter, condition: int, instruction: Words) -> list[Words]:
        then, merge = fresh(), fresh()
        branch = [[Op.SELECTION_MERGE, merge, 0], [Op.BRANCH_CONDITIONAL, condition, then, merge]]
        body = [[Op.LABEL, then], instruction, [Op.BRANCH, merge]]
        return [*out.code, *branch, *body, [Op.LABEL, merge], [Op.RETURN], [Op.FUNCTION_END]]

    first, loop, after, before, turns = (fresh() for _ in range(5))
    out = begin(probe, first)
    flag, length = out.pointer(address, uint), out.emit(Op.LOAD, uint, out.pointer(address + 4, uint), _ALIGNED, 4)
    out.code += [[Op.BRANCH, loop], [Op.LABEL, loop], [Op.PHI, uint, before, zero, first, turns, loop]]
    out.code.append([Op.I_ADD, uint, turns, before, editor.uint(1)])
    more = out.emit(Op.U_LESS_THAN, boolean, turns, length)
    out.code += [[Op.LOOP_MERGE, after, loop, 0], [Op.BRANCH_CONDITIONAL, more, loop, after], [Op.LABEL, after]]
    added = end_with(out, out.emit(Op.I_NOT_EQUAL, boolean, turns, length), [Op.STORE, flag, length, _ALIGNED, 4])

    def call(function: int) -> Words:
        return [Op.FUNCTION_CALL, void, fresh(), function]

    out = begin(main, fresh())
    # An atomic is done lane by lane, where a plain load of one address may be done once for all.
    operands = scope, editor.uint(_RELAXED), zero
    read = out.emit(Op.ATOMIC_I_ADD, uint, out.pointer(address + 4, uint), *operands) if idle_lanes else editor.uint(1)
    added += end_with(out, out.emit(Op.I_NOT_EQUAL, boolean, read, zero), call(entry))
    added.insert(-2, call(probe))
    for op in _KILLS:
        editor.replace(op, lambda kill: [call(probe), kill])
    editor.body += added
    editor.move_entry(entry, main)
