"""All that the renderer needs to add CUDA: a kernel before its draw, and a shader after it."""

import gpu
from gpu.vk import requirements as requirements

from ..common import CODE

STARS = 1 << 18


class Galaxy:
    def __init__(self, route, **handles):
        self.device = gpu.vk.Device.from_handles(**handles)
        self.bridge = bridge = gpu.Bridge(self.device, route=route, allow_cpu=True)
        self.stars, self.target = bridge.empty((STARS, 5), "f4", label="stars"), None
        self.orbit, self.expose = bridge.module(CODE / "orbit.cu").function(), bridge.shader(CODE / "expose.comp")
        with bridge.record() as self.beforehand:
            self.beforehand.launch(self.orbit, STARS // 256, 256, self.stars, STARS, gpu.param("time"))

    def resize(self, image, **description):
        if self.target:
            self.target.close()
        self.target = self.bridge.wrap_image(image, **description)

    def draw(self, frame, time):
        in_queue = self.bridge.route in ("nv", "nvx")
        if not in_queue:  # only those routes can put a kernel in a command buffer
            self.beforehand.submit(time=time)
        with self.bridge.on_vulkan(self.stars, self.target) as handoff:
            handoff.acquire(frame.commands)
            if in_queue:
                with handoff.record(frame.commands) as work:
                    work.launch(self.orbit, STARS // 256, 256, self.stars, STARS, time)
            frame.draw_points(self.stars.handle, self.stars.offset, STARS)
            with handoff.record(frame.commands) as work:
                work.dispatch(self.expose, ((frame.width + 15) // 16, (frame.height + 15) // 16), self.target)
            handoff.release(frame.commands)
            if frame.submit(handoff.waits, handoff.signals):  # a skipped frame needs nothing more
                handoff.submitted()

    def close(self):
        self.bridge.close()
        self.device.close()
