"""Every public object says what it is, open or closed."""

import inspect

import pytest

import gpu
from gpu._lifetime import Resource
from tests.interop.helpers import ADD, latched

KERNEL = "__global__ void scale(float *x, int n) {}"
VERTEX = "#version 460\nvoid main() { gl_Position = vec4(0); }"
BASES = (gpu.Operand, gpu.vk.Semaphore)


def check(expected):
    for thing, text in expected:
        assert repr(thing) == text
    for thing, _ in reversed(expected):
        if isinstance(thing, Resource):
            thing.close()
            assert repr(thing).endswith(" (closed)>")


def test_no_public_class_has_only_its_name_to_show():
    things = [getattr(module, name) for module in (gpu, gpu.vk, gpu.cuda, gpu.testing) for name in module.__all__]
    classes = [each for each in things if inspect.isclass(each) and each not in BASES]
    bare = (Resource.__repr__, Resource._details), (object.__repr__, None)
    assert [each for each in classes if (each.__repr__, getattr(each, "_details", None)) in bare] == []


def test_what_a_bridge_makes(bridge):
    x, image, module = (
        bridge.zeros((2, 3), "f4", label="x"),
        bridge.image(width=4, height=2),
        bridge.module(source=KERNEL),
    )
    with bridge.record(label="frame") as work:
        work.fill(x, 1)
        assert repr(work) == "<Recording 'frame' 1 step, being recorded>"
    with latched(bridge, x):
        submission = work.submit()
        assert repr(submission) == "<Submission in flight>"
    submission.wait()
    shader, pipeline = bridge.shader(source=ADD, label="add"), bridge.pipeline(vertex_source=VERTEX, label="p")
    check(
        [
            (x, "<Buffer 'x' float32[2, 3]>"),
            (image, "<Image rgba8[2, 4]>"),
            (image.texture(address="repeat"), "<Texture rgba8[2, 4], linear, repeat>"),
            (bridge.sampler(filter="nearest", compare="less"), "<Sampler nearest, clamp, less>"),
            (module, "<Module '<source>' with ['scale']>"),
            (module.function(), "<Function 'scale' scale(float*, int)>"),
            (shader, "<ComputePipeline 'add' local size (64, 1, 1), bindings ['words']>"),
            (pipeline, "<Pipeline 'p' triangles, bindings []>"),
            (work, "<Recording 'frame' 1 step>"),
            (submission, "<Submission done>"),
            (bridge.semaphore(5), "<TimelineSemaphore last seen at 5>"),
            (bridge.device.binary_semaphore(), "<BinarySemaphore unsignalled>"),
            (bridge.on_cuda(x), "<Loan of [<Buffer 'x' float32[2, 3]>]>"),
            (bridge.on_vulkan(image), "<Handoff of [<Image rgba8[2, 4]>], new>"),
        ]
    )
    assert bridge.device.info.name in repr(bridge.device) and "CUDA routes: " in repr(bridge.device)
    with bridge.empty(1, "f4", exportable=True) as shared, bridge.export(shared) as exported:
        assert repr(exported) == f"<Exported buffer, descriptor {exported.handle}>"


@pytest.mark.needs("torch")
@pytest.mark.routes("cpu")
def test_a_network(bridge):
    net = gpu.torch.compile(bridge, lambda x: x.sum(1), bridge.zeros((2, 3), "f4"), label="sum")
    check([(net, "<Network 'sum' from float32[2, 3] to float32[2]>")])


@pytest.mark.needs("driver")
def test_what_a_context_makes():
    with gpu.cuda.Context() as context:
        stream, module = context.stream(), context.load_module(source=KERNEL, label="m")
        check(
            [
                (stream, f"<Stream {stream.handle:#x} on device 0>"),
                (context.event(timing=True), "<Event with timing>"),
                (module, "<Module 'm' with ['scale']>"),
                (module.function(), "<Function 'scale' scale(float*, int)>"),
            ]
        )
