"""Writes docs/reference.md and tests/public_api.txt: `python -m tools.reference`.

Griffe reads the source and the docstrings, which are in Google's style: prose, then any of `Args:`, `Attributes:`,
`Returns:`, `Raises:` and `Examples:`. The tests run the examples in order, after the page's first block.
"""

import re
import textwrap
from pathlib import Path

import griffe

from .public_api import PINNED, is_handed_out, pins

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/reference.md"
MODULES = ("gpu", "gpu.torch", "gpu.onnx", "gpu.slangpy", "gpu.testing", "gpu.vk", "gpu.cuda")
COMMON = ("close", "closed", "label")
WIDTH = 100

INTRODUCTION = """# Reference

Every public name, with its types. Modules and members that are not listed here are private.

- Whatever owns a handle also has `label`, `closed` and `close()`, and works in a `with` block.
- Any call may raise [`ArgumentError`](#gpuargumenterror) for what it is given, [`ClosedError`](#gpuclosederror) for a
  closed object, and a [`DriverError`](#gpudrivererror). Entries list their other errors, and the less obvious causes.
- Timeouts are in seconds, and `None` waits for ever. One that runs out raises
  [`WaitTimeoutError`](#gpuwaittimeouterror).
- The Windows handle kinds, `Context.for_d3d11` and the loading of Triton kernels are provisional, and may change.

The examples start from this:

```python
import numpy as np
import gpu

bridge = gpu.Bridge(allow_cpu=True)
```
"""


