"""Files as people save them."""

from __future__ import annotations

import json
import os
import stat

from .._errors import ArgumentError

MAX_BYTES = 256 << 20
"""The largest module, shader or included file that is read."""

_ESCAPED_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def read_input(path: str | os.PathLike[str]) -> bytes:
    """The content of a user's file. Raises `ArgumentError` if it is missing, unreadable, a folder or too large."""
    name = os.fspath(path)
    if "\n" in name and not os.path.exists(name):
        raise ArgumentError("a path was expected, but this has several lines: pass code as source=")
    try:
        status = os.stat(name)
        if stat.S_ISDIR(status.st_mode):
            raise ArgumentError(f"{name!r} is a folder: name a file in it")
        check_size(status.st_size, repr(name))
        with open(name, "rb") as file:
            # A pipe has no size until it is read.
            data = file.read() if stat.S_ISREG(status.st_mode) else file.read(MAX_BYTES + 1)
    except ArgumentError:
        raise
    except (OSError, ValueError) as error:
        hint = ": pass code as source=" if "{" in name and "(" in name else ""
        raise ArgumentError(f"cannot read {name[:200]!r} ({getattr(error, 'strerror', error)}){hint}") from None
    check_size(len(data), repr(name))
    return data


def check_size(nbytes: int, what: str) -> None:
    """Refuse input beyond `MAX_BYTES`."""
    if nbytes > MAX_BYTES:
        raise ArgumentError(f"{what} has {nbytes:,} bytes, over the limit of {MAX_BYTES >> 20} MiB")


def whole_text(text: str, what: str) -> str:
    """Refuse a string that no file could hold."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise ArgumentError(
            f"{what} has the lone surrogate {text[error.start]!r} on line {line}, which is not a character: remove it, "
            "or pass the file's path or bytes in place of text that was decoded with surrogateescape"
        ) from None
    return text


def decode(data: bytes) -> str:
    """Text from UTF-8, -16 or -32, in the form that `normalize` gives. Any other byte is read as Latin-1."""
    try:
        return normalize(data.decode(json.detect_encoding(data), "surrogateescape").translate(_ESCAPED_AS_LATIN_1))
    except UnicodeDecodeError as error:
        raise ArgumentError(f"a file starts as {error.encoding} text, and is damaged at byte {error.start}") from None


def normalize(text: str) -> str:
    """Text with no byte order mark, no trailing NUL or Ctrl-Z, Unix line ends and a final newline."""
    text = text.lstrip("\ufeff").rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"
