"""The renderer's frame loop: two frames in flight, each drawn off screen and then copied to the host."""

from itertools import cycle

import numpy as np
import vulkan as vk

from .device import PATIENCE, WHOLE_IMAGE, Objects, begin_drawing, read_back, transition

FORMAT = vk.VK_FORMAT_R16G16B16A16_SFLOAT
USAGE = vk.VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | vk.VK_IMAGE_USAGE_STORAGE_BIT | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
DRAWING, COPYING = vk.VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL, vk.VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL


class Target(Objects):
    """Whatever depends on the picture's size."""

    def __init__(self, device, width, height):
        super().__init__(device)
        self.width, self.height = width, height
        self.description = {"width": width, "height": height, "format": FORMAT, "usage": USAGE}
        self.handle = self.image(**self.description)
        self.bind("Image", self.handle)
        flat = vk.VK_IMAGE_VIEW_TYPE_2D
        self.view = self.make(
            "ImageView", image=self.handle, viewType=flat, format=FORMAT, subresourceRange=WHOLE_IMAGE
        )
        self.copy, self._mapped = self.readback(width * height * 8)

    def pixels(self):
        """The latest frame, once the queue is idle."""
        return np.frombuffer(self._mapped, "f2").reshape(self.height, self.width, 4).astype("f4")


class Renderer(Objects):
    def __init__(self, device):
        super().__init__(device)
        self.target = None
        self.pipeline = self.point_pipeline(FORMAT)
        self._frames = cycle([Frame(self), Frame(self)])
        self.callback(self._drop_target)

    def resize(self, width, height):
        self._drop_target()
        self.target = Target(self.device, width, height)

    def begin(self, *, visible=True):
        """The next frame. This is the loop's only host wait: for the frame before last."""
        frame = next(self._frames)
        frame.begin(visible)
        return frame

    def _drop_target(self):
        self.device.wait()
        if self.target:
            self.target.close()


class Frame:
    def __init__(self, renderer):
        self.renderer, self.device = renderer, renderer.device
        self.commands = renderer.command_buffer()
        self.done = renderer.make("Fence", flags=vk.VK_FENCE_CREATE_SIGNALED_BIT)

    def begin(self, visible):
        self.target, self.visible = self.renderer.target, visible
        self.width, self.height = self.target.width, self.target.height
        vk.vkWaitForFences(self.device.handle, 1, [self.done], True, PATIENCE)
        vk.vkResetCommandBuffer(self.commands, 0)
        vk.vkBeginCommandBuffer(self.commands, vk.VkCommandBufferBeginInfo())
        transition(self.commands, self.target.handle, vk.VK_IMAGE_LAYOUT_UNDEFINED, DRAWING)

    def draw_points(self, buffer, offset, count):
        begin_drawing(self.commands, self.renderer.pipeline, self.target.view, DRAWING, self.width, self.height)
        vk.vkCmdBindVertexBuffers(self.commands, 0, 1, [vk.ffi.cast("VkBuffer", buffer)], [offset])
        vk.vkCmdDraw(self.commands, count, 1, 0, 0)
        vk.vkCmdEndRendering(self.commands)

    def submit(self, waits, signals):
        """Submit with someone else's semaphores too. False if the frame was dropped, having nowhere to go."""
        target = self.target
        if not self.visible:
            return False
        transition(self.commands, target.handle, DRAWING, COPYING)
        read_back(self.commands, target.handle, COPYING, target.copy, self.width, self.height)
        transition(self.commands, target.handle, COPYING, DRAWING)  # the layout in which the library meets it
        vk.vkEndCommandBuffer(self.commands)
        vk.vkResetFences(self.device.handle, 1, [self.done])
        self.device.submit(self.commands, waits, signals, self.done)
        return True
