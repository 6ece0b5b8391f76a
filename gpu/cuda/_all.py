"""A context on every device, each with the same modules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from .._dtypes import whole_number
from .._errors import ArgumentError, Error, UnavailableError, show
from .._libcuda import require
from ._context import Context, Scheduling, context_flags
from ._device import devices
from ._module import JitOptions, Module

if TYPE_CHECKING:
    from ..code.cuda._module import CompileOptions

Files = Iterable[str | os.PathLike[str]] | Mapping[str, str | os.PathLike[str]]


class ContextSet:
    """Contexts, by ordinal, and their modules. Made by `open_all`. Closing it closes them all."""

    def __init__(self, contexts: list[Context], modules: dict[str, list[Module]], cleanup: ExitStack) -> None:
        self._contexts = contexts
        self._modules = modules
        self._cleanup = cleanup

    def __len__(self) -> int:
        return len(self._contexts)

    def __iter__(self) -> Iterator[Context]:
        return iter(self._contexts)

    def __getitem__(self, device: int) -> Context:
        return self._contexts[self._index(device)]

    def module(self, name: str, *, device: int) -> Module:
        """The module of that name on one device."""
        if name not in self._modules:
            raise ArgumentError(f"no module is named {name!r}: there are {list(self._modules)}")
        return self._modules[name][self._index(device)]

    def close(self) -> None:
        """Close every module and context, any number of times. Blocks, as `Context.close` does."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ContextSet {list(self._contexts)}>"

    def _index(self, device: int) -> int:
        return whole_number(device, f"the ordinal of one of {len(self)} devices", 0, len(self) - 1)


def open_all(
    modules: Files = (),
    *,
    scheduling: Scheduling = "auto",
    map_host: bool = True,
    jit: JitOptions | None = None,
    **options: Unpack[CompileOptions],
) -> ContextSet:
    """Create a context on every device and load each file into each, or else leave nothing behind.

    A module's name is its file's stem, or its key if `modules` is a mapping. No context is left current.
    """
    from ..code.cuda._module import load

    context_flags(scheduling, map_host)
    files = _by_name(modules)
    require()
    found = devices()
    if not found:
        raise UnavailableError("CUDA sees 0 devices: check CUDA_VISIBLE_DEVICES")
    codes = {name: load(path, **options) for name, path in files.items()}
    contexts: list[Context] = []
    loaded: dict[str, list[Module]] = {name: [] for name in files}
    with ExitStack() as cleanup:
        for device in found:
            with _explained(f"cannot create a context on {device}"):
                context = cleanup.enter_context(
                    Context.create(device.ordinal, scheduling=scheduling, map_host=map_host)
                )
            contexts.append(context)
            for name, code in codes.items():
                with _explained(f"cannot load {files[name]} on {device}"):
                    loaded[name].append(cleanup.enter_context(context.load_module(code, jit=jit, label=name)))
        return ContextSet(contexts, loaded, cleanup.pop_all())


def _by_name(modules: Files) -> dict[str, Path]:
    if isinstance(modules, str | bytes) or not isinstance(modules, Iterable):
        raise ArgumentError(f"modules must be a list of paths, or a mapping from names to paths, not {show(modules)}")
    if isinstance(modules, Mapping):
        return {name: _as_path(path) for name, path in modules.items()}
    files: dict[str, Path] = {}
    for path in map(_as_path, modules):
        if path.stem in files:
            raise ArgumentError(f"{files[path.stem]} and {path} would both be named {path.stem!r}: pass a mapping")
        files[path.stem] = path
    return files


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a module is given by its path, not by a {type(path).__name__}")
    return Path(path)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Put `what` before an error's message, keeping its type and attributes."""
    try:
        yield
    except Error as error:
        error.args = (f"{what}: {error}",)
        raise
