"""What HLSL means to DXC, spelt so that Slang's compiler gives it the same meaning. Line numbers stay as they are."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ._compiling import COMMENT

_BUILT_INS = {
    "PointSize": "SV_PointSize",
    "BaseVertex": "SV_StartVertexLocation",
    "BaseInstance": "SV_StartInstanceLocation",
    "DrawIndex": "SV_DrawIndex",
}
_POINT_SIZE = r"(float\s+\w+)[ \t]*:[ \t]*(?i:SV_PointSize|PSIZE0?)(?=\s*;)"
_FRAGMENT_MARK = r'\[[ \t]*shader[ \t]*\([ \t]*"(?:fragment|pixel)"[ \t]*\)[ \t]*\]'
_LOCATION = r"(?i:location)\s*[(=]"
_PRAGMA = r"\#[ \t]*pragma[ \t]+pack_matrix[ \t]*\([ \t]*(?P<packing>row_major|column_major)[ \t]*\)"
_MATRIX = r"(?:float|half|double|u?int|bool|min1[06][a-z]+)(?:\d\d_t)?[1-4]x[1-4]|matrix(?:\s*<[^<>;]*>)?"
_ARRAY = re.compile(r"[\w\s,]+\[")
_PACKING, _LAYOUT = "VKCUDA_PACK_MATRIX", "VKCUDA_MATRIX_LAYOUT"
"""Macros for the order that is in force: as a qualifier, and as the last argument of Slang's `matrix<T, R, C, L>`."""
_LAYOUTS = {"row_major": 1, "column_major": 2}


def with_built_ins(text: str, for_vertices: bool) -> str:
    """Rewrite DXC's `[[vk::builtin]]`, which Slang takes for a plain variable, as semantics.

    Slang also refuses a point size among a fragment shader's inputs, though stages often share one struct. For a
    fragment shader that member is made static. For a vertex shader the fragment entry points lose their marks,
    because Slang checks every marked entry point of a file.
    """

    def respell(found: re.Match[str]) -> str:
        return f"{found[2]} : {_BUILT_INS[found[1]]}" if found[1] in _BUILT_INS else found[0]

    text = re.sub(r'\[\[vk::builtin\("(\w+)"\)\]\](\s*\w+\s+\w+)(?:[ \t]*:[ \t]*\w+)?', respell, text)
    if not for_vertices:
        return re.sub(_POINT_SIZE, r"static \1", text)
    text, count = re.subn(_POINT_SIZE, r"\1 : SV_PointSize", text)
    return re.sub(_FRAGMENT_MARK, "", text) if count else text


def with_locations(texts: Iterable[str]) -> list[str]:
    """The structs and functions whose members or parameters are given locations, which reflection does not tell."""
    code = "\n".join(re.sub(COMMENT, "", text, flags=re.DOTALL) for text in texts if re.search(_LOCATION, text))
    structs = re.findall(rf"\bstruct\s+(\w+)[^{{}};]*\{{[^{{}}]*?{_LOCATION}", code)
    return structs + re.findall(rf"\b(\w+)\s*\((?=[^(){{}};]*?{_LOCATION})", code)


class Packing:
    """How matrices are stored. Slang ignores `#pragma pack_matrix`, so each one sets macros in its place.

    They qualify every matrix that is declared outside a function. The preprocessor thus decides which pragma holds
    where, through includes and conditions. Slang also ignores a qualifier on an array of matrices, so there the order
    is written into the type.
    """

    def __init__(self, texts: Iterable[str], default: str) -> None:
        code = "\n".join(re.sub(COMMENT, "", text, flags=re.DOTALL) for text in texts)
        self._pragmas = re.findall(_PRAGMA, code)
        # Slang passes a matrix as `inout` only if it has the compiler's own layout, so that follows the pragma too.
        layout = (self._pragmas or [default])[-1].replace("_", "-")
        self.options = [f"-matrix-layout-{layout}", f"-D{_PACKING}={default}", f"-D{_LAYOUT}={_LAYOUTS[default]}"]
        aliases = (
            rf"\btypedef\s+(?P<type>{_MATRIX})\s+(?P<name>\w+)\s*;",
            rf"\btypealias\s+(?P<name>\w+)\s*=\s*(?P<type>{_MATRIX})\s*;",
            rf"(?m)\#[ \t]*define[ \t]+(?P<name>\w+)[ \t]+(?P<type>{_MATRIX})[ \t]*$",
        )
        self._aliases: dict[str, set[str]] = {}
        for found in (found for pattern in aliases for found in re.finditer(pattern, code)):
            self._aliases.setdefault(found["name"], set()).add(found["type"])

    def apply(self, text: str) -> str:
        """A file with its pragmas and declarations rewritten."""
        if not (self._pragmas or "_major" in text):
            return text
        in_function, start = [False], 0

        def rewrite(found: re.Match[str]) -> str:
            nonlocal start
            head = re.sub(COMMENT, "", text[start : found.start()], flags=re.DOTALL)  # the statement so far
            if order := found["packing"]:
                line, start = text.count("\n", 0, found.start()) + 1, found.end()
                macros = {_PACKING: order, _LAYOUT: _LAYOUTS[order]}
                return "".join(f"#undef {n}\n#define {n} {value}\n" for n, value in macros.items()) + f"#line {line}\n"
            if found["type"] and not in_function[-1] and head.count("(") == head.count(")"):
                return self._ordered(found[0], head, is_array=bool(_ARRAY.match(text, found.end())))
            if found[0] == "{":
                in_function.append(in_function[-1] or ("(" in head and not re.search(r"\b([ct]buffer|struct)\b", head)))
            elif found[0] == "}" and in_function[1:]:
                in_function.pop()
            if found[0] in "{};":
                start = found.end()
            return found[0]

        types = "|".join([_MATRIX, *self._aliases])
        declared = rf"\b(?P<type>{types})(?=\s+\w+\s*[;,:\[]|\s*>\s*\w+\s*[;,:\[])"
        return re.sub(f"{COMMENT}|{_PRAGMA}|{declared}|[{{}};]", rewrite, text, flags=re.DOTALL)

    def _ordered(self, type: str, head: str, *, is_array: bool) -> str:
        """A matrix type with its order made explicit. `head` is what precedes it in its declaration."""
        own = re.search(r"\b(?:row|column)_major\b", head)
        if re.search(r"\b(?:typedef|static|groupshared)\b", head) or not (own or self._pragmas):
            return type
        meant, *others = self._aliases.get(type, [type])
        if not is_array or others:
            return type if own else f"{_PACKING} {type}"
        if short := re.fullmatch(r"(\w+)(\d)x(\d)", meant):
            parts = list(short.groups())
        else:
            parts = [part for part in re.split("[<,>]", meant)[1:] if part]
        parts += ["float", "4", "4", str(_LAYOUTS[own[0]] if own else _LAYOUT)][len(parts) :]
        return f"matrix<{','.join(parts)}>"
