import ml_dtypes
import numpy as np
import pytest

import gpu
from gpu._host import convert

PAIR = np.dtype([("a", "u1"), ("b", "f4", 2)])


@pytest.mark.parametrize(
    ("data", "dtype"),
    [([2**63 + 1, 1], "u8"), ([2**64 - 1, 0], "u8"), ([[1.0, -2]], "i1"), ([1, 0], "?"), ([float("inf"), 2**70], "f4")],
)
def test_numbers_keep_their_values(data, dtype):
    assert convert(data, np.dtype(dtype)).tolist() == data


def test_fields_are_matched_by_name():
    swapped = np.array([((1, 2), 3)], [("b", "f8", 2), ("a", "i4")])
    for data in (swapped, [(3, (1, 2))], [swapped[0]]):
        assert convert(data, PAIR).tobytes() == np.array([(3, (1, 2))], PAIR).tobytes()


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5], "i4"),
        ([-1], "u4"),
        ([2**64], "u8"),
        ([2], "?"),
        ([float("nan")], "i4"),
        ([1e39], "f4"),
        ([1000.0], ml_dtypes.float8_e4m3fn),
        ([None], "f4"),
        ([1j], "f4"),
        ([(1.5, (0, 0))], PAIR),
        ([(300, (0, 0))], PAIR),
        ([(1,)], PAIR),
        ([[1, 2]], PAIR),
        (np.zeros(1, [("x", "u1"), ("b", "f4", 2)]), PAIR),
    ],
)
def test_what_would_change_is_refused(data, dtype):
    with pytest.raises(gpu.ArgumentError, match="cannot be converted"):
        convert(data, np.dtype(dtype))
