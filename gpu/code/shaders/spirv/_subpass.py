"""Subpass inputs, turned into plain textures that are read at the fragment's own position.

A draw here is a render pass by itself, so an earlier pass's image reaches it as any other image does.
"""

from __future__ import annotations

from ._edit import Editor
from ._words import Decoration, Op, StorageClass, Words

SUBPASS_DIM = 6

_DIM_2D, _SAMPLED = 1, 1
_INPUT_ATTACHMENT = 40
_FRAG_COORD = 15
_FRAGMENT = 4


def read_as_textures(editor: Editor) -> None:
    """Change every subpass input of a module."""
    module = editor.module
    editor.head = [  # a compiler that drops an unused input may leave its capability
        each
        for each in editor.head
        if each != [Op.CAPABILITY, _INPUT_ATTACHMENT]
        and not (each[0] == Op.DECORATE and each[2:3] == [Decoration.INPUT_ATTACHMENT_INDEX])
    ]
    images = [each for each in editor.body if each[0] == Op.TYPE_IMAGE]
    inputs = {each[1]: each for each in images if each[3] == SUBPASS_DIM}
    if not inputs:
        return
    for each in inputs.values():
        # No two image types may be equal, and Vulkan ignores whether one is marked as depth.
        forms = ([each[2], _DIM_2D, depth, 0, each[6], _SAMPLED, 0] for depth in (0, 2, 1))
        each[2:] = next((form for form in forms if all(other[2:] != form for other in images)), each[2:])
    single = editor.type(Op.TYPE_FLOAT, 32)
    vec2, vec4 = (editor.type(Op.TYPE_VECTOR, single, count) for count in (2, 4))
    ivec2, position = editor.type(Op.TYPE_VECTOR, editor.type(Op.TYPE_INT, 32, 1), 2), _position(editor, vec4)

    def fetch(read: Words) -> list[Words]:
        whole, xy, texel = editor.fresh(), editor.fresh(), editor.fresh()
        return [
            [Op.LOAD, vec4, whole, position],
            [Op.VECTOR_SHUFFLE, vec2, xy, whole, whole, 0, 1],
            [Op.CONVERT_F_TO_S, ivec2, texel, xy],
            [Op.IMAGE_FETCH, *read[1:4], texel, *read[5:]],
        ]

    editor.replace(Op.IMAGE_READ, lambda read: fetch(read) if module.type_of(read[3]) in inputs else [read])


def _position(editor: Editor, vec4: int) -> int:
    """The variable gl_FragCoord, as an input of every fragment entry point."""
    module = editor.module
    own = (id for id in module.variables if module.decorations[id].get(Decoration.BUILT_IN) == _FRAG_COORD)
    if (position := next(own, None)) is None:
        position = editor.constant(
            editor.type(Op.TYPE_POINTER, StorageClass.INPUT, vec4), StorageClass.INPUT, op=Op.VARIABLE
        )
        editor.head.append([Op.DECORATE, position, Decoration.BUILT_IN, _FRAG_COORD])
    declarations = (each for each in editor.head if each[0] == Op.ENTRY_POINT)
    for declaration, point in zip(declarations, module.entry_points, strict=False):
        if point.model == _FRAGMENT and position not in point.interface:
            declaration.append(position)
    return position
