"""The saved format: what is written is read, and whatever is wrong with a file is said before a driver sees it."""

import json
import os
import random
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import gpu
from gpu.networks import _file
from gpu.networks._code import DTYPES, NetworkCode, Obstacle
from gpu.networks._shapes import Spec
from tests.networks import handmade


def description(data):
    return json.loads(safetensors.numpy.load(data)["vkcuda/network"].tobytes())


def changed(path, value, *, compiled=None, weights=None, code=None):
    """The handmade network with one field set, and a checksum that fits."""
    code = code or handmade.code()
    root = record = description(_file.encode([code], {}))
    record = record if path[0] in record else record["builds"][0]
    for key in path[:-1]:
        record = record[key]
    record[path[-1]] = value
    weights = handmade.values() if weights is None else weights
    return _file.seal(json.dumps(root).encode(), compiled or code.program.code, weights)


def refused(data, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        _file.decode(data, "the file")


def test_what_is_saved_is_loaded(tmp_path):
    path, values = tmp_path / "näme with spaces.vkn", handmade.values()
    _file.save(path, [handmade.code()], values | {"matrix": np.asfortranarray(values["matrix"])})
    (code,), weights = _file.load(str(path))
    assert code == handmade.code()
    np.testing.assert_equal(weights, values)
    np.testing.assert_equal(safetensors.numpy.load_file(path)["matrix"], values["matrix"])
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 1)])
def test_weights_of_every_type_and_shape_come_back(dtype, shape):
    base, spec = handmade.code(), Spec(shape, gpu._dtypes.as_dtype(dtype))
    extra = base.weights[1]._replace(name="extra", spec=spec, order=tuple(range(len(shape))))
    code = replace(base, weights=(*base.weights, extra))
    (read,), weights = _file.decode(_file.encode([code], handmade.values() | {"extra": np.ones(shape, spec.dtype)}), "")
    assert read == code
    assert (weights["extra"].shape, weights["extra"].dtype) == spec and (weights["extra"] == 1).all()


def test_the_first_version_keeps_opening():
    (code,), weights = _file.load(handmade.SAVED)
    assert (code.target, code.inputs, code.outputs) == (90, (((6, 8), "f2"),), (((6, 4), "f2"),))
    assert [launch.name for launch in code.launches] == ["linear + relu", "linear"]
    assert sorted(weights) == ["0.bias", "0.weight", "2.bias", "2.weight"]


def test_only_the_cache_takes_a_network_without_launches():
    code = NetworkCode("sorting", (), (), (), obstacles=(Obstacle("aten.sort", "has no kernel"),))
    assert _file.decode(_file.encode([code], {}), "", cached=True) == ((code,), {})
    refused(_file.encode([code], {}), "it has no launches")


def test_a_cut_or_changed_file_is_refused():
    data, chance = handmade.SAVED.read_bytes(), random.Random(0)
    for length in (0, 7, 8, 100, *chance.sample(range(len(data)), 20), len(data) - 1):
        refused(data[:length], "cut short")
    refused(data + b"\0", "damaged")
    header = 8 + int.from_bytes(data[:8], "little")
    for at in chance.sample(range(header, len(data)), 100):
        refused(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :], "damaged|has version")


def test_other_files_are_told_apart():
    refused(safetensors.numpy.save({"weight": np.zeros(3)}), "holds tensors, but no network")
    refused(b"PK\3\4" + bytes(100), "not a saved network")
    refused(changed(["version"], 3), "version 3 of the format, and this vkcuda reads up to version 2: update")
    for text in (b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b'{"version": true}', b'{"version": %s}' % (b"1" * 5000)):
        refused(_file.seal(text, (), {}), "is damaged")


POINTER = ["launches", 0, "relocations"]


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ([*POINTER, 0, "size"], 25, "launch 0 .product., bytes 0 to 25 of memory 5 are outside"),
        ([*POINTER, 2, "start"], 209, "bytes 209 to 257 of memory 0 are outside"),
        ([*POINTER, 0, "start"], -8, "'start' must be an integer from 0"),
        ([*POINTER, 0, "start"], 1 << 64, "'start' must be an integer from 0"),
        ([*POINTER, 0, "size"], 0, "outside"),
        ([*POINTER, 0, "memory"], 6, "memory 6 are outside"),
        ([*POINTER, 0, "at"], 4, "offset 4 of the arguments is no place for a pointer"),
        ([*POINTER, 0, "at"], 16, "offset 16 .* no place"),
        ([*POINTER, 0, "at"], 8, "offset 8 .* no place"),
        ([*POINTER, 1, "writes"], True, "writes to a weight or an input"),
        ([*POINTER, 2, "writes"], True, "writes to a weight or an input"),
        ([*POINTER, 2, "writes"], 0, "'writes' is missing, or is no bool"),
        (["launches", 0, "arguments"], "01" + "00" * 31, "offset 0 .* no place"),
        (["launches", 0, "arguments"], "00" * 33, "takes 32 bytes of arguments, not 33"),
        (["launches", 0, "arguments"], "xy", "hexadecimal"),
        (["launches", 0, "kernel"], 2, "kernel 2 does not exist"),
        (["launches", 0, "geometry"], [1, 1, 1], "not seven numbers"),
        (["launches", 0, "geometry"], [0, 1, 1, 3, 1, 1, 0], "the grid of product must lie between"),
        (["launches", 0, "geometry"], [2, 1, 1, 64, 64, 1, 0], "4096 threads"),
        (["launches", 0, "op"], "\x1b[2J", "not printable"),
        (["launches", slice(0, 1)], [], "a kernel is never launched"),
        (["scratch"], 151, "bytes 128 to 152 of memory 1 are outside"),
        (["kernels"], 3, "vkcuda/cubin/2 is missing"),
        (["target"], 80, "a cubin for sm_90.* on an sm_80 GPU"),
        (["target"], 0, "a target is a compute capability"),
        (["inputs", 0, "shape"], [2, 3], "outside"),
        (["inputs", 0, "shape"], [1 << 30, 1 << 30], "no GPU holds"),
        (["inputs", 0, "shape"], [2.0, 4], "each of 'shape' must be an integer"),
        (["inputs", 0, "dtype"], "O", "'O' is not a type"),
        (["weights", 0, "order"], [0, 0], "each of its axes once"),
        (["weights", 0, "shape"], [3, 4], r"the weight matrix is missing, or is not \(3, 4\) float32"),
        (["weights", 0, "dtype"], "int32", "the weight matrix is missing, or is not"),
        (["weights", 0, "name"], "bias", "two weights have one name"),
        (["weights", 0, "name"], "other", "the weight other is missing"),
    ],
)
def test_a_file_with_a_right_checksum_is_still_checked(path, value, words):
    refused(changed(path, value), f"the file is damaged.*{words}")


