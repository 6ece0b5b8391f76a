"""`assert_close`: comparing a buffer, image or array with what it should hold."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._array import Operand
from .._dlpack import is_on_gpu
from .._errors import ArgumentError
from .._host import as_host_array
from .._lifetime import record_of
from .._waiting import Deadline
from ..interop.memory._image import Image
from ..interop.memory._shared import copy_to_host
from ._differences import Tolerance, compare, index_text
from ._failure import UPDATE_VARIABLE, CheckError
from ._golden import Golden, draw_difference
from ._guards import with_origin
from ._poison import Mask
from ._unwritten import poison_of

_HOW_TO_UPDATE = f"run pytest with --gpu-update-golden, or set {UPDATE_VARIABLE}=1"


def assert_close(
    actual: object,
    expected: object,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    ulps: int | None = None,
    equal_nan: bool = False,
    update: bool | None = None,
    diff: str | os.PathLike[str] | None = None,
) -> None:
    """Raise `CheckError` unless each element is within `atol + rtol * abs(expected)`, or within `ulps` steps. Blocks.

    With no tolerance given, floats get one that suits their type, and integers must be equal.

    Args:
        actual: A buffer, image, array or tensor.
        expected: One of those, one number, or the path of a golden file.
        equal_nan: Whether a NaN matches a NaN.
        update: Rewrite the golden file in place of failing.
        diff: Where to draw the wrong pixels. An image's golden file gets that picture anyway.

    Examples:
        gpu.testing.assert_close(bridge.array([0.1, 0.2], "f4"), [0.1, 0.2], atol=1e-6)
    """
    __tracebackhide__ = True
    tolerance = Tolerance(atol, rtol, ulps, equal_nan)
    result = _Result(actual, None if diff is None else Path(diff))
    if isinstance(expected, str | os.PathLike):
        report = result.against_file(expected, tolerance, update)
    elif update:
        raise ArgumentError("update= rewrites a golden file, so expected must be a path")
    else:
        report = result.against(_on_host(expected), tolerance)
    if report:
        raise CheckError("\n  ".join(report))


class _Result:
    """What is being judged. Its methods return the lines of a report, or none if all is well."""

    def __init__(self, actual: Any, diff: Path | None) -> None:
        self._actual, self._diff = actual, diff
        self._name = with_origin(record_of(actual)) if isinstance(actual, Operand) else "the array"
        self._poison = poison = poison_of(actual)
        self._data = data = copy_to_host(actual, Deadline(None)) if poison else _on_host(actual)
        self._unwritten = poison.unwritten(actual, data) if poison else None
        self._is_drawable = data.ndim >= 2 and not data.dtype.names
        if diff is not None and not self._is_drawable:
            raise ArgumentError(f"diff= draws numbers of height × width, not {data.dtype}{list(data.shape)}")

    def against(self, expected: NDArray[Any], tolerance: Tolerance) -> list[str]:
        data = self._data
        if self._unwritten:
            return [self._unwritten]
        if expected.ndim and data.shape not in (expected.shape, (*expected.shape, 1)):
            return [f"{self._name} has shape {data.shape}, expected {expected.shape}"]
        expected = expected.reshape(data.shape) if expected.ndim else np.broadcast_to(expected, data.shape)
        differences = compare(data, expected, tolerance)
        if not (count := int(differences.wrong.sum())):
            return []
        first = index_text(np.argmax(differences.wrong), data.shape)
        report = [
            f"{self._name}: {count} of {data.size} elements differ ({count / data.size:.2%}), the first at {first}",
            *differences.details,
            *self._poison_among(differences.wrong),
        ]
        if self._diff:
            draw_difference(self._diff, expected, differences.wrong)
            report.append(f"the wrong pixels are red in {self._diff}")
        return report

    def against_file(self, path: str | os.PathLike[str], tolerance: Tolerance, update: bool | None) -> list[str]:
        if self._unwritten:  # and it must never become the golden file
            return [self._unwritten]
        format = self._actual.format if isinstance(self._actual, Image) else ""
        golden = Golden(path, self._data, is_image=bool(format), is_bgra=format.startswith("bgra"))
        if update or (update is None and os.environ.get(UPDATE_VARIABLE, "") not in ("", "0")):
            return self._update(golden, tolerance, by_argument=bool(update))
        if not golden.path.exists():
            return [f"there is no golden file {golden.path}: to write it, {_HOW_TO_UPDATE}"]
        if format or golden.path.suffix.lower() == ".png":
            self._diff = self._diff or golden.diff_path
        if report := self.against(golden.load(), tolerance):
            golden.save(self._data, golden.actual_path)
            return [*report, f"the result is in {golden.actual_path}: to make it {golden.path}, {_HOW_TO_UPDATE}"]
        return []

    def _update(self, golden: Golden, tolerance: Tolerance, *, by_argument: bool) -> list[str]:
        """A file gets one result in a run, unless the test that wrote it asks again with `update=True`."""
        self._diff = None
        test = os.environ.get("PYTEST_CURRENT_TEST", "an earlier check").removesuffix(" (call)")
        with golden.updating(test) as earlier:
            if earlier is None or (by_argument and earlier == test) or not golden.path.exists():
                if not self._matches(golden, tolerance):
                    golden.save(self._data, golden.path)
            elif report := self.against(golden.load(), tolerance):
                clash = f"{golden.path} holds the result of {earlier}, and this one differs"
                return [f"{clash}: give each its own file, or a tolerance that covers both", *report]
            golden.forget_failure()  # not on every pass: one route's must not remove what another's failure left
        return []

    def _matches(self, golden: Golden, tolerance: Tolerance) -> bool:
        try:
            return not self.against(golden.load(), tolerance)
        except ArgumentError:  # missing, damaged or of another type
            return False

    def _poison_among(self, wrong: Mask) -> list[str]:
        """Poison that is too sparse to stand out by itself is telling where the wrong elements are the ones with it."""
        if self._poison is None:
            return []
        stale = wrong & self._poison.found(self._actual, self._data)
        if 2 * stale.sum() < wrong.sum():
            return []
        first = index_text(np.argmax(stale), stale.shape)
        return [f"{stale.sum()} of them, the first at {first}, hold their poison, so were most likely never written"]


def _on_host(data: Any) -> NDArray[Any]:
    if isinstance(data, Operand):
        if not hasattr(data, "numpy"):
            raise ArgumentError(f"{data!r} has no contents to compare: give its buffer or image")
        return np.asarray(data.numpy())
    if not is_on_gpu(data):
        return as_host_array(data)
    if hasattr(data, "cpu"):  # PyTorch
        return as_host_array(data.cpu())
    return as_host_array(data.get() if hasattr(data, "get") else data)  # CuPy; JAX copies by itself
