import ctypes
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import gpu
from gpu import _dlpack, _lifetime
from gpu._dtypes import as_dtype

RECORDS = np.dtype([("position", "f4", 3), ("id", "u2")], align=True)


class Exporter:
    """Host memory that claims to be on `device`."""

    def __init__(self, array, device=(_dlpack.CPU, 0)):
        self.array, self.device = array, device
        self.records, self.streams = [], []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        _dlpack.check_request(self.device, dl_device, copy)
        self.streams.append(stream)
        self.records.append(_lifetime.Record("exported tensor"))
        array, record = self.array, self.records[-1]
        return _dlpack.export(
            array.ctypes.data, array.shape, array.dtype, device=self.device, record=record, max_version=max_version
        )

    def held(self):
        _lifetime.collect()
        return any(record.alive for record in self.records)


class LegacyExporter(Exporter):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


def interface(**fields):
    return SimpleNamespace(__cuda_array_interface__={"shape": (2, 3), "typestr": "<f4", "data": (64, False), **fields})


@pytest.mark.parametrize("kind", [Exporter, LegacyExporter])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_an_export_is_read_back_as_it_was(kind, dtype, shape):
    array = np.zeros(shape, as_dtype(dtype))
    exporter = kind(array, (_dlpack.CUDA, 3))
    seen = _dlpack.foreign(exporter, 0)
    assert (seen.pointer, seen.shape, seen.dtype, seen.ordinal) == (array.ctypes.data, shape, array.dtype, 3)
    assert seen.contiguous and not seen.readonly and seen.stream is None
    assert exporter.streams == [1] and exporter.held()
    del seen
    assert not exporter.held()


def test_a_consumer_shares_the_memory_and_its_deleter_only_queues():
    exporter = Exporter(np.arange(4.0))
    tensors = [np.from_dlpack(exporter)]
    tensors[0][1] = 9
    assert exporter.array[1] == 9 and exporter.held()
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()
    assert exporter.records[0].alive
    assert not exporter.held()


@pytest.mark.needs("torch")
@pytest.mark.parametrize("kind", [Exporter, LegacyExporter])
def test_torch_takes_bfloat16(kind):
    import torch

    exporter = kind(np.arange(6).astype(as_dtype("bfloat16")).reshape(2, 3))
    tensor = torch.from_dlpack(exporter)
    assert tensor.dtype == torch.bfloat16 and tensor.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert _dlpack.foreign(tensor, 0) is None
    del tensor
    assert not exporter.held()


def test_an_unused_capsule_may_die_while_an_exception_is_pending():
    exporter = Exporter(np.zeros(1))
    with pytest.raises(ZeroDivisionError):
        print(exporter.__dlpack__(), 1 / 0)
    assert not exporter.held()


@pytest.mark.parametrize("dtype", [RECORDS, np.longdouble])
def test_a_type_that_dlpack_lacks_is_refused_and_leaves_nothing(dtype):
    exporter = Exporter(np.zeros(2, dtype))
    with pytest.raises(BufferError, match="export a view"):
        exporter.__dlpack__()
    assert not exporter.held()


def test_a_host_view_holds_its_record_through_slices():
    array, record = np.zeros(4, RECORDS), _lifetime.Record("host view")
    part = _dlpack.host_view(array.ctypes.data, (2, 2), RECORDS, record)[1]["id"]
    part[:] = 5
    _lifetime.collect()
    assert record.alive and array["id"].tolist() == [0, 0, 5, 5]
    del part
    _lifetime.collect()
    assert not record.alive


def test_a_null_pointer_is_exported_as_null():
    record = _lifetime.Record("exported tensor")
    capsule = _dlpack.export(0, (0,), np.dtype("f4"), device=(2, 0), record=record, max_version=None)
    assert _dlpack._open(capsule)[0].data == 0


class Disguised:
    """A NumPy array's own capsule, moved to a GPU and then changed by `edit`."""

    def __init__(self, array, edit=lambda managed: None):
        self.array, self.edit = array, edit

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version):
        capsule = self.array.__dlpack__(max_version=max_version)
        managed = _dlpack._Versioned.from_address(_dlpack._capsule_pointer(capsule, b"dltensor_versioned"))
        managed.tensor.device_type = 2
        self.edit(managed)
        return capsule


def test_strides_offsets_and_read_only_are_seen_and_the_producer_is_kept():
    array = np.zeros((4, 6), "f4")[:, ::2]
    array.flags.writeable = False
    seen = _dlpack.foreign(Disguised(array, lambda managed: setattr(managed.tensor, "byte_offset", 4)), 0)
    assert (seen.pointer, seen.strides, seen.readonly, seen.contiguous) == (array.ctypes.data + 4, (24, 8), True, False)
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    del seen
    assert alive() is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda managed: setattr(managed, "major", 2), "DLPack 2"),
        (lambda managed: setattr(managed.tensor, "lanes", 4), "4 lanes"),
        (lambda managed: setattr(managed.tensor, "code", 99), "type 99"),
    ],
)
def test_tensors_that_cannot_be_described_are_refused(edit, message):
    with pytest.raises(gpu.ArgumentError, match=message):
        _dlpack.foreign(Disguised(np.zeros(2), edit), 0)


@pytest.mark.parametrize("value", [np.zeros(2), 3, None, "text", ctypes.c_int(1), np.ndarray, gpu.param("x")])
def test_what_is_not_on_a_gpu_is_not_foreign(value):
    assert _dlpack.foreign(value, 0) is None


def test_the_array_interface_makes_the_round_trip():
    described = _dlpack.array_interface(4096, (2, 3), RECORDS, 0)
    seen = _dlpack.foreign(interface(**described), 77)
    assert (seen.pointer, seen.shape, seen.dtype, seen.stream, seen.ordinal) == (4096, (2, 3), RECORDS, 1, None)
    assert seen.contiguous
    assert _dlpack.foreign(interface(**described), 0).stream is None
    assert _dlpack.array_interface(4096, (0,), RECORDS, None)["data"] == (0, False)


@pytest.mark.parametrize(
    "fields",
    [{"data": None}, {"typestr": "??"}, {"typestr": ">f4"}, {"strides": (4,)}, {"shape": (-1, 2)}, {"mask": object()}],
)
def test_a_bad_array_interface_is_refused(fields):
    with pytest.raises(gpu.ArgumentError, match="SimpleNamespace"):
        _dlpack.foreign(interface(**fields), 0)
