"""The disk cache of compiler output.

An entry is one file: `_MAGIC`, the SHA-256 of its own name and the rest, a line of JSON that maps each input file to
its digest, and the payload. Whatever does not check out is a miss, so the folder can be emptied at any time.

Entries are code that this process will run, so one is read only if no other user could have written it.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .._errors import ArgumentError
from .._files import replacing
from ._text import read_input

_MAGIC = b"vkcuda cache 1\n"
_DIGEST_SIZE = 32
_DEFAULT_MIB = 1024
_OUR_FILES = re.compile(r"[\w-]+-[0-9a-f]{64}|\.partial-\w{8}")

_warned: dict[Path, object] = {}


def cache_dir() -> Path | None:
    """The cache's folder, or None if there is none that only this user can write."""
    folder = _folder()
    return folder if folder and _is_private(folder, folder.stat(), folder) else None


def cached(
    kind: str, key: Sequence[str | bytes], build: Callable[[], tuple[bytes, Mapping[Path, bytes | None]]]
) -> bytes:
    """The payload stored under `key`, built and stored first if need be. Safe between threads and processes.

    `build` returns the payload and the files that it read, with their content; None stands for a place where it looked
    and found no file. The entry holds while all of that is unchanged.
    """
    parts = (part.encode(errors="surrogatepass") if isinstance(part, str) else part for part in key)
    name = f"{kind}-{_digest(b''.join(map(_digest, parts))).hex()}"
    limit = _limit()
    if (folder := _folder()) is None:
        return build()[0]
    if (payload := unpack_entry(name, _read_entry(folder / name))) is not None:
        with suppress(OSError):
            os.utime(folder / name)
        return payload
    payload, inputs = build()
    with suppress(OSError, ArgumentError):
        with replacing(folder / name, private=True) as file:
            file.write(pack_entry(name, payload, inputs))
        _trim(folder, limit)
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


def _folder() -> Path | None:
    """`$VKCUDA_CACHE_DIR`, else a folder in the user's cache. Made, for this user only, if that is possible."""
    import platformdirs

    with suppress(OSError, RuntimeError):  # the second means that there is no home folder
        named = os.path.expanduser(os.environ.get("VKCUDA_CACHE_DIR") or platformdirs.user_cache_dir("vkcuda", False))
        if not named.startswith("~"):  # which stays if there is no home folder
            Path(named).mkdir(mode=0o700, parents=True, exist_ok=True)
            return Path(named).absolute()
    return None


def _limit() -> int:
    """The most bytes that the entries may take."""
    mebibytes = os.environ.get("VKCUDA_CACHE_MIB", "").strip() or str(_DEFAULT_MIB)
    if not re.fullmatch("[0-9]{1,12}", mebibytes):
        raise ArgumentError(f"$VKCUDA_CACHE_MIB is a whole number of MiB, such as {_DEFAULT_MIB}, not {mebibytes!r}")
    return int(mebibytes) << 20


def _is_private(path: Path, status: os.stat_result, folder: Path) -> bool:
    """Whether only this user, or root, can write `path`. Warns if not, once for the cache in `folder`."""
    if sys.platform == "win32":  # where the user's profile is private, and modes mean nothing
        return True
    if status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    if _warned.setdefault(folder, mine := object()) is mine:
        warnings.warn(
            f"another user can write {str(path)!r}, so compiled code is not loaded from there: make the cache yours "
            "alone (chown, chmod go-w), or set $VKCUDA_CACHE_DIR to another folder",
            RuntimeWarning,
            stacklevel=1,
        )
    return False


def _read_entry(path: Path) -> bytes:
    """Empty if there is none to trust. The open file is examined, since its name could be given to another."""
    with suppress(OSError):
        if _is_private(path.parent, path.parent.stat(), path.parent) and os.path.isfile(path):
            with open(path, "rb") as file:
                if _is_private(path, os.fstat(file.fileno()), path.parent):
                    return file.read()
    return b""


def _trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit. Other files are left alone."""
    entries = []
    for file in os.scandir(folder):
        if _OUR_FILES.fullmatch(file.name):
            with suppress(OSError):  # another process may be trimming too
                entries.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        excess -= size
        with suppress(OSError):
            os.unlink(path)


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