class Reference:
    def __init__(self, root=ROOT, modules=MODULES):
        self.package = griffe.load(root / "gpu", search_paths=[root], allow_inspection=False, docstring_parser="google")
        self.modules = {name: self._find(name) for name in modules}
        self.names = {}
        """The public name of each public object, by its place in the source."""
        for name, module in self.modules.items():
            for member in sorted(
                map(str, module.exports), key=lambda each: (each.removeprefix("Inline").lower(), len(each))
            ):
                self.names.setdefault(self._find(f"{name}.{member}").path, f"{name}.{member}")
        self.unexported = set()
        """The private classes that public signatures name."""
        self._described = {}

    def page(self):
        contents, parts = ["| Module | Names |\n|---|---|"], []
        for module in self.modules:
            own = {name: self._find(path) for path, name in self.names.items() if name.rpartition(".")[0] == module}
            contents.append(f"| {module} | {', '.join(_link(name, name.rpartition('.')[2]) for name in own)} |")
            parts += [f"## {module}", self.modules[module].docstring.value]
            for name, thing in own.items():
                parts += [f"### {name}", *(self._class(name, thing) if thing.is_class else self._plain(name, thing))]
        return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *parts]) + "\n"

    def _find(self, path):
        return _resolved(self.package[path.removeprefix("gpu.")]) if path != "gpu" else self.package

    def _plain(self, name, thing):
        forms = [self._signature(name, each) for each in thing.overloads or [thing]] if thing.is_function else None
        return [_fenced("\n".join(forms or [f"{name} = {self._type(thing.value)}"])), *self._docstring(thing)]

    def _class(self, name, cls):
        members = {key: _resolved(value) for key, value in cls.all_members.items()}
        bases = [self.names[base.path] for base in cls.mro() if base.path in self.names]
        if name.endswith("Error"):
            named = (_link(base) if base in self.names.values() else f"`{base}`" for base in map(self._full, cls.bases))
            yield f"Inherits from {' and '.join(named)}."
        elif "__init__" in members and not is_handed_out(cls.docstring.value):
            yield _fenced(self._signature(name, members["__init__"], returns=False))
        yield from self._docstring(cls)
        if bases and not name.endswith("Error"):
            yield f"It is a kind of {_link(bases[0])}."
        sections = (section.value for section in cls.docstring.parsed if section.kind.value == "attributes")
        notes = {each.name: each for section in sections for each in section}
        shown = {key: each for key, each in sorted(members.items()) if key in notes or self._is_shown(key, each, cls)}
        if rows := [
            self._attribute(key, value, notes.get(key)) for key, value in shown.items() if not value.is_function
        ]:
            yield "\n".join(rows)
        methods = {key: value for key, value in shown.items() if value.is_function}
        if shared := [
            _link(self._described[value.path], key) for key, value in methods.items() if value.path in self._described
        ]:
            yield f"Methods described above: {', '.join(shared)}."
        for key, method in methods.items():
            if method.path not in self._described:
                self._described[method.path] = f"{name}.{key}"
                yield from (f"#### {name}.{key}", *self._plain(key, method))

    def _is_shown(self, key, member, cls):
        inherited = member.parent is not cls and (key in COMMON or member.parent.path in self.names)
        undeclared = member.is_attribute and not (member.annotation or member.docstring or key.isupper())
        return not (key.startswith("_") or inherited or undeclared)

    def _attribute(self, name, attribute, note):
        """`note` is its entry among the class's `Attributes:`, which stands in for a docstring of its own."""
        annotation = attribute.annotation or (note and note.annotation)
        text = note.description if note else attribute.docstring.value if attribute.docstring else ""
        return f"- `{name}{f': {self._type(annotation)}' if annotation else ''}` {_one_line(text)}".rstrip()

    def _signature(self, name, function, returns=True):
        kinds, words = griffe.ParameterKind, []
        parameters = [each for each in function.parameters if each.name not in ("self", "cls")]
        for each in parameters:
            stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
            if each.kind is kinds.keyword_only and not any(word.startswith("*") for word in words):
                words.append("*")
            default = "" if stars or each.default is None else f" = {self._type(each.default)}"
            words.append(f"{stars}{each.name}: {self._type(each.annotation)}{default}")
        if positional := sum(each.kind is kinds.positional_only for each in parameters):
            words.insert(positional, "/")
        result = f" -> {self._type(function.returns)}" if returns else ""
        line = f"{name}({', '.join(words)}){result}"
        return line if len(line) <= WIDTH else "\n".join([f"{name}(", *(f"    {w}," for w in words), f"){result}"])

    def _full(self, expression):
        return self.names.get(expression.canonical_path, str(expression))

    def _type(self, expression):
        """An expression as users would write it: public names in full, and private aliases and constants spelt out."""
        if not isinstance(expression, griffe.Expr):
            return str(expression)
        return "".join(map(self._word, expression.iterate(flat=True)))

    def _word(self, word):
        if isinstance(word, str) or not word.canonical_path.startswith("gpu."):
            return str(word)
        try:
            thing = self._find(word.canonical_path)
        except KeyError:  # a field that has the name of the module which its type comes from
            return str(word)
        if thing.path in self.names:
            return self.names[thing.path]
        if thing.is_class:
            self.unexported.add(thing.path)
        is_spelt_out = thing.is_attribute and thing.parent.is_module and not isinstance(thing.value, griffe.ExprCall)
        return self._type(thing.value) if is_spelt_out else str(word)

    def _docstring(self, thing):
        inherited = (base.members.get(thing.name) for base in thing.parent.mro()) if thing.parent.is_class else ()
        docstring = thing.docstring or next((each.docstring for each in inherited if each and each.docstring), None)
        for section in docstring.parsed if docstring else ():
            match section.kind.value:
                case "text":
                    yield section.value
                case "examples":
                    yield from (_fenced(textwrap.dedent(code), "python") for _, code in section.value)
                case "returns":
                    yield f"Returns: {_one_line(' '.join(each.description for each in section.value))}"
                case "raises":
                    known = {name.rpartition(".")[2]: name for name in self.names.values()}
                    rows = [(str(each.annotation), each.description) for each in section.value]
                    yield _table(
                        "Raises", "When", [(_link(known[e], e) if e in known else f"`{e}`", w) for e, w in rows]
                    )
                case "parameters":
                    yield _table("Argument", "Meaning", [(f"`{e.name}`", e.description) for e in section.value])
                case "attributes":
                    pass  # they are listed with the class's others
                case other:
                    raise ValueError(f"the docstring of {thing.path} has a section of the kind {other!r}")


def _resolved(thing):
    return thing.final_target if thing.is_alias else thing


def _link(name, text=None):
    return f"[`{text or name}`](#{re.sub(r'[^a-z0-9_]', '', name.lower())})"


def _fenced(code, language="pyi"):
    return f"```{language}\n{code}\n```"


def _one_line(text):
    return " ".join(text.split())


def _table(first, second, rows):
    cells = [(name, _one_line(text).replace("|", r"\|")) for name, text in rows]
    return "\n".join([f"| {first} | {second} |", "|---|---|", *(f"| {name} | {text} |" for name, text in cells)])


if __name__ == "__main__":
    PAGE.write_text(Reference().page(), encoding="utf-8")
    PINNED.write_text(pins())
