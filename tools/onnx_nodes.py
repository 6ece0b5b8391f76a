"""Runs ONNX's own node tests through `gpu.onnx.compile`: `python -m tools.onnx_nodes [--jobs N] [--every N] [PATTERN]`.

| Verdict | Meaning |
|---|---|
| right | Within the case's own tolerance |
| rounded | Outside that, by no more than 4 roundings of the largest expected value. It does not count as right. |
| refused | `UnsupportedError`, with the name of a node, an input or an output |
| wrong | Other values, shapes or types |
| broken | Any other exception |

The exit status is 1 if a case is wrong or broken, or if a whole run has less than 90 % of the plain ones right. A plain
case is on tensors, without control flow, strings or quantisation. An input that decides a shape is passed in
`constants=`, as the error for it advises.
"""

import argparse
import ast
import collections
import functools
import multiprocessing
import re
import sys
import tempfile
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import gpu

TARGET = 0.9
NOT_PLAIN_OPS = re.compile(r"If|Loop|Scan|.*Sequence.+|.*ToSequence|.*Optional.*|.*[qQ]uantize.*|QLinear.*|.*Integer")
PLAIN_TYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)")


def is_plain(model):
    types = [each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)]
    names = [onnx.helper.tensor_dtype_to_np_dtype(each).name if each else "no tensor" for each in types]
    ops = [node.op_type for node in model.graph.node]
    return all(map(PLAIN_TYPES.fullmatch, names)) and not any(map(NOT_PLAIN_OPS.fullmatch, ops))


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def infer(bridge, path, inputs):
    """The outputs, and the network's route."""
    constants = {}
    while True:
        examples = {name: value for name, value in inputs.items() if name not in constants}
        try:
            net = gpu.onnx.compile(bridge, path, examples, constants=constants)
            break
        except gpu.UnsupportedError as error:
            if not (advice := re.search(r"constants=(\{.*\})", str(error))):
                raise
            constants |= {name: inputs[name] for name in ast.literal_eval(advice[1])}
    with net:
        outputs = [bridge.empty(*spec) for spec in net.outputs]
        with bridge.record() as work:
            work.run(net, *map(bridge.array, examples.values()), out=outputs)
        with work:
            work.submit()
            return [each.numpy() for each in outputs], net.route


def judge(bridge, case):
    """The verdict on a case, and the route or the reason."""
    given, wanted = ([*map(as_array, each)] for each in case.data_sets[0])
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "model.onnx"))
        try:
            results, route = infer(
                bridge, path, {x.name: y for x, y in zip(case.model.graph.input, given, strict=False)}
            )
        except Exception as error:
            is_named = isinstance(error, gpu.UnsupportedError) and re.search(
                r"the (\S+ node|input|output) ", str(error)
            )
            return "refused" if is_named else "broken", f"{type(error).__name__}: {error}".replace(f"{folder}/", "")
    verdict = "right"
    for result, value in zip(results, wanted, strict=True):
        if (result.shape, result.dtype) != (value.shape, value.dtype):
            return "wrong", f"{result.shape} {result.dtype} in the place of {value.shape} {value.dtype}"
        if "float" not in value.dtype.name:
            if not np.array_equal(result, value):
                return "wrong", f"{np.sum(result != value)} of {value.size} elements differ"
            continue
        rounding = float(ml_dtypes.finfo(value.dtype).eps)
        # ONNX's own runner allows bfloat16 this much, since its steps are wider than the cases' tolerance.
        rtol = max(case.rtol, 2**-6) if value.dtype.name == "bfloat16" else case.rtol
        result, value = result.astype("f8"), value.astype("f8")
        if not np.allclose(result, value, rtol, case.atol, equal_nan=True):
            verdict, largest = "rounded", np.abs(value[np.isfinite(value)]).max(initial=0)
            if not np.allclose(result, value, rtol, 4 * rounding * largest, equal_nan=True):
                return "wrong", f"differs by up to {np.abs(result - value).max():.3g}"
    return verdict, route


@functools.cache
def _bridge():
    import torch

    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # the cases' tolerances are for float32
    return gpu.Bridge(allow_cpu=True)


def _run(case):
    return case.name, is_plain(case.model), *judge(_bridge(), case)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases whose names match this")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="run one case in so many")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if re.search(options.pattern, case.name)]
    counts = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for name, plain, verdict, detail in pool.imap_unordered(_run, cases[:: options.every]):
            counts[plain, verdict] += 1
            print(f"{verdict:8}{'plain' if plain else 'other'} {name}: {detail}", flush=True)
    for plain, kind in ((True, "Plain"), (False, "Other")):
        print(
            f"{kind}:",
            ", ".join(f"{counts[plain, each]} {each}" for each in ("right", "rounded", "refused", "wrong", "broken")),
        )
    share = counts[True, "right"] / max(sum(count for (plain, _), count in counts.items() if plain), 1)
    print(f"{share:.1%} of the plain cases are right, with onnx {onnx.__version__}.")
    is_whole = not options.pattern and options.every == 1
    return any(verdict in ("wrong", "broken") for _, verdict in +counts) or (is_whole and share < TARGET)


if __name__ == "__main__":
    sys.exit(main())
