"""Takes a fatbin apart: a header, then cubins and PTX for several architectures, each perhaps compressed."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from ..._text import MAX_BYTES
from ._contents import Architecture, Damaged

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<4sHHQ")
_MEMBER = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ONE_CHIP, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_OTHER_COMPRESSION = 0x1000 | 0x4000


@dataclass(frozen=True)
class Member:
    """One cubin or PTX module of a fatbin."""

    architecture: Architecture
    isa: tuple[int, int] | None
    """The PTX version; None for a cubin."""
    _stored: memoryview
    _flags: int
    _size: int

    def __str__(self) -> str:
        return f"PTX {self.isa[0]}.{self.isa[1]} for {self.architecture}" if self.isa else f"{self.architecture} code"

    def extract(self) -> bytes:
        """The content, decompressed. Raises `Damaged`."""
        if self._flags & _OTHER_COMPRESSION:
            raise Damaged("it is compressed in an unknown way: build it with nvcc --no-compress")
        if not self._flags & (_LZ4 | _ZSTD):
            return self._stored.tobytes()
        if not 0 < self._size <= MAX_BYTES:
            raise Damaged(f"its {self} claims {self._size:,} bytes, and the limit is {MAX_BYTES >> 20} MiB")
        import cramjam

        stored, content = self._stored.tobytes(), bytearray(self._size)
        try:
            if self._flags & _ZSTD:
                size = cramjam.zstd.decompress_into(stored, content)
            else:
                size = cramjam.lz4.decompress_block_into(stored, content, self._size)
        except (cramjam.DecompressionError, OSError) as error:
            raise Damaged(f"its {self} does not decompress ({error})") from None
        if size != self._size:
            raise Damaged(f"its {self} decompresses to {size:,} bytes in place of {self._size:,}")
        return bytes(content)


def read_fatbin(data: bytes) -> list[Member]:
    """List the cubins and PTX in a fatbin. Raises `Damaged`."""
    if len(data) < _HEADER.size:
        raise Damaged("it is cut short inside its header")
    magic, version, at, size = _HEADER.unpack_from(data)
    if (magic, version, at) != (MAGIC, 1, _HEADER.size):
        raise Damaged("its header is not that of a fatbin")
    end = at + size
    if end > len(data):
        raise Damaged(f"it is cut short: it has {len(data):,} of its {end:,} bytes")
    members = []
    while at < end:
        if at + _MEMBER.size > end:
            raise Damaged("it ends inside the header of a member")
        kind, header, padded, compressed, minor, major, number, flags, size = _MEMBER.unpack_from(data, at)
        if header < _MEMBER.size or at + header + padded > end or compressed > padded:
            raise Damaged(f"the sizes of the member at byte {at:,} do not fit")
        start, at = at + header, at + header + padded
        if kind in (_PTX, _CUBIN):
            architecture = Architecture(number, "a" if flags & _ONE_CHIP else "f" if flags & _FAMILY else "")
            stored = memoryview(data)[start : start + (compressed or padded)]
            members.append(Member(architecture, (major, minor) if kind == _PTX else None, stored, flags, size))
    return members
