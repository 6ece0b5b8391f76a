"""Reads a cubin: an ELF file whose `.nv.info.<kernel>` sections describe the kernels."""

from __future__ import annotations

import io
import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from ._contents import Architecture, Contents, Damaged, Entry, Parameter, Symbol, check_parameters
from ._machine_code import synchronizes_grid
from ._types import UNKNOWN

_MAX_THREADS = 0x05
_EXTERNS = 0x0F
_REQUIRED_THREADS = 0x10
_PARAMETER = 0x17
_PARAMETER_BYTES = 0x19
_REGISTERS = 0x2F  # in .nv.info
_CLUSTER_SIZE = 0x3D
_EXPLICIT_CLUSTER = 0x3E
_USES_RESERVED_SHARED = 0x41
_LARGE_PARAMETER = 0x45
_ONE_CHIP = 0x09  # in .nv.compat

_IS_ENTRY = 0x10  # bits of a symbol's st_other
_IS_MANAGED = 0x04

_RESERVED_SHARED = 1024
# Sections that take no room in the file: SHT_NOBITS, and CUDA's own for global, local and shared memory.
_EMPTY_TYPES = ("SHT_NOBITS", "SHT_NULL", 0x70000007, 0x70000009, 0x7000000A, 0x70000015)


class _Section(NamedTuple):
    name: str
    size: int
    data: memoryview


class _ElfSymbol(NamedTuple):
    name: str
    kind: int
    other: int
    section: int
    size: int


def read_cubin(data: bytes) -> Contents:
    """Describe a cubin. Raises `Damaged` if any table or section is out of place."""
    header, ordered = _read_elf(data)
    sections = {section.name: section for section in ordered}
    try:
        symbols = list(_symbols(sections))
        architecture, toolkit = _origin(header, sections)
        entries = {
            symbol.name: _entry(symbol.name, sections, symbols, architecture)
            for symbol in symbols
            if symbol.kind == 2 and symbol.other & _IS_ENTRY and symbol.section
        }
        variables = {variable.symbol: variable for variable in _variables(symbols, ordered)}
    except KeyError as error:
        raise Damaged(f"it lacks the section {error}") from None
    except (struct.error, IndexError, ValueError):
        raise Damaged("its symbols or kernel attributes are malformed") from None
    return Contents(architecture, entries, variables, toolkit=toolkit)


def _read_elf(data: bytes) -> tuple[Any, list[_Section]]:
    try:
        elf: Any = ELFFile(io.BytesIO(data))
        header = elf.header
        if header.e_machine != "EM_CUDA" or elf.elfclass != 64 or not elf.little_endian:
            raise Damaged("it is an ELF file, but not for a 64-bit CUDA GPU: build it with nvcc -cubin")
        if header.e_type != "ET_EXEC":
            raise Damaged("it is relocatable code: link it, or build it without -rdc")
        _check_span(data, header.e_shoff, header.e_shnum * header.e_shentsize, "its section table")
        _check_span(data, header.e_phoff, header.e_phnum * header.e_phentsize, "its segment table")
        if header.e_shentsize != 64 or (header.e_phnum and header.e_phentsize != 56):
            raise Damaged("its tables have entries of the wrong size")
        for at in _rows(header.e_phoff, header.e_phnum, 56):
            segment = elf.structs.Elf_Phdr.parse(data[at : at + 56])
            _check_span(data, segment.p_offset, segment.p_filesz, "a segment")
        table = [elf.structs.Elf_Shdr.parse(data[at : at + 64]) for at in _rows(header.e_shoff, header.e_shnum, 64)]
        names = _content(data, table[header.e_shstrndx]).tobytes()
        if any(row.sh_link >= len(table) for row in table):
            raise Damaged("a section refers to one that does not exist")
        return header, [_Section(_string(names, row.sh_name), row.sh_size, _content(data, row)) for row in table]
    except Damaged:
        raise
    except Exception as error:  # pyelftools lets errors of every kind out of a malformed file
        raise Damaged(f"its ELF structure is malformed or cut short ({error})") from None


def _rows(start: int, count: int, size: int) -> range:
    return range(start, start + size * count, size)


def _check_span(data: bytes, start: int, size: int, what: str) -> None:
    if start + size > len(data):
        raise Damaged(f"it is cut short: {what} ends at byte {start + size:,} of {len(data):,}")


def _content(data: bytes, row: Any) -> memoryview:
    if row.sh_type in _EMPTY_TYPES:
        return memoryview(b"")
    _check_span(data, row.sh_offset, row.sh_size, "a section")
    return memoryview(data)[row.sh_offset : row.sh_offset + row.sh_size]


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(0, start)].decode()


def _symbols(sections: dict[str, _Section]) -> Iterator[_ElfSymbol]:
    # pyelftools drops the bits of st_other that CUDA uses.
    names = sections[".strtab"].data.tobytes()
    for name, info, other, section, _, size in struct.iter_unpack("<IBBHQQ", sections[".symtab"].data):
        yield _ElfSymbol(_string(names, name), info & 0xF, other, section, size)


