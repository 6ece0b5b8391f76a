"""Writes docs/reference.md and tests/public_api.txt from the package: `python -m tools.reference`."""

import dataclasses
import enum
import inspect
from pathlib import Path
from typing import NamedTuple

import gpu

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/reference.md"
PINNED = ROOT / "tests/public_api.txt"

COMMON = ("close", "closed", "label")
INTRODUCTION = """# Reference

Every public name, from the docstrings. Modules and members that are not listed here are private.

Whatever owns a handle also has `label`, `closed` and `close()`, and works in a `with` block. Timeouts are in seconds,
and `None` waits for ever. `gpu.torch.tensor(x, *, copy=True)` is described in [Tensors](tensors.md). The Windows
handle kinds, `Context.for_d3d11` and the loading of Triton kernels are provisional, and may change.
"""


class Entry(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple = ()
    inherited: bool = False


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def entries(module):
    for name in sorted(module.__all__):
        thing, full_name = getattr(module, name), f"{module.__name__}.{name}"
        doc = inspect.cleandoc(thing.__doc__ or "")
        if not inspect.isclass(thing):
            yield Entry(full_name, signature(thing), doc)
        elif issubclass(thing, BaseException):
            yield Entry(full_name, f": {', '.join(base.__name__ for base in thing.__bases__)}", doc)
        else:
            yield Entry(full_name, signature(thing.__init__) if _is_constructed(thing) else "", doc, _members(thing))


def _is_constructed(cls):
    made_for_users = any(words in cls.__doc__ for words in ("Made by", "The block of"))
    return not made_for_users and not issubclass(cls, enum.Enum) and inspect.isfunction(cls.__init__)


def _members(cls):
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gpu")]
    names = {name: base for base in reversed(ours) for name in vars(base) if name[0] != "_" and name not in fields}
    found = []
    for name, base in sorted(names.items()):
        value = getattr(cls, name)
        doc = "" if isinstance(value, enum.Enum) or inspect.ismemberdescriptor(value) else inspect.getdoc(value) or ""
        elsewhere = base is not cls and (name in COMMON or base.__name__ in gpu.__all__)
        found.append(Entry(name, signature(value) if inspect.isroutine(value) else "", doc, inherited=elsewhere))
    return tuple(found)


def _modules():
    return gpu, gpu.vk, gpu.cuda, gpu.testing


def pins():
    lines = []
    for module in _modules():
        for entry in entries(module):
            lines.append(entry.name + entry.signature)
            lines += [f"{entry.name}.{member.name}{member.signature}" for member in entry.members]
    return "\n".join(lines) + "\n"


def page():
    parts = [INTRODUCTION]
    for module in _modules():
        parts.append(f"## {module.__name__}\n")
        for entry in entries(module):
            head = f"`{entry.name}{entry.signature}`\n\n" if entry.signature else ""
            parts.append(f"### {entry.name.rpartition('.')[2]}\n\n{head}{entry.doc}\n")
            own = [member for member in entry.members if not member.inherited]
            rows = [f"- `{m.name}{m.signature}` {' '.join(m.doc.split())}".rstrip() + "\n" for m in own]
            parts += ["".join(rows)] * bool(rows)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
    PINNED.write_text(pins())
