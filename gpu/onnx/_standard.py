"""What the `onnx` package knows of an op: its schema, its definition by other ops, and its value on constants."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from .ops import NEWEST_OPSET, OLDEST_OPSET, Refusal

_FILLING = ("ConstantOfShape", "Expand", "Tile")
_LARGEST_FILLED = 1 << 12
"""Above this many elements, a constant that one of those ops fills is computed where it is read, and not stored."""
_NEVER_FOLDED = ("AveragePool", "Conv", "ConvTranspose", "Dropout", "GridSample", "MaxPool", "Resize")
"""ONNX's evaluator takes too long over these, or draws random numbers."""


def domain_of(thing: Any) -> str:
    """The domain of a node, a function or an opset. The standard one has two spellings."""
    return "" if thing.domain == "ai.onnx" else str(thing.domain)


def opsets_of(thing: Any) -> dict[str, int]:
    """The version of each domain that a model or a function uses."""
    return {domain_of(each): each.version for each in thing.opset_import}


def schema_of(node: Any, opsets: Mapping[str, int]) -> Any:
    """A node's schema. Outside the covered opsets, an op is taken only if it is the same as inside them."""
    domain, op = domain_of(node), node.op_type
    opset = opsets.get(domain, 1)
    if not domain and opset > onnx.defs.onnx_opset_version():
        raise Refusal(f"is of opset {opset}, which onnx {onnx.__version__} does not know", "upgrade that package")
    if not onnx.defs.has(op, opset, domain):
        raise Refusal("is no standard op", "export the model with standard ops, and do not optimise it for a runtime")
    schema = onnx.defs.get_schema(op, opset, domain)
    is_old = not domain and schema.since_version < onnx.defs.get_schema(op, max(opset, OLDEST_OPSET)).since_version
    if is_old or schema.deprecated or schema.since_version > NEWEST_OPSET:
        raise Refusal(
            f"is not covered in opset {opset}",
            f"export with an opset from {OLDEST_OPSET} to {NEWEST_OPSET}, or convert with onnx.version_converter",
        )
    return schema


def definition(schema: Any, node: Any, types: Sequence[Any]) -> Any:
    """The function by which the standard defines an op in terms of others, given the `TypeProto` of each input."""
    if schema.has_function:
        return schema.function_body
    serialized = [each.SerializeToString() for each in types]
    return onnx.FunctionProto.FromString(schema.get_context_dependent_function(node.SerializeToString(), serialized))


def tensor_type(dtype: Any, shape: Sequence[int]) -> Any:
    """The `TypeProto` for one of NumPy's types."""
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


def is_worth_folding(op: str, constants: Sequence[Any]) -> bool:
    """Whether the op's results on these should be computed now and stored."""
    if op in _FILLING:
        return bool(math.prod(constants[-1].tolist()) <= _LARGEST_FILLED)
    return op not in _NEVER_FOLDED and not op.startswith(("Random", "Bernoulli", "Multinomial"))


def evaluate(node: Any, opsets: Mapping[str, int], constants: Sequence[NDArray[Any] | None]) -> list[Any]:
    """A node's results on constants. An input or a result that is left out is None."""
    names = ["" if each is None else f"input {number}" for number, each in enumerate(constants)]
    arrays = {name: each for name, each in zip(names, constants, strict=True) if each is not None}
    alone = onnx.NodeProto(
        op_type=node.op_type, domain=domain_of(node), input=names, output=node.output, attribute=node.attribute
    )
    inputs = [onnx.helper.make_value_info(name, tensor_type(each.dtype, each.shape)) for name, each in arrays.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    with warnings.catch_warnings(action="ignore"):
        evaluator = ReferenceEvaluator(onnx.helper.make_graph([alone], "folded", inputs, outputs), opsets=dict(opsets))
        results = iter(evaluator.run(None, arrays))
    return [np.asarray(next(results)) if name else None for name in node.output]
