"""An optional GLFW window, and its swapchain."""

import ctypes
from contextlib import ExitStack

import glfw
import vulkan as vk

from .device import FIRST_LEVEL, PATIENCE, Objects, transition


class Window(ExitStack):
    def __init__(self, width, height):
        super().__init__()
        if not glfw.init():
            raise SystemExit("GLFW cannot open a display: set DISPLAY, or leave out --window")
        self.callback(glfw.terminate)
        glfw.window_hint(glfw.CLIENT_API, glfw.NO_API)
        self.handle = glfw.create_window(width, height, "vkcuda", None, None)
        self.extensions = glfw.get_required_instance_extensions()

    @property
    def size(self):
        return tuple(glfw.get_framebuffer_size(self.handle))

    def resize(self, width, height):
        glfw.set_window_size(self.handle, width, height)

    def is_open(self):
        glfw.poll_events()
        return not glfw.window_should_close(self.handle)

    def surface(self, instance):
        """A VkSurfaceKHR, which is destroyed with the instance."""
        out, address = ctypes.c_void_p(), int(vk.ffi.cast("uintptr_t", instance.handle))
        if result := glfw.create_window_surface(ctypes.c_void_p(address), self.handle, None, ctypes.byref(out)):
            raise vk.exception_codes[result]
        surface = vk.ffi.cast("VkSurfaceKHR", out.value)
        instance.callback(instance.function("vkDestroySurfaceKHR"), instance.handle, surface, None)
        return surface


class Swapchain(Objects):
    """`stale` says that it no longer fits the window, and `ready` is the binary semaphore that `present` waits for."""

    def __init__(self, device, surface):
        super().__init__(device)
        self.surface, self.stale = surface, False

    def resize(self, width, height):
        """The queue must be idle."""
        self.close()
        device = self.device
        query = device.instance.function("vkGetPhysicalDeviceSurfaceCapabilitiesKHR")
        limits = query(device.physical, self.surface)
        least, most = limits.minImageExtent, limits.maxImageExtent
        self.size = min(max(width, least.width), most.width), min(max(height, least.height), most.height)
        info = vk.VkSwapchainCreateInfoKHR(
            surface=self.surface,
            minImageCount=limits.minImageCount,
            imageFormat=vk.VK_FORMAT_B8G8R8A8_UNORM,
            imageExtent=vk.VkExtent2D(*self.size),
            imageArrayLayers=1,
            imageUsage=vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
            preTransform=limits.currentTransform,
            compositeAlpha=vk.VK_COMPOSITE_ALPHA_OPAQUE_BIT_KHR,
            presentMode=vk.VK_PRESENT_MODE_FIFO_KHR,
        )
        self.handle = device.function("vkCreateSwapchainKHR")(device.handle, info, None)
        self.callback(device.function("vkDestroySwapchainKHR"), device.handle, self.handle, None)
        self.images = list(device.function("vkGetSwapchainImagesKHR")(device.handle, self.handle))
        self.semaphores = [self.make("Semaphore") for _ in self.images]
        self.stale = False

    def acquire(self, semaphore):
        """Take the next image, which is free once `semaphore` is signalled. False if there is none."""
        index, acquire = vk.ffi.new("uint32_t *"), self.device.function("vkAcquireNextImageKHR")
        try:
            acquire(self.device.handle, self.handle, PATIENCE, semaphore, None, index)
        except vk.VkSuboptimalKhr:  # the package raises even this, which does give an image
            self.stale = True
        except vk.VkErrorOutOfDateKhr:
            self.stale = True
            return False
        self.index, self.ready = index[0], self.semaphores[index[0]]
        return True

    def blit(self, commands, source, layout, width, height):
        image, writable = self.images[self.index], vk.VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL
        region = vk.VkImageBlit(FIRST_LEVEL, [(0, 0, 0), (width, height, 1)], FIRST_LEVEL, [(0, 0, 0), (*self.size, 1)])
        transition(commands, image, vk.VK_IMAGE_LAYOUT_UNDEFINED, writable)
        vk.vkCmdBlitImage(commands, source, layout, image, writable, 1, [region], vk.VK_FILTER_NEAREST)
        transition(commands, image, writable, vk.VK_IMAGE_LAYOUT_PRESENT_SRC_KHR)

    def present(self):
        info = vk.VkPresentInfoKHR(pWaitSemaphores=[self.ready], pSwapchains=[self.handle], pImageIndices=[self.index])
        try:
            with self.device.lock:
                self.device.function("vkQueuePresentKHR")(self.device.queue, info)
        except (vk.VkSuboptimalKhr, vk.VkErrorOutOfDateKhr):
            self.stale = True
