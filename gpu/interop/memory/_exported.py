"""A buffer, image or semaphore on its way to another process. docs/processes.md gives the formats."""

from __future__ import annotations

import copy
import json
import os
import socket
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from ..._errors import ArgumentError, UnavailableError, WaitTimeoutError
from ..._handles import HandleKind, duplicate, native_kind
from ..._lifetime import Record, Resource, creation, holding
from ..._waiting import Deadline

_LENGTH = struct.Struct("<I")
_MAX_DESCRIPTION = 1 << 16


class Exported(Resource):
    """A description and a file descriptor, which keeps the memory or semaphore alive until this is closed.

    It passes through `multiprocessing` as an argument or a message, and through a Unix socket by `send`. To import from
    a program that does not use this library, build one from its description and descriptor; that is duplicated.
    """

    @creation
    def __init__(self, description: Mapping[str, object], handle: int) -> None:
        require_descriptors()
        if not isinstance(description, Mapping):
            raise ArgumentError(f"a description is a mapping, not a {type(description).__name__}")
        self._description = copy.deepcopy(dict(description))
        with Record("descriptor") as record:
            self._handle = ours = duplicate(handle)
            record.on_destroy(partial(os.close, ours))
        self._record = record

    @property
    def description(self) -> dict[str, Any]:
        """What is shared, in types that JSON can hold."""
        return copy.deepcopy(self._description)

    @property
    def handle(self) -> int:
        """The descriptor, which stays this object's."""
        self._check_open()
        return self._handle

    def send(self, connection: socket.socket) -> None:
        """Write this to a Unix stream socket, within the socket's own timeout."""
        _check_socket(connection)
        text = json.dumps(self._description).encode()
        with holding(self):
            message = _LENGTH.pack(len(text)) + text
            connection.sendall(message[socket.send_fds(connection, [message], [self._handle]) :])

    @classmethod
    def receive(cls, connection: socket.socket, timeout: float | None = None) -> Self:
        """Read what `send` wrote. Blocks for at most `timeout`.

        Raises:
            ArgumentError: The socket closed early, or what came is no export.
        """
        _check_socket(connection)
        deadline = Deadline(timeout)
        handles: list[int] = []
        before = connection.gettimeout()
        try:
            (length,) = _LENGTH.unpack(_read(connection, _LENGTH.size, handles, deadline))
            if length > _MAX_DESCRIPTION:
                raise ArgumentError(f"a description has at most {_MAX_DESCRIPTION:,} bytes, and this claims {length:,}")
            description = parse_description(_read(connection, length, handles, deadline))
            if len(handles) != 1:
                raise ArgumentError(f"the message came with {len(handles)} descriptors, not one")
            return cls(description, handles[0])
        finally:
            connection.settimeout(before)
            for handle in handles:
                os.close(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _rebuild, (self._description, DupFd(self.handle))

    def _details(self) -> str:
        return f"{self._description.get('kind', 'of no kind')}, descriptor {self._handle}"


def require_descriptors() -> None:
    """Raise on Windows."""
    if native_kind() is not HandleKind.FD:
        raise UnavailableError("sharing between processes needs file descriptors and Unix sockets, which Windows lacks")


def parse_description(text: bytes) -> Any:
    """Read a description's JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the description is not JSON: {error}") from None


def _check_socket(connection: object) -> None:
    require_descriptors()
    if not isinstance(connection, socket.socket) or connection.family != socket.AF_UNIX:
        raise ArgumentError(f"{connection!r} is not a Unix socket; a multiprocessing connection has its own send()")


def _rebuild(description: dict[str, object], received: Any) -> Exported:
    handle = received.detach()
    try:
        return Exported(description, handle)
    finally:
        os.close(handle)


def _read(connection: socket.socket, count: int, handles: list[int], deadline: Deadline) -> bytes:
    data = b""
    while len(data) < count:
        connection.settimeout(min(deadline.left, 1e9))
        try:
            part, more, _, _ = socket.recv_fds(connection, count - len(data), 4)
        except (TimeoutError, BlockingIOError):
            raise WaitTimeoutError(f"only {len(data)} of {count} awaited bytes of an export came in time") from None
        handles += more
        if not part:
            raise ArgumentError("the socket was closed before a whole export had come")
        data += part
    return data
