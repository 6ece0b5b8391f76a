"""Our resources in the renderer's commands, and its resources in our work."""

import dataclasses
import os

import numpy as np
import pytest
import vulkan as vk
from numpy.testing import assert_array_equal

import gpu
from samples.renderer.device import begin_drawing, read_back, transition
from tests.support import layer

from .owner import ADD, COPIES, DOUBLE, EVERY_USE, IN_QUEUE, START, WORDS, add, address, handle

GENERAL, COPYING = vk.VK_IMAGE_LAYOUT_GENERAL, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL
PICTURE = {
    "width": 5,
    "height": 3,
    "format": vk.VK_FORMAT_R32_SINT,
    "usage": vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
    | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
    | vk.VK_IMAGE_USAGE_SAMPLED_BIT
    | vk.VK_IMAGE_USAGE_STORAGE_BIT
    | vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT,
}
TEXELS = np.arange(15, dtype="i4").reshape(3, 5, 1)

DIAGONAL = """__global__ void diagonal(float* points) {
    float* point = points + 5 * threadIdx.x;
    point[0] = point[1] = (threadIdx.x + 0.5f) / 2 - 1;
    point[2] = threadIdx.x + 1, point[3] = point[4] = 0;
}"""
THEIR_SHADER = """#version 450
    layout(binding = 0) readonly buffer Words { int x[]; };
    layout(binding = 1) uniform isampler2D source;
    layout(binding = 2, r32i) writeonly uniform iimage2D result;
    void main() {
        ivec2 p = ivec2(gl_GlobalInvocationID.xy);
        imageStore(result, p, texelFetch(source, p, 0) + x[5 * p.y + p.x]);
    }
"""
NEGATE = """#version 450
    layout(binding = 0, r32i) uniform iimage2D picture;
    void main() {
        ivec2 p = ivec2(gl_GlobalInvocationID.xy);
        imageStore(picture, p, -imageLoad(picture, p));
    }
"""
TRIPLE = """__global__ void triple(cudaSurfaceObject_t picture) {
    surf2Dwrite(3 * surf2Dread<int>(picture, 4 * threadIdx.x, threadIdx.y), picture, 4 * threadIdx.x, threadIdx.y);
}"""


def texels_of(owner, image, layout):
    """Read an image as the renderer would. Validation complains unless it is in `layout`."""
    copy, mapped = owner.readback(TEXELS.nbytes)
    with owner.commands() as commands:
        transition(commands, image, layout, COPYING)
        read_back(commands, image, COPYING, copy, 5, 3)
        transition(commands, image, COPYING, layout)
    owner.device.wait()
    return np.frombuffer(mapped, "i4").reshape(TEXELS.shape).copy()


def test_our_vertices_indices_and_indirect_arguments_into_our_attachment(owner, bridge):
    points = bridge.empty((6, 5), "f4")[2:]
    indices = bridge.array([1, 1, 3, 0], "u4")[2:]
    arguments = bridge.array([0, 1, 1, 2, 0], "u4")[1:]  # one instance of vertex 2
    target = bridge.image(width=4, height=4, format="rgba16f")
    with bridge.record() as work:
        work.launch(bridge.module(source=DIAGONAL).function(), 1, 4, points)
    work.submit()

    pipeline = owner.point_pipeline(vk.VK_FORMAT_R16G16B16A16_SFLOAT)
    with owner.frame(bridge, points, indices, arguments, target) as (_, commands):
        begin_drawing(commands, pipeline, handle("VkImageView", target.view_handle("attachment")), GENERAL, 4, 4)
        vk.vkCmdBindVertexBuffers(commands, 0, 1, [handle("VkBuffer", points.handle)], [points.offset])
        vk.vkCmdBindIndexBuffer(commands, handle("VkBuffer", indices.handle), indices.offset, vk.VK_INDEX_TYPE_UINT32)
        vk.vkCmdDrawIndexed(commands, 2, 1, 0, 0, 0)
        vk.vkCmdDrawIndirect(commands, handle("VkBuffer", arguments.handle), arguments.offset, 1, 16)
        vk.vkCmdEndRendering(commands)
    assert_array_equal(target.numpy()[..., 0], np.diag([1, 0, 3, 4]))


