"""Descriptions that are nested beyond reason are refused, in a few words."""

import numpy as np
import pytest

import gpu
from gpu.interop.memory._descriptions import Description, dtype_to_json


def nested(depth):
    dtype = "float32"
    for _ in range(depth):
        dtype = {"itemsize": 4, "fields": [{"name": "x", "dtype": dtype, "shape": [], "offset": 0}]}
    return dtype


def test_records_may_be_nested_up_to_the_limit():
    _, dtype, _ = Description({"shape": [1], "size": 4, "dtype": nested(9)}).array()
    assert dtype_to_json(dtype) == nested(9) and dtype.itemsize == np.dtype("f4").itemsize


@pytest.mark.parametrize("field", ["dtype", "version", "kind", "device_uuid", "driver_uuid", "shape", "size", "format"])
def test_deep_nesting_is_refused_wherever_it_is(bridge, field):
    is_image = field == "format"
    made = bridge.image(width=2, height=2, exportable=True) if is_image else bridge.empty(4, "i4", exportable=True)
    with bridge.export(made) as good, pytest.raises(gpu.ArgumentError, match="description") as refusal:
        bad = Description({**good.description, field: nested(5000)})
        bad.check(good.description["kind"], bridge.device.info)
        bad.image() if is_image else bad.array()
    assert len(str(refusal.value)) < 400
