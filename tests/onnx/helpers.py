import numpy as np
import onnx
import onnxruntime
import pytest

ONE_ROUTE = pytest.mark.routes("cpu", "nvx")


def model(text, opset=18, **weights):
    """A model from a graph in ONNX's text form, which may be followed by functions of the domain `local`."""
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> graph {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return made


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def runtime(made, *inputs):
    """What onnxruntime gives."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(made.SerializeToString(), options)
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs, strict=True)})


def run(bridge, net, *inputs):
    buffers = [bridge.array(x) for x in inputs]
    outputs = [bridge.empty(*spec) for spec in net.outputs_for(*inputs)]
    with bridge.record() as work:
        work.run(net, *buffers, out=outputs)
    work.submit()
    return [each.numpy() for each in outputs]


def assert_same(results, wanted, tolerance=1e-5):
    for result, value in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, value, rtol=tolerance, atol=tolerance, strict=True)
