"""Where two host arrays differ, and by how much."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dtypes import DType, whole_number
from .._errors import ArgumentError, show
from ._poison import Mask

_DEFAULTS = {
    "float16": (1e-5, 1e-3),
    "bfloat16": (1e-5, 1.6e-2),
    "float32": (1e-5, 1.3e-6),
    "float64": (1e-7, 1e-7),
}
"""(atol, rtol), as PyTorch has them. Other types must be equal."""


@dataclass(frozen=True)
class Tolerance:
    """What the user allows. Once any bound is given, the others are zero."""

    atol: float | None
    rtol: float | None
    ulps: int | None
    equal_nan: bool

    def __post_init__(self) -> None:
        for name, bound in (("atol", self.atol), ("rtol", self.rtol)):
            if bound is not None and not (isinstance(bound, Real) and float(bound) >= 0):
                raise ArgumentError(f"{name} must be a number that is not negative, not {show(bound)}")
        if self.ulps is not None:
            whole_number(self.ulps, "ulps")

    def bounds(self, dtype: DType) -> tuple[float, float, int]:
        """(atol, rtol, ulps) for values of a type."""
        if self.atol is None and self.rtol is None and self.ulps is None:
            return *_DEFAULTS.get(dtype.name, (0.0, 0.0)), 0
        return float(self.atol or 0), float(self.rtol or 0), int(self.ulps or 0)


@dataclass(frozen=True)
class Differences:
    """`wrong` marks the elements out of tolerance, and `details` has a few lines about the worst."""

    wrong: Mask
    details: list[str]


def compare(actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> Differences:
    """Compare arrays of one shape. Records go field by field, so their padding does not count."""
    wrong, details = np.zeros(actual.shape, bool), []
    for name, ours, theirs in _leaves(actual, expected, ""):
        with np.errstate(all="ignore"):
            bad, lines = _compare_numbers(ours.reshape(-1), theirs.reshape(-1), tolerance, ours.shape)
        wrong |= bad.reshape(ours.shape).any(axis=tuple(range(actual.ndim, ours.ndim)))
        details += [f"{name.removeprefix('.')}: {line}" if name else line for line in lines]
    return Differences(wrong, details)


def index_text(flat: int | np.integer[Any], shape: tuple[int, ...]) -> str:
    """A flat index as it would be written for `shape`."""
    return str([int(index) for index in np.unravel_index(flat, shape)])


def _leaves(actual: NDArray[Any], expected: NDArray[Any], name: str) -> Iterator[tuple[str, Any, Any]]:
    if expected.dtype.kind == "V" and expected.dtype.name == f"void{8 * actual.itemsize}" and not expected.dtype.names:
        expected = expected.view(actual.dtype)  # .npy files keep bfloat16 fields as plain bytes
    if actual.dtype.names != expected.dtype.names or actual.shape != expected.shape:
        raise ArgumentError(f"{actual.dtype} cannot be compared with {expected.dtype}: their fields differ")
    if actual.dtype.names:
        for field in actual.dtype.names:
            yield from _leaves(actual[field], expected[field], f"{name}.{field}")
    elif not all(each.dtype.kind in "biuc" or "float" in each.dtype.name for each in (actual, expected)):
        raise ArgumentError(f"only numbers and records of them can be compared, not {actual.dtype}, {expected.dtype}")
    elif "c" in (actual.dtype.kind, expected.dtype.kind):
        yield f"{name}.real", actual.real, expected.real
        yield f"{name}.imag", actual.imag, expected.imag
    else:
        yield name, actual, expected


def _compare_numbers(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance, shape: tuple[int, ...]
) -> tuple[Mask, list[str]]:
    if actual.dtype == expected.dtype and np.array_equal(actual, expected):  # spares a large buffer the copies below
        return np.zeros(actual.shape, bool), []
    if not actual.dtype.isnative:
        actual = actual.astype(actual.dtype.newbyteorder("="))
    atol, rtol, ulps = tolerance.bounds(actual.dtype)
    ours, theirs = actual.astype("f8"), expected.astype("f8")
    finite = np.isfinite(ours) & np.isfinite(theirs)
    is_float = "float" in actual.dtype.name
    exact = not is_float and expected.dtype.kind in "biu"
    error = _integer_distance(actual, expected) if exact else np.abs(ours - theirs)
    close = error <= atol + rtol * np.abs(theirs)
    if is_float:  # the nearest value of the type is never wrong
        steps = _integer_distance(_rank(actual), _rank(expected.astype(actual.dtype)))
        close |= steps <= ulps
    else:
        close |= error <= ulps
    close = np.where(finite, close, ours == theirs)
    if tolerance.equal_nan:
        close |= np.isnan(ours) & np.isnan(theirs)

    def pair(at: Any) -> str:
        return f"at {index_text(at, shape)}: {actual[at]!s}, expected {expected[at]!s}"

    lines = []
    if (numbers := np.flatnonzero(~close & finite)).size:
        worst = numbers[np.argmax(error[numbers] - rtol * np.abs(theirs[numbers]))]
        off = f"off by {error[worst]:.3g}, relative {error[worst] / np.abs(theirs[worst]):.3g}"
        off += f", {int(steps[worst]):,} ULPs" if is_float else ""
        lines.append(f"worst {pair(worst)} ({off}; allowed: atol={atol:g}, rtol={rtol:g}, ulps={ulps})")
    if (others := np.flatnonzero(~close & ~finite)).size:
        both = np.isnan(ours[others]) & np.isnan(theirs[others])
        hint = " (equal_nan=True accepts NaN for NaN)" if both.any() else ""
        lines.append(f"{others.size} with NaN or infinity, the first {pair(others[0])}{hint}")
    return ~close, lines


def _rank(floats: NDArray[Any]) -> Any:
    """Each value's place among those of its type, with both zeros at 0."""
    bits = floats.view(f"i{floats.itemsize}").astype("i8")
    magnitude = bits & ((1 << 8 * floats.itemsize - 1) - 1)
    return np.where(bits < 0, -magnitude, magnitude)


def _integer_distance(first: NDArray[Any], second: NDArray[Any]) -> Any:
    """Subtracts the halves apart, since 64-bit integers would overflow, and round as floats."""
    first, second = (each.astype("i8" if each.dtype.kind == "i" else "u8") for each in (first, second))
    high = (first >> 32).astype("f8") - (second >> 32).astype("f8")
    low = (first & 0xFFFF_FFFF).astype("f8") - (second & 0xFFFF_FFFF).astype("f8")
    return np.abs(high * 2.0**32 + low)
