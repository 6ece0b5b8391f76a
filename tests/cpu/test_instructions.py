"""Every covered instruction on the cpu route, against a GPU on the same seeded operands."""

import numpy as np
import pytest

import gpu

from .forms import APPROXIMATE, EXACT
from .seeded import FLOATS, Sweep, operands


def numbers(row, kind):
    """A row of results as floats, with a column for each element."""
    dtype = np.dtype(FLOATS[kind.removesuffix("x2")])
    with np.errstate(invalid="ignore"):
        return row.view(dtype).reshape(len(row), -1)[:, : 1 + kind.endswith("x2")].astype("f8")


def comparable(row, kind):
    """The bits of a row of results, with one NaN for all."""
    if kind.removesuffix("x2") not in FLOATS:
        return row.reshape(len(row), 1)
    values = numbers(row, kind)
    return np.where(np.isnan(values), np.nan, values).view("u8")


def exactly(form, kind, ours, theirs):
    return (comparable(ours, kind) == comparable(theirs, kind)).all(axis=1)


def nearly(form, kind, ours, theirs):
    """Within the errors that PTX allows, which for sines and logarithms are absolute."""
    relative = {"f32": 2**-21, "f64": 2**-19, "f16": 2**-9, "bf16": 2**-6}[kind.removesuffix("x2")]
    least = {"f32": 2**-148, "f64": 0, "f16": 2**-23, "bf16": 2**-132}[kind.removesuffix("x2")]
    absolute = 2**-20 if form.startswith(("sin", "cos", "lg2")) else least
    relative = max(relative, 2**-11) if form.startswith("tanh") else relative
    return np.isclose(numbers(ours, kind), numbers(theirs, kind), relative, absolute, equal_nan=True).all(axis=1)


def differences(sweep, ours, theirs, agree):
    """For each form whose results differ, a line about the first thread in which they do."""
    lines = []
    for (form, kind), our, their in zip(sweep.rows, ours, theirs, strict=True):
        if len(wrong := np.flatnonzero(~agree(form, kind, our, their))):
            at = wrong[0]
            given = ", ".join(f"{operands(*key)[at]:#x}" for key in Sweep([form]).inputs)
            lines.append(f"{form}: {len(wrong)} differ. On {given}, a GPU gives {their[at]:#x} and not {our[at]:#x}")
    return lines


@pytest.mark.needs("cuda")
@pytest.mark.parametrize("family", [*EXACT, "approximate"])
def test_the_cpu_route_agrees_with_a_gpu(family):
    if gpu.cuda.devices()[0].compute_capability < (9, 0):
        pytest.skip("some of the forms need sm_90")
    sweep = Sweep(EXACT.get(family, APPROXIMATE))
    with gpu.Bridge(route="cpu") as host, gpu.Bridge(route="stream") as card:
        lines = differences(sweep, sweep.run(host), sweep.run(card), exactly if family in EXACT else nearly)
    assert not lines, "\n".join(lines)