def test_our_buffers_and_views_in_their_descriptors(owner, bridge, tmp_path):
    (tmp_path / "theirs.comp").write_text(THEIR_SHADER)
    groups, x = bridge.array([5, 3, 1], "u4"), bridge.array(START)
    source, result = (bridge.image(width=5, height=3, format="r32i") for _ in range(2))
    source.write(100 * TEXELS)
    add(bridge, x, 1)

    words = vk.VkDescriptorBufferInfo(handle("VkBuffer", x.handle), x.offset, x.nbytes)
    sampled = vk.VkDescriptorImageInfo(owner.make("Sampler"), handle("VkImageView", source.view_handle()), GENERAL)
    stored = vk.VkDescriptorImageInfo(None, handle("VkImageView", result.view_handle("storage")), GENERAL)
    descriptors = [
        (vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, words),
        (vk.VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, sampled),
        (vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, stored),
    ]
    copy, mapped = owner.readback(TEXELS.nbytes)
    with owner.frame(bridge, groups, x, source, result) as (_, commands):
        owner.bind_shader(commands, tmp_path / "theirs.comp", descriptors)
        vk.vkCmdDispatchIndirect(commands, handle("VkBuffer", groups.handle), groups.offset)
        owner.barrier(commands)
        read_back(commands, handle("VkImage", result.handle), GENERAL, copy, 5, 3)
    assert_array_equal(result.numpy(), 101 * TEXELS + 1)
    assert_array_equal(np.frombuffer(mapped, "i4"), 101 * TEXELS.ravel() + 1)


def test_a_range_of_their_buffer_in_our_queue_work(owner, bridge, route):
    theirs, _ = owner.buffer(1024)
    x = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE, offset=256)
    assert (x.handle, x.offset) == (address(theirs), 256)
    with bridge.record() as work:
        work.dispatch(bridge.shader(source=DOUBLE), WORDS, x)
        if route in IN_QUEUE:
            work.launch(bridge.module(source=ADD).function(), 1, WORDS, x, 1)
        else:
            with pytest.raises(gpu.UnsupportedError, match="not shared with CUDA"):
                work.launch(bridge.module(source=ADD).function(), 1, WORDS, x, 1)
    work.submit()
    with owner.frame(bridge, x) as (_, commands):
        seen = owner.snapshot(commands, theirs, words=256)
    x.wait()
    assert_array_equal(seen, [7] * 64 + [15 if route in IN_QUEUE else 14] * WORDS + [7] * 176)
    assert not layer.Control().log("release")


@pytest.mark.routes("nv", "nvx", "stream")
def test_their_exportable_buffer_on_a_cuda_stream(owner, bridge):
    theirs, memory = owner.buffer(1024, exportable=True)
    x = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE, offset=256, memory=memory)
    with bridge.record() as work:
        work.launch(bridge.module(source=ADD).function(), 1, WORDS, x, 1, route="stream")
    seen = []
    for number in (20, 30):
        work.submit()
        with owner.frame(bridge, x) as (_, commands):
            seen.append(owner.snapshot(commands, theirs, words=256))
            owner.fill(commands, x, number)
    assert_array_equal(x.numpy(), 30)
    assert_array_equal(seen, [[7] * 64 + [value] * WORDS + [7] * 176 for value in (8, 21)])


@pytest.mark.routes("stream")
def test_memory_that_they_have_exported_is_not_exported_again(owner, bridge, monkeypatch):
    theirs, memory = owner.buffer(4 * WORDS, exportable=True)
    info = vk.VkMemoryGetFdInfoKHR(memory=memory.handle, handleType=1)
    descriptor = owner.device.function("vkGetMemoryFdKHR")(owner.device.handle, info)
    memory = dataclasses.replace(memory, exported=descriptor)
    monkeypatch.setattr("gpu.vk.memory._allocation.Memory.export", None)
    x = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE, memory=memory)
    with bridge.record() as work:
        work.launch(bridge.module(source=ADD).function(), 1, WORDS, x, 1)
    work.submit()
    assert_array_equal(x.numpy(), 8)
    os.close(descriptor)


