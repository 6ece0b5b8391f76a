"""Writing a file so that it is either whole or as it was."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ._errors import ArgumentError, Error, show

_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/[0-9]+")
"""Names for a file that is open already. Whoever holds it would not see a new file put in its place."""


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends. If the block fails, the old file stays.

    The old file's mode is kept, and a symbolic link is followed. A pipe or a device is written to directly. An
    `OSError` in the block is taken for a failure to write, and becomes an `ArgumentError`.

    A `private` file is the library's own. It is for this user alone, and inherits nothing from what had its name.
    """
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name or "\0" in name:
        raise ArgumentError(f"a file is written under a path, not {show(path)}")
    try:
        old = None
        if not private:
            with suppress(FileNotFoundError):
                old = os.stat(name)
        if name.endswith(("/", os.sep)) or (old and stat.S_ISDIR(old.st_mode)):
            raise OSError(errno.EISDIR, "it is a folder, so name a file in it")
        if old and (not stat.S_ISREG(old.st_mode) or _DESCRIPTOR.fullmatch(os.path.abspath(name))):
            with open(name, "ab") as file:
                yield file
        else:
            yield from _through_draft(Path(name if private else os.path.realpath(name)), old, private)
    except Error:  # a WaitTimeoutError is an OSError too
        raise
    except OSError as error:
        raise ArgumentError(f"cannot write {name!r}: {error.strerror or error}") from None


def _through_draft(target: Path, old: os.stat_result | None, private: bool) -> Iterator[BinaryIO]:
    if old and not os.access(target, os.W_OK):  # a rename would replace a read-only file without asking
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".partial-{os.urandom(4).hex()}")
    mode = 0o600 if old or private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if not private:  # the cache checks its entries itself, so it need not wait for the disk
                os.fsync(file.fileno())
        if old:
            if sys.platform != "win32":
                with suppress(OSError):  # a user may choose among their groups, but only root may choose the owner
                    os.chown(draft, -1, old.st_gid)
                    os.chown(draft, old.st_uid, -1)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
