import numpy as np
import pytest

from gpu._dtypes import as_dtype
from gpu.testing import CheckError, assert_close
from gpu.testing._poison import poison_for

PADDED = np.dtype([("flag", "u1"), ("value", "f8"), ("pair", "i2", 2)], align=True)
DTYPES = ["bool", "u1", "i1", "i2", "u4", "i8", "f2", "bfloat16", "f4", "f8", "c8", "float8_e4m3fn", PADDED]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_unwritten_tail_is_reported_and_the_rest_can_be_read(checked, dtype):
    x = checked.empty(10_000, dtype, label="x")
    x[:9_990].write(np.zeros(9_990, x.dtype))
    offset = 9_990 * x.dtype.itemsize
    with pytest.raises(CheckError, match=rf"'x'.* 10 of the 10000 .* element 9990, at byte offset {offset},"):
        x.numpy()
    with pytest.raises(CheckError, match=r"10 of the 15 .* element 9990,"):
        x[9_985:].read(out=np.empty(30, x.dtype)[::2])
    assert (x[1:9_990].numpy() == np.zeros((), x.dtype)).all()


@pytest.mark.parametrize("dtype", ["bool", "i4", "u8", "f2", "bfloat16", "f4"])
def test_one_element_of_a_million_is_enough(checked, dtype):
    x = checked.empty(1 << 20, dtype)
    x[:-1].write(np.ones(x.size - 1, x.dtype))
    with pytest.raises(CheckError, match=rf"1 of the .* element {x.size - 1},"):
        np.asarray(x)


def test_a_kernel_that_stops_short_is_caught_even_where_nan_is_expected(checked, launch):
    x = checked.empty(64, "f4")
    launch("iota", 1, 64, x, 63)
    with pytest.raises(CheckError, match=r"never written.* element 63,"):
        assert_close(x, [*range(63), np.nan], equal_nan=True)


def test_a_channel_of_bytes_that_is_left_out_is_caught(checked, launch):
    x = checked.empty(512, "u1")
    launch("every", 1, 256, x, 2, 512)
    with pytest.raises(CheckError, match=r"256 of the 512 .* element 1,"):
        x.numpy()


def test_a_single_byte_is_caught_by_comparing(checked):
    x = checked.empty(100, "u1")
    x[:99].write(np.ones(99, "u1"))
    assert x.numpy()[:99].all()
    with pytest.raises(CheckError, match=r"1 of them, the first at \[99\], hold their poison"):
        assert_close(x, 1)


def test_views_and_copies_keep_the_report(checked):
    x = checked.empty(8, "f4")
    x[:6].write(np.zeros(6, "f4"))
    assert not x.view("u1")[1:26].numpy()[:23].any()
    with pytest.raises(CheckError, match="element 6,"):
        x.view("u1")[3:].numpy()
    y = checked.empty(8, "f4")
    y.write(x)
    with pytest.raises(CheckError, match="element 6,"):
        y.numpy()


def test_padding_and_unused_fields_are_no_alarm(checked, launch):
    x = checked.empty(50, PADDED)
    launch("every", 1, 50, x.view("u1"), PADDED.itemsize, x.nbytes)
    assert x.numpy()["flag"].all()


def test_poison_can_be_declined(checked):
    assert checked.empty(64, "f4", poison=False).numpy().shape == (64,)
    checked.poison = False
    assert checked.empty(64, "f4").numpy().shape == (64,)
    with pytest.raises(CheckError):
        checked.empty((), "f4", poison=True).numpy()
    assert checked.empty((0, 3), "f4", poison=True).numpy().shape == (0, 3)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_ordinary_data_is_never_taken_for_poison(dtype):
    dtype = as_dtype(dtype)
    poison, random = poison_for(dtype), np.random.default_rng(1)
    samples = [random.integers(0, 256, (1 << 20) * dtype.itemsize, "u1")]
    if dtype.kind in "iu":
        samples += [np.full(size * dtype.itemsize, byte, "u1") for byte in range(256) for size in (1, 3, 5000)]
        samples += [np.arange(1 << 17).astype(dtype).view("u1")]
    elif "float" in dtype.name:
        samples += [np.full(100, sign * np.nan).astype(dtype).view("u1") for sign in (1, -1)]
        samples += [np.arange(1 << 16, dtype="u2").view("u1")]
    for sample in samples:
        assert not poison.unwritten(sample.view(dtype), 0).any()
