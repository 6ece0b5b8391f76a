"""The ops' meaning: a sample of ONNX's own cases, and random attributes against onnxruntime."""

import random
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.loader import load_model_tests

import gpu
from gpu.code._sizes import spell
from gpu.onnx._compile import translate
from gpu.onnx._reading import ModelFile
from tests.networks import idioms
from tools import onnx_nodes

from .helpers import ONE_ROUTE, assert_same, model, noise, run, runtime

TRIES = 60


@ONE_ROUTE
def test_a_sample_of_the_node_cases(auto_bridge):
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if onnx_nodes.is_plain(case.model)]
    verdicts = {
        case.name: onnx_nodes.judge(auto_bridge, case) for case in cases[:: 30 if auto_bridge.route == "cpu" else 200]
    }
    assert not {name: each for name, each in verdicts.items() if each[0] in ("wrong", "broken")}
    assert sum(verdict == "right" for verdict, _ in verdicts.values()) > 0.7 * len(verdicts)


def window(chance, count, dilates=True):
    """Attributes in the text form, and the taps."""
    taps = [chance.randint(1, 6) for _ in range(count)]
    words = f"kernel_shape={taps}, strides={[chance.randint(1, min(each, 3)) for each in taps]}"
    if chance.random() < 0.3:
        return f'{words}, auto_pad="{chance.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"', taps
    words += f", pads={[chance.randrange(each) for each in taps * 2]}"
    return words + (f", dilations={[chance.randint(1, 2) for _ in taps]}" if dilates else ""), taps


