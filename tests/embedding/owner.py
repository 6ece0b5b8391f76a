"""The renderer's side of these tests: plain Vulkan, on the device classes of the renderer sample."""

import contextlib
import threading

import numpy as np
import vulkan as vk

import gpu
from samples.renderer.device import ALL_COMMANDS, PATIENCE, Device, Objects, transition
from tests.support import layer

ADD = "__global__ void add(int* x, int amount) { x[threadIdx.x] += amount; }"
DOUBLE = """#version 450
    layout(binding = 0) buffer Words { int x[]; };
    void main() { x[gl_GlobalInvocationID.x] *= 2; }
"""
WORDS = 16
START = np.arange(WORDS, dtype="i4")
IN_QUEUE = ("nv", "nvx")

COPIES = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
EVERY_USE = COPIES | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
OPAQUE = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT


def open_device(instance, route):
    """A device with just what `gpu.vk.requirements` asks for."""
    physical = instance.physical_device(None if route == "cpu" else gpu.cuda.devices()[0].uuid)
    with layer.Control().advertise(nv=route == "nv"):
        wanted = gpu.vk.requirements(physical)
        return Device(instance, physical, wanted.extensions, wanted.features)


def add(bridge, x, amount):
    """Submit a kernel of ours."""
    with bridge.record() as work:
        work.launch(bridge.module(source=ADD).function(), 1, WORDS, x, amount)
    return work.submit()


def handle(kind, number):
    return vk.ffi.cast(kind, number)


def address(raw):
    return int(vk.ffi.cast("uintptr_t", raw))


class Owner(Objects):
    """What one test makes on the renderer's device."""

    def begin(self):
        commands = self.command_buffer()
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
        return commands

    def submit(self, commands, waits=(), signals=()):
        vk.vkEndCommandBuffer(commands)
        self.device.submit(commands, waits, signals)

    @contextlib.contextmanager
    def commands(self, waits=(), signals=()):
        """A submission that the library knows nothing of."""
        commands = self.begin()
        self.barrier(commands)
        yield commands
        self.barrier(commands)
        self.submit(commands, waits, signals)

    @contextlib.contextmanager
    def frame(self, bridge, *resources, waits=()):
        """A whole hand-off, around the block's commands."""
        commands = self.begin()
        with bridge.on_vulkan(*resources) as handoff:
            handoff.acquire(commands)
            yield handoff, commands
            handoff.release(commands)
            self.submit(commands, [*handoff.waits, *waits], handoff.signals)
            handoff.submitted()

    def barrier(self, commands):
        reads = vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_HOST_READ_BIT
        writes, later = vk.VK_ACCESS_MEMORY_WRITE_BIT, ALL_COMMANDS | vk.VK_PIPELINE_STAGE_HOST_BIT
        barrier = vk.VkMemoryBarrier(srcAccessMask=writes, dstAccessMask=reads | writes)
        vk.vkCmdPipelineBarrier(commands, ALL_COMMANDS, later, 0, 1, [barrier], 0, None, 0, None)

    def fill(self, commands, x, value):
        vk.vkCmdFillBuffer(commands, handle("VkBuffer", x.handle), x.offset, x.nbytes, value)

    def snapshot(self, commands, buffer, offset=0, words=WORDS):
        """An array that will hold a buffer's words as they are at this point, once the queue is idle."""
        copy, mapped = self.readback(4 * words)
        self.barrier(commands)
        vk.vkCmdCopyBuffer(commands, handle("VkBuffer", buffer), copy, 1, [vk.VkBufferCopy(offset, 0, 4 * words)])
        self.barrier(commands)
        return np.frombuffer(mapped, "i4")

    def timeline(self):
        return self.make("Semaphore", pNext=vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE))

    @contextlib.contextmanager
    def gate(self):
        """Waits that hold a submission up until the block ends, or has hung for 20 seconds."""
        semaphore, ended = self.timeline(), threading.Event()

        def keep():
            ended.wait(20)
            vk.vkSignalSemaphore(self.device.handle, vk.VkSemaphoreSignalInfo(semaphore=semaphore, value=1))

        keeper = threading.Thread(target=keep)
        keeper.start()
        try:
            yield [(semaphore, 1)]
        finally:
            ended.set()
            keeper.join()

    def wait_for(self, semaphore, value):
        info = vk.VkSemaphoreWaitInfo(pSemaphores=[semaphore], pValues=[value])
        vk.vkWaitSemaphores(self.device.handle, info, PATIENCE)

    def buffer(self, nbytes, usage=EVERY_USE, *, exportable=False):
        """A VkBuffer full of sevens, and its memory."""
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=OPAQUE) if exportable else None
        buffer = self.make("Buffer", pNext=external, size=nbytes, usage=usage)
        export = vk.VkExportMemoryAllocateInfo(handleTypes=OPAQUE) if exportable else None
        extra = vk.VkMemoryAllocateFlagsInfo(pNext=export, flags=vk.lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        memory, size = self.bind("Buffer", buffer, extra=extra)
        with self.commands() as commands:
            vk.vkCmdFillBuffer(commands, buffer, 0, nbytes, 7)
        return buffer, gpu.BorrowedMemory(handle=memory, size=size)

    def picture(self, layout, *, exportable=False, **description):
        """A VkImage in that layout, and its memory."""
        external = vk.VkExternalMemoryImageCreateInfo(handleTypes=OPAQUE) if exportable else None
        image = self.image(extra=external, **description)
        export = vk.VkExportMemoryAllocateInfo(handleTypes=OPAQUE) if exportable else None
        memory, size = self.bind("Image", image, extra=vk.VkMemoryDedicatedAllocateInfo(pNext=export, image=image))
        with self.commands() as commands:
            transition(commands, image, vk.VK_IMAGE_LAYOUT_UNDEFINED, layout)
        return image, gpu.BorrowedMemory(handle=memory, size=size, dedicated=True)

    def bind_shader(self, commands, path, descriptors):
        """Bind a compute shader, with a (VkDescriptorType, buffer or image info) for each binding."""
        device, compute = self.device.handle, vk.VK_SHADER_STAGE_COMPUTE_BIT
        bindings = [vk.VkDescriptorSetLayoutBinding(i, kind, 1, compute) for i, (kind, _) in enumerate(descriptors)]
        layouts = [self.make("DescriptorSetLayout", pBindings=bindings)]
        sizes = [vk.VkDescriptorPoolSize(kind, 1) for kind, _ in descriptors]
        pool = self.make("DescriptorPool", maxSets=1, pPoolSizes=sizes)
        wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        sets = vk.vkAllocateDescriptorSets(device, wanted)
        for i, (kind, info) in enumerate(descriptors):
            member = {"pBufferInfo" if hasattr(info, "buffer") else "pImageInfo": [info]}
            write = vk.VkWriteDescriptorSet(
                dstSet=sets[0], dstBinding=i, descriptorCount=1, descriptorType=kind, **member
            )
            vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)

        layout, stage = self.make("PipelineLayout", pSetLayouts=layouts), self.stage(path, compute)
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
        pipeline = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]
        self.callback(vk.vkDestroyPipeline, device, pipeline, None)
        vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        vk.vkCmdBindDescriptorSets(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, sets, 0, None)
