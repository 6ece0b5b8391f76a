"""The arguments of `gpu.onnx.compile`, control flow, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import gpu
from tools import onnx_models

from .helpers import ONE_ROUTE, assert_same, model, noise, run, runtime

pytestmark = ONE_ROUTE
X = noise(2, 3)
TWO = "(float[2,3] a, float[N] b) => (float[2,3] difference, int64[2] best) { difference = Sub(a, b) best = ArgMax<axis=1, keepdims=0>(a) }"  # noqa: E501
RESHAPING = "(float[2,3] x, int64[2] shape) => (float[] y) { z = Neg(x) [folding] y = Reshape(z, shape) }"


def convolutions(scale=1):
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Conv<pads=[1,1,1,1]>(x, w) big = Mul(a, k) squares = Mul(big, big) mean = ReduceMean(squares)
        root = Sqrt(mean) y = Div(big, root) }"""
    return model(text, w=noise(8, 8, 3, 3) * scale / 8, k=np.float32(500))


def test_examples_come_in_order_or_by_name(bridge):
    b = noise(3, seed=1)
    for examples in ([bridge.array(X), torch.from_numpy(b)], [{"b": b, "a": X}]):
        with gpu.onnx.compile(bridge, model(TWO), *examples, label="two") as net:
            assert net.label == "two" and net.route == bridge.route
            assert_same(run(bridge, net, X, b), [X - b, X.argmax(1)])


def test_inputs_and_outputs_keep_their_names(bridge):
    text = """(float[2,3] "input.1", float[3] b) => (float[2,3] "/out.0", float[3] z) {
        "/out.0" = Sub("input.1", b) z = Neg(b) }"""
    made = model(text)
    with gpu.onnx.compile(bridge, made) as net:
        assert (net.input_names, net.output_names) == (("input.1", "b"), ("/out.0", "z"))
        out, z = (bridge.empty(*spec) for spec in net.outputs)
        with bridge.record() as work:
            work.run(net, {"b": bridge.array(X[0]), "input.1": bridge.array(X)}, out={"z": z, "/out.0": out})
        work.submit()
        assert_same([out.numpy(), z.numpy()], [X - X[0], -X[0]])


def test_named_sizes_stay_free(bridge):
    text = """(float[N,4,H,W] x) => (float[] y) <int64[1] rest = {-1}> {
        a = Conv<pads=[1,1,1,1]>(x, w) b = DepthToSpace<blocksize=2>(a)
        n = Shape<end=1>(x) shape = Concat<axis=0>(n, rest) y = Reshape(b, shape) }"""
    made = model(text, w=noise(8, 4, 3, 3))
    with gpu.onnx.compile(bridge, made, noise(1, 4, 6, 8)) as net:
        assert net.route == bridge.route
        for x in (noise(1, 4, 6, 8), noise(3, 4, 11, 5)):
            assert_same(run(bridge, net, x), runtime(made, x), 1e-4)
    net = gpu.onnx.compile(bridge, made, noise(1, 4, 6, 8), fixed_sizes=True)
    with net, pytest.raises(gpu.ArgumentError, match=r"is \(1, 4, 6, 8\) float32"):
        net.outputs_for(x)


def test_one_name_for_unrelated_sizes_ties_none_of_them(bridge):
    made = model("(float[None,None] x) => (float[] y) { y = Neg(x) }")
    with gpu.onnx.compile(bridge, made, noise(3, 3)) as net:
        assert_same(run(bridge, net, X), [-X])


@pytest.mark.parametrize(
    ("examples", "options", "words"),
    [
        ([], {}, r"takes 'a' of \(2, 3\) float32, 'b' of \('N',\) float32: give an example for each, not 0"),
        ([{"a": X, "c": X}], {}, r"the examples are for \['a', 'c'\]"),
        ([X.T, X[0]], {}, r"takes 'a' of \(2, 3\) float32, and the example is \(3, 2\) float32"),
        ([X, X[0].astype("f2")], {}, "pass dtype='float16'"),
        ([X, [1, 2, 3]], {}, "the example for 'b' must be a buffer"),
        ([X, X[0]], {"dtype": "i1"}, "dtype must be float16, bfloat16 or float32"),
        ([X], {"constants": {"c": 1}}, "no input 'c' to make constant"),
        ([X], {"constants": {"b": [[1.0]]}}, "which cannot be"),
        ([X], {"constants": {"b": [1e300]}}, "which cannot be"),
    ],
)
def test_bad_arguments_are_named(bridge, examples, options, words):
    with pytest.raises(gpu.ArgumentError, match=words):
        gpu.onnx.compile(bridge, model(TWO), *examples, **options)


def test_a_node_that_cannot_take_the_examples_is_named(bridge):
    with pytest.raises(
        gpu.CompileError, match=r"Sub node that gives 'difference' cannot take \(2, 3\) float32, \(5,\)"
    ):
        gpu.onnx.compile(bridge, model(TWO), X, noise(5))


