"""Files as people save them, and damaged ones."""

import os
import zipfile

import numpy as np
import onnx
import pytest

import gpu
from gpu.onnx._compile import translate
from gpu.onnx._reading import ModelFile

from .helpers import ONE_ROUTE, assert_same, model, noise, run

pytestmark = ONE_ROUTE
X, W, B = noise(2, 8), noise(8, 4, seed=1), noise(4, seed=2)


def layer():
    return model("(float[2,8] x) => (float[2,4] y) { h = MatMul(x, w) s = Add(h, b) y = Relu(s) }", w=W, b=B)


def with_data(path, location="model.data", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(layer(), path, save_as_external_data=True, location=location, size_threshold=0, **options)
    return path


def pointing_at(path, location):
    made = onnx.load(path, load_external_data=False)
    for tensor in made.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(made.SerializeToString())
    return path


def in_a_subfolder(folder):
    with_data(folder / "model.onnx")
    (folder / "weights").mkdir()
    (folder / "model.data").rename(folder / "weights/model.data")
    return pointing_at(folder / "model.onnx", "weights/model.data")


def as_a_hub_caches_it(folder):
    with_data(folder / "blobs/1f0c")
    (folder / "blobs/model.data").rename(folder / "blobs/9e2a")
    (folder / "snapshot").mkdir()
    (folder / "snapshot/model.onnx").symlink_to("../blobs/1f0c")
    (folder / "snapshot/model.data").symlink_to("../blobs/9e2a")
    return folder / "snapshot/model.onnx"


def hard_linked(folder):
    with_data(folder / "model.onnx")
    os.link(folder / "model.data", folder / "copy")
    return folder / "model.onnx"


def out_of_order(_):
    made = layer()
    made.graph.node.reverse()
    return made


def with_weights_listed_as_inputs(_):
    made = layer()
    made.graph.input.extend(onnx.helper.make_tensor_value_info(n, 1, x.shape) for n, x in (("w", W), ("b", B)))
    return made


SAVED = {
    "one data file": lambda folder: with_data(folder / "a ü\N{SNOWMAN}.onnx"),
    "a file for each tensor": lambda folder: str(with_data(folder / "model.bin", all_tensors_to_one_file=False)),
    "loaded": lambda folder: onnx.load(with_data(folder / "model.onnx")),
} | {
    each.__name__: each
    for each in (in_a_subfolder, as_a_hub_caches_it, hard_linked, out_of_order, with_weights_listed_as_inputs)
}


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same(bridge, tmp_path, way):
    with gpu.onnx.compile(bridge, SAVED[way](tmp_path)) as net:
        assert_same(run(bridge, net, X), [np.maximum(X @ W + B, 0)])


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_data_outside_the_models_folder_is_not_read(bridge, tmp_path, way):
    path = with_data(tmp_path / "inner/model.onnx")
    outside = (tmp_path / "inner/model.data").rename(tmp_path / "model.data")
    (tmp_path / "inner/link").symlink_to(outside)
    pointing_at(path, {"parent": "../model.data", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(gpu.ArgumentError, match="outside its folder"):
        gpu.onnx.compile(bridge, path)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 200\n"


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("model.data", lambda path: path.unlink(), "'model.data', which is missing"),
        ("model.data", lambda path: os.truncate(path, 100), "'model.data', which is cut short"),
        ("model.data", lambda path: path.write_bytes(POINTER), "git lfs pull"),
        ("model.onnx", lambda path: path.write_bytes(POINTER), "git lfs pull"),
        ("model.onnx", lambda path: path.unlink(), "is not a file"),
        ("model.onnx", lambda path: path.write_bytes(b""), "cut short, damaged or no ONNX model"),
        ("model.onnx", lambda path: path.write_text("<!DOCTYPE html>"), "cut short, damaged or no ONNX model"),
        ("model.onnx", lambda path: zipfile.ZipFile(path, "w").writestr("data.pkl", ""), "gpu.torch.compile"),
    ],
)
def test_a_file_that_is_not_whole_is_explained(bridge, tmp_path, name, change, words):
    path = with_data(tmp_path / "model.onnx")
    change(tmp_path / name)
    with pytest.raises(gpu.ArgumentError, match=words):
        gpu.onnx.compile(bridge, path)


def test_a_model_that_was_loaded_without_its_data_is_told_to_pass_the_path(bridge, tmp_path):
    with pytest.raises(gpu.ArgumentError, match="pass the file's path"):
        gpu.onnx.compile(bridge, onnx.load(with_data(tmp_path / "model.onnx"), load_external_data=False))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{ y = Relu(z) }", "nothing in it gives the value 'z'"),
        ("{ z = Relu(y) y = Relu(z) }", "cycle"),
        ("{ y = Relu(x) y = Neg(x) }", "two of its nodes give the same value"),
        ('{ y = local.F(x) } <domain: "local"> F (a) => (b) { b = local.F(a) }', "nest more than"),
    ],
)
def test_a_graph_that_breaks_the_rules_is_explained(bridge, text, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        gpu.onnx.compile(bridge, model(f"(float[2] x) => (float[2] y) {text}"))


def test_every_cut_is_refused_and_no_changed_byte_gives_a_foreign_error(tmp_path):
    made, path = layer(), tmp_path / "model.onnx"
    del made.opset_import[1]  # a file that ends before this one is whole
    data = made.SerializeToString()
    for at in range(len(data)):
        path.write_bytes(data[:at])
        with pytest.raises(gpu.ArgumentError, match="cut short"):
            translate(ModelFile(path), [X], None, None, False)
    refusals = []
    for at, bits in np.ndindex(len(data), 3):
        path.write_bytes(data[:at] + bytes([data[at] ^ (1, 8, 128)[bits]]) + data[at + 1 :])
        try:
            translate(ModelFile(path), [X], None, None, False)
        except gpu.Error as error:
            refusals.append(str(error))
    assert len(refusals) > 200 and all("model.onnx" in each and each.isprintable() for each in refusals)
