"""Changes that keep a module's meaning, for drivers and validation layers that are older than its compiler."""

from __future__ import annotations

from ._edit import Editor
from ._words import Op, Words

_LAST_OLD_LANGUAGE = 5
_EXTENDED_FORMATS = 49
_MAX_INSTRUCTIONS = 4096
"""For one copy. A larger one is left to the driver."""


def suit_old_drivers(editor: Editor) -> None:
    """Make all the changes."""
    entries = {point.function for point in editor.module.entry_points}
    # Slang keeps the attributes of a function that is no entry point, such as a stray [numthreads].
    editor.head = [each for each in editor.head if each[0] != Op.EXECUTION_MODE or each[1] in entries]
    for each in editor.head:
        # A validation layer that does not know the source language reports that, and checks nothing else.
        if each[0] == Op.SOURCE and each[1] > _LAST_OLD_LANGUAGE:
            each[1] = 0
    # Mesa 22 fails on a copy between two layouts of one struct, which Slang makes for every load of one.
    editor.replace(Op.COPY_LOGICAL, lambda copy: _by_parts(editor, copy))


def declare_format(editor: Editor, id: int, format: int) -> None:
    """Give a storage image the format of what is bound to it, for a device that cannot read one that has none.

    Other variables may share its type, so it gets a new one. It stays as it is if it is passed around.
    """
    variable = editor.module.variables[id]
    op, old = editor.module.type(variable.type)
    loads = [each for each in editor.body if each[0] == Op.LOAD and each[3] == id]
    values = {id, *(each[2] for each in loads)}
    passing = (Op.FUNCTION_CALL, Op.STORE, Op.COPY_OBJECT, Op.SELECT, Op.PHI)
    if op != Op.TYPE_IMAGE or any(each[0] in passing and not values.isdisjoint(each[2:]) for each in editor.body):
        return
    scalar_op, scalar = editor.module.type(old[0])
    image = editor.type(Op.TYPE_IMAGE, editor.type(scalar_op, *scalar), *old[1:6], format)
    for each in loads:
        each[1] = image
    declaration = next(each for each in editor.body if each[0] == Op.VARIABLE and each[2] == id)
    declaration[1] = editor.type(Op.TYPE_POINTER, variable.storage, image)
    editor.require(_EXTENDED_FORMATS)


def _by_parts(editor: Editor, instruction: Words) -> list[Words]:
    """An OpCopyLogical as extracts and constructs."""
    module, code = editor.module, list[Words]()

    def parts(type: int) -> list[int]:
        match module.type(type):
            case Op.TYPE_STRUCT, members:
                return members
            case Op.TYPE_ARRAY, [element, length] if module.constants[length].op == Op.CONSTANT:
                return [element] * min(module.constants[length].operands[0], _MAX_INSTRUCTIONS + 1)
        raise LookupError

    def copy(value: int, source: int, target: int, result: int) -> int:
        copies = []
        for index, (old, new) in enumerate(zip(parts(source), parts(target), strict=True)):
            if len(code) >= _MAX_INSTRUCTIONS:
                raise LookupError
            code.append([Op.COMPOSITE_EXTRACT, old, part := editor.fresh(), value, index])
            copies.append(part if old == new else copy(part, old, new, editor.fresh()))
        code.append([Op.COMPOSITE_CONSTRUCT, target, result, *copies])
        return result

    try:
        _, target, result, value = instruction
        copy(value, module.type_of(value), target, result)
    except (LookupError, ValueError, RecursionError):
        return [instruction]
    return code
