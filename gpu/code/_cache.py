"""The disk cache of compiler output.

An entry is one file: `_MAGIC`, the SHA-256 of its own name and the rest, a line of JSON that maps each input file to
its digest, and the payload. Whatever does not check out is a miss, so the folder can be emptied at any time.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .._errors import ArgumentError
from ._text import read_input

_MAGIC = b"vkcuda cache 1\n"
_DIGEST_SIZE = 32


def cache_dir() -> Path:
    """`$VKCUDA_CACHE_DIR`, else a folder in the user's cache. Made, for this user only, if that is possible."""
    folder = Path(os.environ.get("VKCUDA_CACHE_DIR") or _user_cache() / "vkcuda").absolute()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def cached(
    kind: str, key: Sequence[str | bytes], build: Callable[[], tuple[bytes, Mapping[Path, bytes | None]]]
) -> bytes:
    """The payload stored under `key`, built and stored first if need be. Safe between threads and processes.

    `build` returns the payload and the files that it read, with their content; None stands for a place where it looked
    and found no file. The entry holds while all of that is unchanged.
    """
    parts = (part.encode(errors="surrogatepass") if isinstance(part, str) else part for part in key)
    path = cache_dir() / f"{kind}-{_digest(b''.join(map(_digest, parts))).hex()}"
    if (entry := _read(path)) is not None and (payload := unpack_entry(path.name, entry)) is not None:
        return payload
    payload, inputs = build()
    with suppress(OSError):
        _write(path, pack_entry(path.name, payload, inputs))
    return payload


def pack_entry(name: str, payload: bytes, inputs: Mapping[Path, bytes | None]) -> bytes:
    """The content of the entry called `name`."""
    import json

    listing = {str(Path(path).absolute()): _fingerprint(content) for path, content in inputs.items()}
    body = json.dumps(listing).encode() + b"\n" + payload
    return _MAGIC + _digest(name.encode() + body) + body


def unpack_entry(name: str, entry: bytes) -> bytes | None:
    """The payload of an entry, or None if it is damaged, of another version, or out of date."""
    import json

    start = len(_MAGIC) + _DIGEST_SIZE
    body = entry[start:]
    if entry[:start] != _MAGIC + _digest(name.encode() + body):
        return None
    line, _, payload = body.partition(b"\n")
    try:
        listing = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if isinstance(listing, dict) and all(_fingerprint(_read(Path(path))) == was for path, was in listing.items()):
        return payload
    return None


def _user_cache() -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser("~/.cache"))


def _digest(data: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(data).digest()


def _fingerprint(content: bytes | None) -> str | None:
    return None if content is None else _digest(content).hex()


def _read(path: Path) -> bytes | None:
    try:
        return read_input(path) if os.path.isfile(path) else None
    except ArgumentError:
        return None


def _write(path: Path, entry: bytes) -> None:
    import tempfile

    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