@pytest.mark.needs("cuda", "torch")
def test_their_exportable_buffer_as_a_tensor(owner, bridge):
    import torch

    theirs, memory = owner.buffer(4 * WORDS, exportable=True)
    x = bridge.wrap_buffer(theirs, WORDS, "i4", usage=EVERY_USE, memory=memory)
    with bridge.on_cuda(x):
        torch.from_dlpack(x).mul_(6)
    with owner.frame(bridge, x) as (_, commands):
        seen = owner.snapshot(commands, theirs)
    x.wait()
    assert_array_equal(seen, 42)


@pytest.mark.parametrize("name", ["GENERAL", "SHADER_READ_ONLY_OPTIMAL", "COLOR_ATTACHMENT_OPTIMAL"])
def test_their_image_returns_to_its_layout(owner, bridge, name):
    layout, negate = getattr(vk, f"VK_IMAGE_LAYOUT_{name}"), bridge.shader(source=NEGATE)
    theirs, _ = owner.picture(layout, **PICTURE)
    image = bridge.wrap_image(theirs, layout=layout, **PICTURE)
    image.write(TEXELS)
    assert_array_equal(texels_of(owner, theirs, layout), TEXELS)
    with owner.frame(bridge, image) as (handoff, commands), handoff.record(commands) as work:
        work.dispatch(negate, (5, 3), image)
    assert_array_equal([image.numpy(), texels_of(owner, theirs, layout)], [-TEXELS] * 2)


@pytest.mark.needs("cuda")
def test_their_image_as_a_kernels_surface(owner, bridge, route):
    """In the queue any image will do. A stream needs exportable memory and layout GENERAL."""
    shared = route == "stream"
    layout = GENERAL if shared else vk.VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL
    theirs, memory = owner.picture(layout, exportable=shared, **PICTURE)
    image = bridge.wrap_image(theirs, layout=layout, memory=memory if shared else None, **PICTURE)
    image.write(TEXELS)
    with bridge.record() as work:
        work.launch(bridge.module(source=TRIPLE).function(), 1, (5, 3), image)
    work.submit()
    assert_array_equal(image.numpy(), 3 * TEXELS)


@pytest.mark.routes("stream")
def test_their_exportable_image_passes_to_cuda_and_back(owner, bridge):
    theirs, memory = owner.picture(GENERAL, exportable=True, **PICTURE)
    image = bridge.wrap_image(theirs, layout=GENERAL, memory=memory, **PICTURE)
    image.write(TEXELS)
    with bridge.on_cuda(image):
        assert image.cuda_array()
    with owner.frame(bridge, image):
        pass
    assert_array_equal(image.numpy(), TEXELS)
    for event in ("release", "acquire"):
        assert address(theirs) in [each["handle"] for each in layer.Control().log(event)]


def test_what_cannot_be_wrapped_or_used_is_named(owner, bridge):
    buffer, _ = owner.buffer(4 * WORDS, COPIES)
    image, memory = owner.picture(COPYING, **PICTURE)
    with pytest.raises(gpu.ArgumentError, match="do not fit"):
        bridge.wrap_buffer(buffer, 1 << 20, "i4", usage=COPIES)
    with pytest.raises(gpu.ArgumentError, match="layout to return to"):
        bridge.wrap_image(image, layout=vk.VK_IMAGE_LAYOUT_UNDEFINED, **PICTURE)
    with pytest.raises(gpu.ArgumentError, match="GENERAL"):
        bridge.wrap_image(image, layout=COPYING, memory=memory, **PICTURE)
    with pytest.raises(gpu.ArgumentError, match="STORAGE_BUFFER_BIT"), bridge.record() as work:
        work.dispatch(bridge.shader(source=DOUBLE), 1, bridge.wrap_buffer(buffer, WORDS, "i4", usage=COPIES))
    source_only = PICTURE | {"usage": vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT}
    with pytest.raises(gpu.ArgumentError, match="STORAGE_BIT"), bridge.record() as work:
        work.dispatch(bridge.shader(source=NEGATE), 1, bridge.wrap_image(image, layout=COPYING, **source_only))
