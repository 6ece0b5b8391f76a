"""The list of public names and arguments that tests/public_api.txt pins, as the running package has them."""

import dataclasses
import enum
import inspect
from pathlib import Path

import gpu

PINNED = Path(__file__).parent.parent / "tests/public_api.txt"


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def is_handed_out(doc):
    """Whether a class's docstring says that users get one from the library, and never call it."""
    return any(words in " ".join(doc.split()) for words in ("Made by", "The block of", "The base of"))


def pins():
    modules = gpu, gpu.vk, gpu.cuda, gpu.testing
    things = [
        (f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in sorted(module.__all__)
    ]
    return "".join(f"{line}\n" for name, thing in things for line in _lines(name, thing))


def _lines(name, thing):
    if inspect.isfunction(thing):
        yield name + signature(thing)
    elif not inspect.isclass(thing):
        yield name
    elif issubclass(thing, BaseException):
        yield f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
    else:
        called = not is_handed_out(thing.__doc__) and not issubclass(thing, enum.Enum)
        yield name + (signature(thing.__init__) if called and inspect.isfunction(thing.__init__) else "")
        fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
        ours = [base for base in thing.__mro__ if base.__module__.startswith("gpu")]
        for member in sorted({member for base in ours for member in vars(base) if member[0] != "_"} - fields):
            value = getattr(thing, member)
            yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}"