def test_an_input_that_decides_a_shape_must_be_a_constant(bridge):
    with pytest.raises(gpu.UnsupportedError, match=r"Reshape node named 'folding' .* constants=\{'shape': \.\.\.\}"):
        gpu.onnx.compile(bridge, model(RESHAPING))
    with gpu.onnx.compile(bridge, model(RESHAPING), constants={"shape": [3, -1]}) as net:
        assert_same(run(bridge, net, X), [-X.reshape(3, 2)])


@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [
        ("[found] y = NonZero(x)", 18, "the NonZero node named 'found' gives a shape that depends"),
        ("y = RandomNormalLike(x)", 18, "the RandomNormalLike node that gives 'y' draws random numbers"),
        ("y, s, z = DynamicQuantizeLinear(x)", 18, "the DynamicQuantizeLinear node .* is quantised"),
        ("[mine] y = com.microsoft.FastGelu(x)", 18, "the com.microsoft.FastGelu node named 'mine' is no standard op"),
        ("y = Pad<pads=[0,0,1,1]>(x)", 10, "the Pad node that gives 'y' is not covered in opset 10"),
        ("y = Relu(x)", 999, "opset 999, which onnx .* does not know"),
        ("y = Relu<slope=1>(x)", 18, "the attribute 'slope'"),
        ("y = Cast<to=8>(x)", 18, "the Cast node that gives 'y' uses strings"),
    ],
)
def test_what_is_not_covered_is_named_with_its_node(bridge, node, opset, words):
    with pytest.raises(gpu.UnsupportedError, match=words):
        gpu.onnx.compile(bridge, model(f"(float[2,3] x) => (float[] y) {{ {node} }}", opset))


def test_branches_loops_and_functions_are_unrolled(bridge):
    text = """(float[N,3] x) => (float[] y, float[] rows) <int64 two = {2}, int64 zero = {0}, bool on = {1}> {
        shape = Shape(x) count = Gather(shape, zero) is_two = Equal(count, two)
        start = If(is_two) <then_branch = a () => (float[] t) { t = local.Twice(x) },
                            else_branch = b () => (float[] e) { e = NonZero(x) }>
        y, rows = Loop(count, on, start) <body = turn (int64 i, bool go, float[] h) => (bool more, float[] next, float[] row) {
            more = Identity(go) row = Gather(h, i) next = Add(h, row) }>
    } <domain: "local", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""  # noqa: E501
    first = 2 * X + 2 * X[0]
    with gpu.onnx.compile(bridge, model(text), X) as net:
        assert_same(run(bridge, net, X), [first + first[1], np.stack([2 * X[0], first[1]])])


@pytest.mark.parametrize(("dtype", "given", "tolerance"), [("f2", "f2", 1e-2), ("bfloat16", "f4", 6e-2)])
def test_dtype_converts_a_model_whose_squares_would_overflow(bridge, dtype, given, tolerance):
    x = noise(1, 8, 6, 6).astype(given)
    with gpu.onnx.compile(bridge, convolutions(), x, dtype=dtype) as net:
        (y,) = run(bridge, net, x)
    assert y.dtype == np.dtype(dtype)
    assert_same([y.astype("f4")], runtime(convolutions(), x.astype("f4")), tolerance)


def test_dtype_keeps_a_huge_mask_finite(bridge):
    text = """(float[2,8] x, float[2,8] mask) => (float[] y) {
        scores = MatMul(x, w) hidden = Mul(mask, least) sum = Add(scores, hidden) y = Softmax(sum) }"""
    made, x = model(text, w=noise(8, 8) / 4, least=np.finfo("f4").min), noise(2, 8, seed=1)
    mask = np.array([[0] * 5 + [1] * 3, [1] * 8], "f4")
    with gpu.onnx.compile(bridge, made, dtype="f2") as net:
        assert_same([run(bridge, net, x, mask)[0].astype("f4")], runtime(made, x, mask), 3e-3)


def test_dtype_refuses_what_it_cannot_convert(bridge):
    with pytest.raises(gpu.UnsupportedError, match=r"Conv node .* too large for float16: pass dtype='bfloat16'"):
        gpu.onnx.compile(bridge, convolutions(1e6), dtype="f2")
    with pytest.raises(gpu.ArgumentError, match="the model is float16: leave dtype out"):
        gpu.onnx.compile(bridge, model("(float16[2] x) => (float16[2] y) { y = Neg(x) }"), dtype="f4")


def test_autocast_does_not_change_the_files_types(bridge):
    x = noise(1, 8, 6, 6)
    with torch.autocast("cpu" if bridge.route == "cpu" else "cuda"):
        net = gpu.onnx.compile(bridge, convolutions())
    with net:
        assert_same(run(bridge, net, x), runtime(convolutions(), x))


@pytest.mark.needs("onnxscript")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_a_recurrent_policy_from_each_exporter(route, tmp_path, exporter):
    onnx_models.export(path := tmp_path / f"policy-{exporter}.onnx")
    is_right, words = onnx_models.compare(path, None)
    assert is_right, words


def test_a_missing_package_names_the_extra():
    script = "import sys, gpu; sys.modules['onnx'] = None; gpu.onnx"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "gpu.onnx needs the package onnx: pip install 'vkcuda[onnx]'" in result.stderr