def test_named_sizes_and_several_targets_come_back():
    builds, table = (handmade.lookup(80), handmade.lookup(90)), {"table": np.ones(3, "f4")}
    assert _file.decode(_file.encode(builds, table), "")[0] == builds


def nested(depth):
    return ["+", 0, nested(depth - 1)] if depth else "count"


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (["scratch"], "count", "bytes 0 to 16 of memory 1 are outside"),
        (["scratch"], "other", "a known name or an expression, not 'other'"),
        (["scratch"], ["**", 2, 64], "a known name or an expression"),
        (["scratch"], ["//", 64, 2, 2], "a known name or an expression"),
        (["scratch"], [["+"], 2, 2], "a known name or an expression"),
        (["scratch"], ["+", 0.5, 64], "must be an integer"),
        (["scratch"], ["//", 64, 0], "by zero"),
        (["scratch"], nested(200), "a known name or an expression"),
        (["derived", 0, "value"], "bytes", "a known name"),
        (["derived", 0, "name"], "count", "two sizes have one name"),
        (["derived", 0, "value"], ["*", 1 << 40, 1 << 40], "no GPU holds"),
        (["sizes", 0, "example"], 5, "it needs count % 2 == 0"),
        (["sizes", 0, "least"], 6, "count must be from 6 to 4096, not 4"),
        (["inputs", 0, "shape"], [4], "no input gives the size count"),
        (["outputs", 0, "shape"], ["bytes"], "a known name"),
        (["outputs", 0, "shape"], [["+", "count", -5]], "negative|must be"),
        (["alarm"], False, "memory 4 are outside"),
        (["builds"], [], "it has no launches"),
        (["launches", 0, "numbers", 0, "at"], 0, "offset 0 .* no place for a number"),
        (["launches", 0, "numbers", 0, "bytes"], 8, "offset 32 .* no place for a number"),
        (["launches", 0, "numbers", 0, "value"], 1 << 31, "does not fit 4 bytes"),
        (["launches", 0, "geometry"], [1, 1, 1, "count", 1, 1, 0], "not seven numbers"),
    ],
)
def test_sizes_are_checked_too(path, value, words):
    data = changed(path, value, code=handmade.lookup(), weights={"table": np.ones(3, "f4")})
    refused(data, f"the file is damaged.*({words})")


@pytest.mark.parametrize(
    ("name", "call"),
    [("a.onnx", "gpu.onnx.compile"), ("a.pt2", "gpu.torch.compile"), ("a.pt", "TorchScript"), ("a", "TorchScript")],
)
def test_a_model_is_sent_to_the_call_that_takes_it(tmp_path, name, call):
    (tmp_path / name).write_bytes(b"PK\3\4" + bytes(100))
    with pytest.raises(gpu.ArgumentError, match=f"is a model, not a saved network: .*{call}"):
        _file.load(tmp_path / name)


def test_a_damaged_cubin_is_refused():
    first, second = handmade.code().program.code
    refused(changed(["version"], 2, compiled=(first._replace(cubin=first.cubin[:-100]), second)), "cut short")
    refused(changed(["version"], 2, compiled=(second, first)), "takes 28 bytes of arguments, not 32")


@pytest.mark.parametrize(
    ("name", "words"), [("absent.vkn", "cannot read.*No such file"), (".", "is not a file"), ("a\0b", "by its path")]
)
def test_paths_that_lead_to_no_file(name, words, tmp_path):
    with pytest.raises(gpu.ArgumentError, match=words):
        _file.load(tmp_path / name)
    with pytest.raises(gpu.ArgumentError, match="by its path"):
        _file.load(handmade.SAVED.read_bytes())


def test_a_failed_save_leaves_what_was_there(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "kept").touch()
    for name in ("folder", "absent/net.vkn"):
        with pytest.raises(gpu.ArgumentError, match="cannot write"):
            _file.save(tmp_path / name, [handmade.code()], handmade.values())
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "kept"]
