"""Chooses, and prepares, what a driver is given for each kind of module."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..._errors import CompileError, UnavailableError
from .._text import decode
from .binaries._contents import Contents, newest_isa
from .binaries._ptx import clean, read_ptx
from .binaries._ptx_edits import unresolved_calls, with_register_limits, with_version, without_calls
from .kernels._binary import Binary, Hints, describe_gpu, misfit

if TYPE_CHECKING:
    from ._module import ModuleCode

_REGISTERS_FOR_ANY_BLOCK = 64


class Wanted(NamedTuple):
    """The arguments of `ModuleCode.build`."""

    target: int
    ptx: bool
    driver_version: int | None
    stream: bool


def build(code: ModuleCode, wanted: Wanted) -> Binary:
    """Blocks; raises `CompileError` or `Damaged`."""
    return {"source": _from_source, "fatbin": _from_fatbin}.get(code.kind, _from_single)(code, wanted)


def _from_source(code: ModuleCode, wanted: Wanted) -> Binary:
    from .compilers._compile import compile_source

    compiled = compile_source(code, wanted.target, wanted.driver_version)
    ptx = clean(compiled.ptx)
    hints = replace(compiled.hints, ptx=ptx)
    runtime, elsewhere = unresolved_calls(ptx)
    contents = _with_missing(read_ptx(ptx), elsewhere)
    measured = _join(_read_cubin(compiled.cubin), contents) if compiled.cubin else None
    if measured and compiled.linked and wanted.stream:
        measured = _with_measures(measured, _read_cubin(compiled.linked))
        return Binary(code.name, compiled.linked, "cubin", measured, wanted.target, hints)

    ptx = without_calls(ptx, runtime | elsewhere)
    # A compiler labels PTX with its own version, whatever it uses. The driver then judges whether the label is true.
    newest = newest_isa(wanted.driver_version) if wanted.driver_version else None
    if newest and contents.isa and contents.isa > newest and contents.isa[0] == newest[0]:
        ptx, contents = with_version(ptx, newest), replace(contents, isa=newest)
    if measured and (not wanted.ptx or misfit(contents, wanted.target, wanted.driver_version)):
        return Binary(code.name, compiled.cubin, "cubin", measured, wanted.target, hints)
    return _as_ptx(code, ptx, contents, measured, wanted, hints)


def _from_single(code: ModuleCode, wanted: Wanted) -> Binary:
    text = code.text if code.as_ptx is None else code.as_ptx.text
    measured = _read_cubin(code.data) if code.kind == "cubin" else None
    if text is not None:
        contents = read_ptx(ptx := clean(text))
        if measured is None or (wanted.ptx and not misfit(contents, wanted.target, wanted.driver_version)):
            return _as_ptx(code, ptx, contents, measured, wanted, code.hints)
        measured = _join(measured, contents)
    assert measured is not None
    return Binary(code.name, code.data, "cubin", measured, wanted.target, code.hints)


def _from_fatbin(code: ModuleCode, wanted: Wanted) -> Binary:
    from .binaries._fatbin import read_fatbin

    target, driver_version = wanted.target, wanted.driver_version
    members = read_fatbin(code.data)
    # The driver's own choice: the closest machine code, else the closest PTX.
    fitting = [m for m in members if m.architecture.runs_on(target, ptx=m.isa is not None)]
    fitting.sort(key=lambda member: member.architecture, reverse=True)
    cubin = next((m for m in fitting if m.isa is None), None)
    text = next((m for m in fitting if m.isa and (not driver_version or m.isa <= newest_isa(driver_version))), None)
    measured = _read_cubin(cubin.extract()) if cubin else None
    if text:
        contents = read_ptx(ptx := clean(decode(text.extract())))
        if wanted.ptx or measured is None:
            return _as_ptx(code, ptx, contents, measured, wanted, code.hints)
        measured = _join(measured, contents)
    if measured:
        return Binary(code.name, code.data, "fatbin", measured, target, code.hints)
    raise CompileError(
        f"cannot run {code.name} (a fatbin with {', '.join(map(str, members[:20])) or 'no cubin or PTX'}) on "
        f"{describe_gpu(target, driver_version)}: build it with -arch=sm_{target}, or load its source",
        code.name,
    )


def _as_ptx(
    code: ModuleCode, ptx: str, contents: Contents, measured: Contents | None, wanted: Wanted, hints: Hints
) -> Binary:
    """A queue does not check that a block's registers fit, so its PTX holds the driver to the count that we check."""
    hints = replace(hints, ptx=hints.ptx or ptx)
    if measured:
        contents = _with_measures(contents, measured)
    # With launch bounds, the driver itself keeps within what such a block can have.
    unbounded = [each for each in contents.entries.values() if not (each.max_threads or each.required_block)]
    if unbounded and not wanted.stream and not misfit(contents, wanted.target, wanted.driver_version):
        counts = _registers(contents if measured else _assembled(ptx, wanted))
        asked = re.findall(r"-maxrregcount[= ]*(\d+)", " ".join(code.options))
        fallback = int(asked[-1]) if asked else _REGISTERS_FOR_ANY_BLOCK
        limits = {each.symbol: counts.get(each.symbol) or fallback for each in unbounded}
        if asked and not measured:  # PTX does not carry the option, so nvcc measured without it
            limits = {symbol: min(count, fallback) for symbol, count in limits.items()}
        ptx = with_register_limits(ptx, limits)
        entries = {
            key: replace(each, registers=limits.get(key, each.registers)) for key, each in contents.entries.items()
        }
        contents = replace(contents, entries=entries)
    return Binary(code.name, ptx.encode("ascii") + b"\0", "ptx", contents, wanted.target, hints)


