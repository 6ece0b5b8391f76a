"""Walks a graph, and turns each node into constants, arithmetic on sizes, or steps on tensors."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from .._errors import CompileError, Error, UnsupportedError, show
from ..torch._model import headline
from . import _loops, _sizes
from ._patterns import attention
from ._precision import conversions, within_range
from ._reading import ModelFile
from ._standard import definition, domain_of, evaluate, is_worth_folding, opsets_of, schema_of, tensor_type
from ._steps import Sizes, Steps, Value, dtype_of, shape_of
from .ops import OPS, SEQUENCE_OPS, Refusal, refusal_of, torch_type

_DEEPEST = 64


class Translator:
    """An operand is an array if it is constant, a `Value`, a list of those for a sequence, or None if left out."""

    def __init__(self, file: ModelFile, narrow: Any, sizes_are_free: bool) -> None:
        self.steps = Steps()
        self._file, self._narrow, self._sizes_are_free = file, narrow, sizes_are_free
        self._opsets = opsets_of(file.model)
        self._functions = {(domain_of(each), each.name, each.overload): each for each in file.model.functions}
        self._depth = 0
        for function in file.model.functions:
            self._opsets = opsets_of(function) | self._opsets

    def outputs(self, inputs: Mapping[str, Any]) -> list[Value]:
        """Translate the model, given an operand for each of its inputs."""
        graph, outputs = self._file.model.graph, []
        for info, result in zip(graph.output, self._graph(graph, dict(inputs), {}, ""), strict=True):
            try:
                if not isinstance(result, Value | np.ndarray):
                    raise Refusal("is no tensor")
                outputs.append(self.steps.tensor(result, self._narrow if dtype_of(result) == np.float32 else None))
            except Refusal as refusal:
                raise UnsupportedError(f"in {self._file.name}, the output {show(info.name)} {refusal}") from None
        return outputs

    def _graph(self, graph: Any, scope: MutableMapping[str, Any], given: Mapping[str, Any], inside: str) -> list[Any]:
        """The results of a graph or a function's body. `given` has the attributes that the function was called with."""
        outputs = [getattr(each, "name", each) for each in graph.output]
        stored = {each.name: each for each in getattr(graph, "initializer", ())}
        if getattr(graph, "sparse_initializer", None):
            raise UnsupportedError(f"{self._file.name} has sparse weights, which are not covered: store them dense")
        if self._depth == _DEEPEST:
            raise self._file.damaged(f"its functions and branches nest more than {_DEEPEST} deep")
        scope.update({name: self._file.array(each) for name, each in stored.items() if inside or name not in scope})
        self._depth += 1
        for node in self._file.in_order(graph, outputs):
            label = f"named {show(node.name)}" if node.name else f"that gives {show(next(filter(None, node.output)))}"
            op = f"{domain_of(node)}.{node.op_type}".removeprefix(".")
            where = f"the {ascii(op)[1:-1]} node {label}{inside}"
            operands = self._look_up(node.input, scope)
            try:
                results = self._node(_with_attributes(node, given), operands, scope, given, f", in {where}")
                if any(node.output[len(results) :]):
                    raise Refusal(f"has {len(node.output)} outputs, and only {len(results)} are covered")
            except Refusal as refusal:
                raise UnsupportedError(f"in {self._file.name}, {where} {refusal}") from None
            except Error:
                raise
            except Exception as error:
                took = ", ".join(f"{shape_of(x)} {dtype_of(x)}" for x in operands if isinstance(x, Value | np.ndarray))
                raise CompileError(
                    f"in {self._file.name}, {where} cannot take {took or 'no inputs'} ({headline(error)}): give "
                    "examples of the shapes that the model takes, or export it again if the file is damaged",
                    None if self._file.path is None else str(self._file.path),
                    log=str(error),
                ) from error
            scope.update(zip(node.output, results, strict=False))
        self._depth -= 1
        return self._look_up(outputs, scope)

    def _look_up(self, names: Sequence[str], scope: Mapping[str, Any]) -> list[Any]:
        if missing := [name for name in names if name and name not in scope]:
            raise self._file.damaged(f"nothing in it gives the value {show(missing[0])}")
        return [scope[name] if name else None for name in names]

    def _node(self, node: Any, operands: list[Any], scope: Any, given: Mapping[str, Any], inside: str) -> list[Any]:
        if function := self._functions.get((domain_of(node), node.op_type, node.overload)):
            return self._call(function, function.attribute_proto, node, operands, inside)
        op, schema = node.op_type, schema_of(node, self._opsets)
        defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
        if unknown := [each.name for each in node.attribute if each.name not in schema.attributes]:
            raise Refusal(f"has the attribute {show(unknown[0])}, which its opset does not define", "export it again")
        attributes = {each.name: self._attribute(each) for each in (*defaults, *node.attribute)}
        present = [each for each in operands if each is not None]
        fold = partial(evaluate, node, self._opsets)

        if op == "If":
            branch = attributes["then_branch" if self._settle(operands[0]) else "else_branch"]
            return self._graph(branch, ChainMap({}, scope), given, inside)
        if op in ("Loop", "Scan"):
            graph = attributes["body"]

            def turn(values: Sequence[Any]) -> list[Any]:
                own = {each.name: value for each, value in zip(graph.input, values, strict=True)}
                return self._graph(graph, ChainMap(own, scope), given, inside)

            body = _loops.Body(turn, self._apply, self._settle)
            return _loops.loop(body, operands) if op == "Loop" else _loops.scan(body, operands, attributes)
        if op == "Identity" or (op == "Cast" and self._changes_nothing(operands[0], attributes["to"])):
            return operands
        if op == "CastLike":
            to = onnx.helper.np_dtype_to_tensor_dtype(self._declared_type(operands[1]))
            cast = onnx.helper.make_node("Cast", node.input[:1], node.output, to=to)
            return self._node(cast, operands[:1], scope, given, inside)
        if op == "Constant" and "value" in attributes:
            return [attributes["value"]]
        if op in ("Shape", "Size"):
            return [self._measure(op, operands[0], **attributes)]
        if op in SEQUENCE_OPS:
            return [SEQUENCE_OPS[op](self._apply, *operands, **attributes)]
        if all(isinstance(each, np.ndarray) for each in present) and is_worth_folding(op, operands):
            return fold(operands)
        is_on_host = all(isinstance(each, np.ndarray | Sizes) for each in present)
        if is_on_host and present and (results := _sizes.on_the_host(self.steps, op, operands, attributes, fold)):
            return list(results)
        if op == "Range":  # its operands come as Python numbers, which do not say their type
            attributes["dtype"] = torch_type(dtype_of(operands[0]))
        if op in OPS:
            values = self._apply(op, operands, attributes, outputs=len(node.output), version=schema.since_version)
            self._allow_folding(values, operands, fold)
            return values
        if schema.has_function or schema.has_context_dependent_function:
            return self._call(definition(schema, node, [*map(self._type, operands)]), defaults, node, operands, inside)
        raise refusal_of(op)

    def _attribute(self, attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.STRINGS:
            return [each.decode() for each in value]
        if attribute.type == attribute.TENSOR:
            return self._file.array(value)
        return value.decode() if attribute.type == attribute.STRING else value

    def _call(self, function: Any, defaults: Sequence[Any], node: Any, operands: list[Any], inside: str) -> list[Any]:
        scope = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        wanted = onnx.FunctionProto(node=function.node)
        wanted.output.extend(inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False))
        outer, self._opsets = self._opsets, self._opsets | opsets_of(function)
        results = self._graph(wanted, scope, {each.name: each for each in (*defaults, *node.attribute)}, inside)
        self._opsets = outer
        return results

    def _type(self, operand: Any) -> Any:
        return onnx.TypeProto() if operand is None else tensor_type(self._declared_type(operand), shape_of(operand))

    def _declared_type(self, operand: Any) -> Any:
        """The type that it would have without `dtype=`."""
        is_narrowed = isinstance(operand, Value) and operand.example.dtype is self._narrow
        return np.dtype("f4") if is_narrowed else dtype_of(operand)

    def _changes_nothing(self, operand: Any, to: int) -> bool:
        return bool(self._declared_type(operand) == onnx.helper.tensor_dtype_to_np_dtype(to))

    def _measure(self, op: str, x: Any, start: int = 0, end: int | None = None) -> Any:
        if self._sizes_are_free and type(x) is Value and x not in self.steps.weights:
            sizes = self.steps.add_sizes(np.dtype("i8"), _sizes.measure, x, start, end)
            return sizes if op == "Shape" else _sizes.product(self.steps, sizes)
        return np.array(shape_of(x)[start:end] if op == "Shape" else math.prod(shape_of(x)), "i8")

    def _settle(self, operand: Any) -> Any:
        """The number that picks a branch or ends a loop."""
        return self._constant(operand, "condition").item()

    def _known(self, operand: Any, name: str) -> Any:
        """An operand that decides a shape, as Python numbers."""
        if isinstance(operand, Sizes):
            return self.steps.add(np.ndarray.tolist, operand)[0]
        return self._constant(operand, name).tolist()

    def _constant(self, operand: Any, name: str) -> Any:
        """An operand's value for the examples. If it follows from sizes, the model then takes only sizes that agree."""
        if isinstance(operand, Sizes):
            self.steps.add(_sizes.require, operand, operand.example.tolist())
            return operand.example.astype(operand.dtype)
        if not isinstance(operand, Value):
            return operand
        if operand.fold is None:
            entries = ", ".join(f"{each!r}: ..." for each in sorted(operand.inputs))
            raise Refusal(
                f"takes its {name} from a tensor's values, and a network's steps and shapes cannot depend on those",
                f"if these inputs never change, pass constants={{{entries}}}" if entries else "make it a constant",
            )
        return operand.fold()

    def _allow_folding(self, results: Sequence[Value], operands: Sequence[Any], fold: Callable[..., Any]) -> None:
        """An op on sizes that the host does not cover goes to the device, but may yet turn out to decide a shape."""

        @cache
        def folded() -> Any:
            return fold([self._constant(each, "input") for each in operands])

        for number, result in enumerate(results):
            if not result.inputs:
                result.fold = partial(lambda number: folded()[number], number)

    def _apply(self, op: str, operands: Sequence[Any], attributes: dict[str, Any], **context: int) -> list[Any]:
        """Add the steps for an op on tensors."""
        if op == "MatMul" and (found := attention(*operands)):
            op, operands, attributes = "scaled attention", *found
        function, names = OPS[op].function, OPS[op].parameters(len(operands))
        is_known = [OPS[op].takes_known(name, each) for name, each in zip(names, operands, strict=True)]
        tensors = [each for each, known in zip(operands, is_known, strict=True) if each is not None and not known]
        before, after = conversions(op, tensors, self._narrow)

        def argument(name: str, operand: Any, known: bool) -> Any:
            if operand is None or known:
                return None if operand is None else self._known(operand, name)
            return self.steps.tensor(within_range(operand, self._narrow), before.get(torch_type(dtype_of(operand))))

        options = {name: within_range(each, self._narrow) for name, each in attributes.items()}
        options |= {name: each for name, each in (context | {"device": self.steps.device}).items() if OPS[op].has(name)}
        results = self.steps.add(function, *map(argument, names, operands, is_known), **options)
        results = [self.steps.tensor(each, after.get(each.example.dtype)) for each in results]
        for each in results:
            if not any(each is operand for operand in operands):
                each.origin = op, operands, attributes
        return results


def _with_attributes(node: Any, given: Mapping[str, Any]) -> Any:
    """A node of a function, with the caller's attributes in the place of references to them."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    result = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain, overload=node.overload)
    for each in node.attribute:
        if source := given.get(each.ref_attr_name) if each.ref_attr_name else each:
            result.attribute.append(source)
            result.attribute[-1].name = each.name
    return result
