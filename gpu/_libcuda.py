"""The CUDA driver: loading it, calling it through cuda.bindings, and turning its codes into errors."""

from __future__ import annotations

import functools
from itertools import starmap
from typing import Any

from ._errors import ContextLostError, CudaError, OutOfMemoryError, UnavailableError
from ._lifetime import check_usable

INVALID_VALUE = 1
NOT_READY = 600

OLDEST_DRIVER = 12000  # the first with context and stream ids
_OUT_OF_MEMORY = 2
_NOT_INITIALIZED = 3
_NO_DEVICE = 100
_CONTEXT_IS_DESTROYED = 709
_STICKY = frozenset({214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})


@functools.cache
def bindings() -> Any:
    """`cuda.bindings.driver`, initialised. Failure is not remembered."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise UnavailableError(f"the cuda-bindings package cannot be imported: {error}") from error
    try:
        (code,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(f"the NVIDIA driver (libcuda) is not installed or cannot be loaded: {cause}") from error
    if code:
        hint = ": check CUDA_VISIBLE_DEVICES, and that a container was given a GPU" if code == _NO_DEVICE else ""
        raise UnavailableError(f"the NVIDIA driver did not start: cuInit returned {code.name}{hint}")
    return driver


def require() -> None:
    """Load the driver, or raise UnavailableError with the cause."""
    check_usable()
    _check_version()


def driver_version() -> int:
    """The newest CUDA that the driver supports, as 1000 × major + 10 × minor."""
    require()
    return int(call("cuDriverGetVersion"))


@functools.cache
def _check_version() -> None:
    code, version = bindings().cuDriverGetVersion()
    if code or version < OLDEST_DRIVER:
        raise UnavailableError(f"the NVIDIA driver offers CUDA version {version}: update it to 12.0 or later")


def call(name: str, *args: object) -> Any:
    """Call the driver through cuda.bindings. Returns its one result, or a list of them."""
    return _call(name, args, [])


class Made:
    """What one driver call makes and another frees, with no moment at which an interrupt could lose or repeat either.

    Give it to a record's repeatable `on_destroy` before making it.
    """

    def __init__(self) -> None:
        self._answers: list[tuple[Any, ...]] = []

    def __bool__(self) -> bool:
        """Whether it has been made, and not yet freed."""
        return bool(self._answers) and not self._answers[-1][0]

    @property
    def value(self) -> int:
        """The handle or pointer."""
        return int(self._answers[-1][1])

    def by(self, name: str, *args: object) -> Any:
        """`call`, to make it."""
        return _call(name, args, self._answers)

    def free(self, name: str, *args: object) -> None:
        """`call`, to free it, unless that is done. The arguments default to the handle."""
        if self:
            function, args = getattr(bindings(), name), args or (self.value,)
            self._answers = []
            check(name, int(function(*args)[0]))

    def forget(self) -> None:
        """Note that it has gone by other means."""
        self._answers = []


def _call(name: str, args: tuple[object, ...], answers: list[tuple[Any, ...]]) -> Any:
    try:
        answers.extend(starmap(getattr(bindings(), name), [args]))  # stores the answer before Python runs again
    except RuntimeError as error:
        raise UnavailableError(f"the NVIDIA driver is too old for {name}: {error}") from error
    code, *results = answers[-1]
    if code:
        raise failure(name, int(code))
    return results[0] if len(results) == 1 else results


def check(name: str, code: int) -> None:
    """Raise for the result of a raw call."""
    if code:
        raise failure(name, code)


def failure(name: str, code: int) -> CudaError | OutOfMemoryError:
    """The error for a call that returned `code`."""
    try:
        meaning = bindings().CUresult(code).name
    except ValueError:
        meaning = "an unknown error"
    message = f"{name} returned {meaning} ({code})"
    if code == _OUT_OF_MEMORY:
        return OutOfMemoryError(message, name, code)
    if code in _STICKY:
        advice = "earlier GPU work faulted. The error is sticky, so the process must restart to use CUDA again"
        return ContextLostError(f"{message}: {advice}", name, code)
    if code == _CONTEXT_IS_DESTROYED:
        return ContextLostError(f"{message}: the context was reset or destroyed, so open a new one", name, code)
    if code == _NOT_INITIALIZED:
        message += ": CUDA does not survive a fork, so start workers with multiprocessing's 'spawn' method"
    return CudaError(message, name, code)