def _assembled(ptx: str, wanted: Wanted) -> Contents | None:
    """What nvcc makes of PTX, if there is an nvcc and it can. The driver has the last word on the PTX itself."""
    from .._cache import cached
    from .compilers._compiler import Rejected
    from .compilers._nvcc import find_nvcc

    try:
        nvcc = find_nvcc(wanted.target, wanted.driver_version)
        key = [nvcc.identity, str(wanted.target), ptx]
        return _read_cubin(cached("ptxas", key, lambda: (nvcc.assemble(ptx, wanted.target), {})))
    except (UnavailableError, Rejected):
        return None


def _registers(contents: Contents | None) -> Mapping[str, int]:
    return {symbol: entry.registers for symbol, entry in contents.entries.items()} if contents else {}


def _read_cubin(data: bytes) -> Contents:
    from .binaries._cubin import read_cubin

    return read_cubin(data)


def _with_missing(ptx: Contents, elsewhere: set[str]) -> Contents:
    entries = {symbol: replace(entry, missing=entry.calls & elsewhere) for symbol, entry in ptx.entries.items()}
    return replace(ptx, entries=entries)


def _join(cubin: Contents, ptx: Contents) -> Contents:
    """A cubin's facts, with what only its PTX tells: the kinds and uses of parameters, calls, unused variables."""
    entries = dict(cubin.entries)
    for symbol in entries.keys() & ptx.entries.keys():
        entry, twin = entries[symbol], ptx.entries[symbol]
        if [each[:2] for each in entry.parameters] == [each[:2] for each in twin.parameters]:
            entry = replace(entry, parameters=twin.parameters, flow=twin.flow)
        calls = entry.calls | twin.calls
        entries[symbol] = replace(entry, cooperative=twin.cooperative, unread=False, calls=calls, missing=twin.missing)
    unused = {name for name, symbol in ptx.symbols.items() if not symbol.used}
    symbols = {name: replace(symbol, used=name not in unused) for name, symbol in cubin.symbols.items()}
    return replace(cubin, entries=entries, symbols=symbols)


def _with_measures(ptx: Contents, cubin: Contents) -> Contents:
    """A module's facts, with the shared memory and registers that assembling it turned out to take."""
    entries = {}
    for symbol, entry in ptx.entries.items():
        assembled = cubin.entries.get(symbol, entry)
        entries[symbol] = replace(entry, static_shared=assembled.static_shared, registers=assembled.registers)
    return replace(ptx, entries=entries)