def _attributes(data: memoryview) -> dict[int, list[bytes]]:
    """Each record has a format, an attribute, and either a two-byte value or (format 4) the length of one."""
    found, at = defaultdict(list), 0
    while at < len(data):
        form, attribute, length = struct.unpack_from("<BBH", data, at)
        end = at + 4 + (length if form == 4 else 0)
        if not 1 <= form <= 4 or end > len(data):
            raise ValueError
        found[attribute].append(data[at + (4 if form == 4 else 2) : end].tobytes())
        at = end
    return found


def _origin(header: Any, sections: dict[str, _Section]) -> tuple[Architecture, int | None]:
    """The architecture and the toolkit's version, whose places changed with version 8 of the format."""
    flags = header.e_flags
    if header.e_ident.EI_ABIVERSION < 8:
        number, one_chip, toolkit = flags & 0xFF, flags & 0x800, header.e_version
    else:
        compatibility = _attributes(sections[".nv.compat"].data) if ".nv.compat" in sections else {}
        number, one_chip = (
            flags >> 8 & 0xFF,
            flags & 0x8 or any(value[:1] == b"\1" for value in compatibility.get(_ONE_CHIP, ())),
        )
        note = sections[".note.nv.cuinfo"].data if ".note.nv.cuinfo" in sections else None
        toolkit = struct.unpack_from("<H", note, 28)[0] if note and len(note) >= 30 else None
    version = toolkit // 10 * 1000 + toolkit % 10 * 10 if isinstance(toolkit, int) else None
    return Architecture(number, "a" if one_chip else ""), version


def _variables(symbols: list[_ElfSymbol], sections: list[_Section]) -> Iterator[Symbol]:
    for symbol in symbols:
        if symbol.kind not in (1, 13) or not 0 < symbol.section < 0xFF00:  # STT_OBJECT, or CUDA's own kind of it
            continue
        section = sections[symbol.section].name
        if section.startswith(".nv.global"):
            yield Symbol(symbol.name, symbol.size, "managed" if symbol.other & _IS_MANAGED else "global")
        elif section == ".nv.constant3":
            yield Symbol(symbol.name, symbol.size, "const")


def _entry(name: str, sections: dict[str, _Section], symbols: list[_ElfSymbol], architecture: Architecture) -> Entry:
    if not sections[f".text.{name}"].data:
        raise Damaged(f"{name} has no code")
    attributes = _attributes(sections[f".nv.info.{name}"].data)

    def triple(attribute: int) -> tuple[int, ...] | None:
        return struct.unpack("<3I", attributes[attribute][0]) if attribute in attributes else None

    shared = sections[f".nv.shared.{name}"].size if f".nv.shared.{name}" in sections else 0
    if architecture.number >= 90 and shared >= _RESERVED_SHARED:
        shared -= _RESERVED_SHARED
    bounds = triple(_MAX_THREADS)
    externs = (index for value in attributes.get(_EXTERNS, ()) for (index,) in struct.iter_unpack("<I", value))
    shared_info = _attributes(sections[".nv.info"].data) if ".nv.info" in sections else {}
    counts = (struct.unpack("<II", value) for value in shared_info.get(_REGISTERS, ()))
    cooperative = synchronizes_grid(_code(name, sections, symbols), architecture.number)
    return Entry(
        name,
        _parameters(name, attributes),
        shared,
        max_threads=math.prod(bounds) if bounds else None,
        required_block=triple(_REQUIRED_THREADS),
        cluster=triple(_CLUSTER_SIZE) or (() if _EXPLICIT_CLUSTER in attributes else None),
        cooperative=bool(cooperative),
        unread=cooperative is None,
        calls=frozenset(symbols[index].name for index in externs),
        registers=next((count for index, count in counts if symbols[index].name == name), 0),
        uses_reserved_shared=_USES_RESERVED_SHARED in attributes,
    )


def _code(name: str, sections: dict[str, _Section], symbols: list[_ElfSymbol]) -> bytes:
    """The machine code of a kernel and of what it calls. Only a debug or linked build keeps those apart."""
    graph = sections[".nv.callgraph"].data if ".nv.callgraph" in sections else b""
    calls = [
        (symbols[a].name, symbols[b].name)
        for a, b in struct.iter_unpack("<ii", graph)
        if 0 < min(a, b) <= max(a, b) < len(symbols)
    ]
    names = {name}
    while new := {callee for caller, callee in calls if caller in names} - names:
        names |= new
    return b"".join(sections[f".text.{each}"].data for each in names if f".text.{each}" in sections)


def _parameters(name: str, attributes: dict[int, list[bytes]]) -> tuple[Parameter, ...]:
    found = []
    for attribute, shift, mask in ((_PARAMETER, 18, 0x3FFF), (_LARGE_PARAMETER, 0, 0xFFFF)):
        for value in attributes.get(attribute, ()):
            _, position, offset, bits = struct.unpack("<IHHI", value)
            found.append((position, offset, bits >> shift & mask))
    found.sort()
    parameters = tuple(Parameter(offset, size, UNKNOWN) for _, offset, size in found)
    check_parameters(name, parameters)
    declared = int.from_bytes(attributes.get(_PARAMETER_BYTES, [b""])[0], "little")
    end = parameters[-1].offset + parameters[-1].size if parameters else 0
    if [position for position, _, _ in found] != list(range(len(found))) or end < declared:
        raise Damaged(f"the description of {name} lacks a parameter")
    return parameters