def convolution(chance, op="Conv"):
    count, groups = chance.randint(1, 3), chance.randint(1, 2)
    words, taps = window(chance, count)
    weights = {"w": noise(4, 4 // groups, *taps) / 4, "b": noise(4)}
    return f"y = {op}<{words}, group={groups}>(x, w, b)", [1, 4, *chance.sample(range(11, 15), count)], weights


def transposed_convolution(chance):
    return convolution(chance, "ConvTranspose")


def pooling(chance):
    count, op = chance.randint(1, 3), chance.choice(["MaxPool", "AveragePool"])
    words = window(chance, count, op == "MaxPool")[0]
    words += f", ceil_mode={chance.randint(0, 1)}" if "auto_pad" not in words else ""
    words += f", count_include_pad={chance.randint(0, 1)}" if op == "AveragePool" else ""
    return f"y = {op}<{words}>(x)", [2, 2, *chance.sample(range(11, 15), count)], {}


def resizing(chance):
    mode = chance.choice(["nearest", "linear", "cubic"])
    coordinates = chance.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
    rounding = chance.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    words = f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    shape = [1, 2, *chance.sample(range(4, 12), 2)]
    if mode != "nearest" and (coordinates == "align_corners" or chance.random() < 0.5):
        return f"y = Resize<{words}>(x, , , n)", shape, {"n": [1, 2, *chance.sample(range(1, 20), 2)]}
    if coordinates == "align_corners":  # steps of a power of two, whose ties onnxruntime's floats do not round
        return f"y = Resize<{words}>(x, , , n)", shape, {"n": [1, 2, *chance.sample([2, 3, 5, 9, 17], 2)]}
    scales = chance.sample([0.25, 0.5, 0.75, 1.5, 2, 3, 4], 2)
    return f"y = Resize<{words}>(x, , s)", shape, {"s": np.array([1, 1, *scales], "f4")}


def slicing(chance):
    starts, ends = ([chance.choice([*range(-9, 10), -(2**63), 2**62]) for _ in range(2)] for _ in range(2))
    weights = {"a": starts, "b": ends, "axes": chance.sample([0, 1, -1], 2), "steps": chance.sample([-3, -1, 1, 2], 2)}
    return "y = Slice(x, a, b, axes, steps)", [5, 6, 7], weights


def padding(chance):
    mode = chance.choice(["constant", "edge", "reflect", "wrap"])
    pads = [chance.randint(-1 if mode == "constant" else 0, 3) for _ in range(6)]
    return f'y = Pad<mode="{mode}">(x, pads, value)', [4, 5, 6], {"pads": pads, "value": np.float32(2)}


def recurrence(chance):
    op, gates = chance.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, ways = chance.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    words = f'hidden_size=2, direction="{direction}"' + f", linear_before_reset={chance.randint(0, 1)}" * (op == "GRU")
    weights = {"w": noise(ways, 2 * gates, 3), "r": noise(ways, 2 * gates, 2, seed=1), "b": noise(ways, 4 * gates)}
    weights |= {"lengths": np.array([chance.randint(1, 4), 4], "i4"), "h": noise(ways, 2, 2, seed=2)}
    return f"{chance.choice(['y', 'all, y'])} = {op}<{words}>(x, w, r, b, lengths, h)", [4, 2, 3], weights


KINDS = [convolution, transposed_convolution, pooling, resizing, slicing, padding, recurrence]


def case(kind, seed):
    node, shape, weights = kind(random.Random(seed))
    return model(f"(float{shape} x) => (float[] y) {{ {node} }}", 19, **weights), noise(*shape, seed=seed)


@pytest.mark.parametrize("kind", KINDS)
def test_random_attributes_mean_what_they_do_to_onnxruntime(kind):
    for seed in range(TRIES):
        made, x = case(kind, seed)
        module = translate(ModelFile(made), [x], None, None, False)[0]
        assert_same([module(torch.from_numpy(x))[0].numpy()], runtime(made, x), 1e-4)


@ONE_ROUTE
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_runs_on_the_bridges_route(bridge, kind):
    made, x = case(kind, 5)
    with gpu.onnx.compile(bridge, made) as net:
        assert_same(run(bridge, net, x), runtime(made, x), 1e-4)


@ONE_ROUTE
@pytest.mark.parametrize(
    "node",
    [
        'y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)',
        'y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[3,3], strides=[2,2]>(x)',
        'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[2,3], strides=[2,2]>(x)',
        'y = Resize<mode="linear">(x, , s)',
        """shape = Shape(x) old = Cast<to=1>(shape) half = Div(old, two) count = Ceil(half) new = Mul(count, two)
        lack = Sub(new, old) total = Clip(lack, zero) share = Div(total, two) before = Cast<to=7>(share)
        given = Cast<to=1>(before) rest = Sub(total, given) after = Cast<to=7>(rest)
        pads = Concat<axis=0>(before, after) y = Pad(x, pads)""",
    ],
    ids=["convolution", "maximum", "average", "resize", "padding in floats"],
)
def test_padding_and_scales_leave_the_sizes_free(bridge, node):
    weights = {"w": noise(2, 2, 3, 3), "s": np.array([1, 1, 0.7, 1 / 3], "f4")}
    weights |= {"two": np.float32(2), "zero": np.float32(0)}
    made = model(f"(float[1,2,H,W] x) => (float[] y) {{ {node} }}", **weights)
    with gpu.onnx.compile(bridge, made, noise(1, 2, 12, 16)) as net:
        assert spell(net._code.outputs[0].shape[2]).count("H") == 1  # or it doubles with each layer
        for x in (noise(1, 2, 9, 12), noise(1, 2, 90, 7)):
            assert_same(run(bridge, net, x), runtime(made, x), 1e-4)


@ONE_ROUTE
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in idioms.IDIOMS if name not in idioms.NOT_IN_ONNX])
def test_exported_arithmetic_on_sizes_leaves_them_free(bridge, name, tmp_path):
    x, path = noise(1, 3, *idioms.EXAMPLE), tmp_path / "idiom.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {2: "h", 3: "w"}}, "opset_version": 20}
    torch.onnx.export(idioms.Between(idioms.IDIOMS[name]), (torch.from_numpy(x),), path, dynamo=False, **options)
    with gpu.onnx.compile(bridge, path, x) as net:
        for x in (noise(1, 3, *size) for size in idioms.SIZES):
            assert_same(run(bridge, net, x), runtime(onnx.load(path), x), 1e-4)


@ONE_ROUTE
def test_a_shape_may_come_from_any_op_on_sizes(bridge):
    """The host has no arithmetic of its own for CumSum."""
    text = """(float[N,3] x) => (float[] y) <int64 zero = {0}> {
        shape = Shape(x) repeats = CumSum(shape, zero) y = Tile(x, repeats) }"""
    x = noise(2, 3)
    with gpu.onnx.compile(bridge, model(text), x) as net:
        assert_same(run(bridge, net, x), [np.tile(x, (2, 5))])
