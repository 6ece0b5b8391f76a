"""The renderer's own instance, device and resources. Each object is an ExitStack: closing it destroys what it made."""

import os
import shutil
import subprocess
import tempfile
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path

import vulkan as vk

VALIDATION = "VK_LAYER_KHRONOS_validation"
WHOLE_IMAGE = vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1)
FIRST_LEVEL = vk.VkImageSubresourceLayers(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1)
ALL_COMMANDS = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
PATIENCE = 30 * 10**9
"""Nanoseconds."""


def surface_extensions():
    """What an instance needs for a window on this desktop."""
    system = "win32" if os.name == "nt" else "xlib"
    return [
        "VK_KHR_surface",
        f"VK_KHR_{system}_surface",
        *["VK_KHR_wayland_surface"] * ("WAYLAND_DISPLAY" in os.environ),
    ]


class Instance(ExitStack):
    """With the validation layer, where it is installed. Its complaints collect in `messages`."""

    def __init__(self, extensions=()):
        super().__init__()
        self.messages = []
        layers = [VALIDATION] if VALIDATION in (e.layerName for e in vk.vkEnumerateInstanceLayerProperties()) else []
        checks = [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
        info = vk.VkInstanceCreateInfo(
            pNext=vk.VkValidationFeaturesEXT(pEnabledValidationFeatures=checks) if layers else None,
            pApplicationInfo=vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0)),
            ppEnabledLayerNames=layers,
            ppEnabledExtensionNames=[*extensions, "VK_EXT_debug_utils", *["VK_EXT_validation_features"] * len(layers)],
        )
        self.handle = vk.vkCreateInstance(info, None)
        self.callback(vk.vkDestroyInstance, self.handle, None)

        info = vk.VkDebugUtilsMessengerCreateInfoEXT(
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._hear,
        )
        messenger = self.function("vkCreateDebugUtilsMessengerEXT")(self.handle, info, None)
        self.callback(self.function("vkDestroyDebugUtilsMessengerEXT"), self.handle, messenger, None)

    def function(self, name):
        return vk.vkGetInstanceProcAddr(self.handle, name)

    def physical_device(self, wanted=None):
        """The one with that UUID. By default a discrete GPU, or else the first."""
        found = list(vk.vkEnumeratePhysicalDevices(self.handle))
        if wanted:
            return next(each for each in found if _uuid(each) == wanted)
        discrete = vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        return max(found, key=lambda each: vk.vkGetPhysicalDeviceProperties(each).deviceType == discrete)

    def _hear(self, severity, kinds, data, user):
        self.messages.append(vk.ffi.string(data.pMessage).decode())
        return False


class Device(ExitStack):
    """A device with one graphics queue. `features` are member names of the structs below."""

    def __init__(self, instance, physical, extensions, features):
        super().__init__()
        self.instance, self.physical, self.extensions = instance, physical, list(extensions)
        self.features = [*features, "dynamicRendering"]
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical)
        self.family = next(i for i, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_GRAPHICS_BIT)

        chain = None
        for kind in ("Vulkan12Features", "Vulkan13Features", "CudaKernelLaunchFeaturesNV"):
            struct = getattr(vk, f"VkPhysicalDevice{kind}")
            if members := set(self.features) & set(dir(struct())):
                chain = struct(pNext=chain, **dict.fromkeys(members, True))
        # The package forgets what a struct points to once it is copied into a list, so such structs get names.
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=[1.0])]
        info = vk.VkDeviceCreateInfo(pNext=chain, pQueueCreateInfos=queues, ppEnabledExtensionNames=self.extensions)
        self.handle = vk.vkCreateDevice(physical, info, None)
        self.callback(vk.vkDestroyDevice, self.handle, None)
        self.queue, self.lock = vk.vkGetDeviceQueue(self.handle, self.family, 0), threading.Lock()

    @property
    def handles(self):
        """What other code needs in order to share this device."""
        return {
            "instance": self.instance.handle,
            "physical_device": self.physical,
            "device": self.handle,
            "queue": self.queue,
            "family": self.family,
            "extensions": self.extensions,
            "features": self.features,
            "lock": self.lock,
        }

    def function(self, name):
        return vk.vkGetDeviceProcAddr(self.handle, name)

    def submit(self, commands, waits=(), signals=(), fence=None):
        """`waits` and `signals` are (semaphore, value) pairs. A binary semaphore's value is ignored."""
        info = vk.VkSubmitInfo(
            pNext=vk.VkTimelineSemaphoreSubmitInfo(
                pWaitSemaphoreValues=[value for _, value in waits],
                pSignalSemaphoreValues=[value for _, value in signals],
            ),
            pWaitSemaphores=[vk.ffi.cast("VkSemaphore", semaphore) for semaphore, _ in waits],
            pWaitDstStageMask=[ALL_COMMANDS] * len(waits),
            pCommandBuffers=[commands],
            pSignalSemaphores=[vk.ffi.cast("VkSemaphore", semaphore) for semaphore, _ in signals],
        )
        with self.lock:
            vk.vkQueueSubmit(self.queue, 1, [info], fence)

    def wait(self):
        with self.lock:
            vk.vkQueueWaitIdle(self.queue)


class Objects(ExitStack):
    """Vulkan objects that are destroyed together."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def make(self, noun, **fields):
        info = getattr(vk, f"Vk{noun}CreateInfo")(**fields)
        handle = getattr(vk, f"vkCreate{noun}")(self.device.handle, info, None)
        self.callback(getattr(vk, f"vkDestroy{noun}"), self.device.handle, handle, None)
        return handle

    def command_buffer(self):
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        pool = self.make("CommandPool", flags=flags, queueFamilyIndex=self.device.family)
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        return vk.vkAllocateCommandBuffers(self.device.handle, info)[0]

    def bind(self, noun, handle, *, mappable=False, extra=None):
        """Give a "Buffer" or an "Image" memory of its own. Returns that, and its size."""
        device = self.device.handle
        needed = getattr(vk, f"vkGet{noun}MemoryRequirements")(device, handle)
        host = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        flags = host if mappable else vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        heaps = vk.vkGetPhysicalDeviceMemoryProperties(self.device.physical)
        allowed = (i for i in range(heaps.memoryTypeCount) if needed.memoryTypeBits >> i & 1)
        index = next(i for i in allowed if heaps.memoryTypes[i].propertyFlags & flags == flags)
        info = vk.VkMemoryAllocateInfo(pNext=extra, allocationSize=needed.size, memoryTypeIndex=index)
        memory = vk.vkAllocateMemory(device, info, None)
        self.callback(vk.vkFreeMemory, device, memory, None)
        getattr(vk, f"vkBind{noun}Memory")(device, handle, memory, 0)
        return memory, needed.size

    def readback(self, nbytes):
        """A buffer to copy into, and its mapped bytes."""
        buffer = self.make("Buffer", size=nbytes, usage=vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT)
        memory, _ = self.bind("Buffer", buffer, mappable=True)
        return buffer, vk.vkMapMemory(self.device.handle, memory, 0, nbytes, 0)

    def image(self, *, width, height, format, usage, extra=None):
        """A 2D image, which still needs `bind`."""
        shape = {"imageType": vk.VK_IMAGE_TYPE_2D, "mipLevels": 1, "arrayLayers": 1, "samples": 1}
        extent = vk.VkExtent3D(width, height, 1)
        return self.make("Image", pNext=extra, format=format, extent=extent, usage=usage, **shape)

    def stage(self, path, bit):
        """A VkPipelineShaderStageCreateInfo from a GLSL file."""
        compiler = ["glslangValidator", "-V", "--quiet"] if shutil.which("glslangValidator") else ["glslc"]
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "shader.spv")
            subprocess.run([*compiler, path, "-o", output], check=True)
            code = output.read_bytes()
        module = self.make("ShaderModule", codeSize=len(code), pCode=code)
        return vk.VkPipelineShaderStageCreateInfo(stage=bit, module=module, pName="main")

    def point_pipeline(self, format):
        """Adds up points, each of five floats: x, y, red, green and blue."""
        here, one = Path(__file__).parent, vk.VK_BLEND_FACTOR_ONE
        stages = [
            self.stage(here / "points.vert", vk.VK_SHADER_STAGE_VERTEX_BIT),
            self.stage(here / "points.frag", vk.VK_SHADER_STAGE_FRAGMENT_BIT),
        ]
        add = vk.VkPipelineColorBlendAttachmentState(True, one, one, vk.VK_BLEND_OP_ADD, one, one, colorWriteMask=15)
        info = vk.VkGraphicsPipelineCreateInfo(
            pNext=vk.VkPipelineRenderingCreateInfo(pColorAttachmentFormats=[format]),
            pStages=stages,
            pVertexInputState=vk.VkPipelineVertexInputStateCreateInfo(
                pVertexBindingDescriptions=[vk.VkVertexInputBindingDescription(stride=20)],
                pVertexAttributeDescriptions=[
                    vk.VkVertexInputAttributeDescription(location=0, format=vk.VK_FORMAT_R32G32_SFLOAT),
                    vk.VkVertexInputAttributeDescription(location=1, format=vk.VK_FORMAT_R32G32B32_SFLOAT, offset=8),
                ],
            ),
            pInputAssemblyState=vk.VkPipelineInputAssemblyStateCreateInfo(topology=vk.VK_PRIMITIVE_TOPOLOGY_POINT_LIST),
            pViewportState=vk.VkPipelineViewportStateCreateInfo(viewportCount=1, scissorCount=1),
            pRasterizationState=vk.VkPipelineRasterizationStateCreateInfo(lineWidth=1),
            pMultisampleState=vk.VkPipelineMultisampleStateCreateInfo(rasterizationSamples=1),
            pColorBlendState=vk.VkPipelineColorBlendStateCreateInfo(pAttachments=[add]),
            pDynamicState=vk.VkPipelineDynamicStateCreateInfo(
                pDynamicStates=[vk.VK_DYNAMIC_STATE_VIEWPORT, vk.VK_DYNAMIC_STATE_SCISSOR]
            ),
            layout=self.make("PipelineLayout"),
        )
        pipeline = vk.vkCreateGraphicsPipelines(self.device.handle, None, 1, [info], None)[0]
        self.callback(vk.vkDestroyPipeline, self.device.handle, pipeline, None)
        return pipeline


def transition(commands, image, old, new):
    """Change an image's layout, after everything before and before everything after."""
    barrier = vk.VkImageMemoryBarrier(
        srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
        dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        oldLayout=old,
        newLayout=new,
        image=image,
        subresourceRange=WHOLE_IMAGE,
    )
    vk.vkCmdPipelineBarrier(commands, ALL_COMMANDS, ALL_COMMANDS, 0, 0, None, 0, None, 1, [barrier])


def begin_drawing(commands, pipeline, view, layout, width, height):
    """Begin a render pass that clears a view to black."""
    area = vk.VkRect2D(extent=vk.VkExtent2D(width, height))
    attachment = vk.VkRenderingAttachmentInfo(imageView=view, imageLayout=layout, loadOp=vk.VK_ATTACHMENT_LOAD_OP_CLEAR)
    vk.vkCmdBeginRendering(commands, vk.VkRenderingInfo(renderArea=area, layerCount=1, pColorAttachments=[attachment]))
    vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline)
    vk.vkCmdSetViewport(commands, 0, 1, [vk.VkViewport(width=width, height=height, maxDepth=1)])
    vk.vkCmdSetScissor(commands, 0, 1, [area])


def read_back(commands, image, layout, buffer, width, height):
    """Copy an image into a buffer that the host will read."""
    region = vk.VkBufferImageCopy(imageSubresource=FIRST_LEVEL, imageExtent=vk.VkExtent3D(width, height, 1))
    vk.vkCmdCopyImageToBuffer(commands, image, layout, buffer, 1, [region])
    barrier = vk.VkMemoryBarrier(srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT)
    vk.vkCmdPipelineBarrier(commands, ALL_COMMANDS, vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, [barrier], 0, None, 0, None)


def _uuid(physical):
    identity = vk.VkPhysicalDeviceIDProperties()
    vk.vkGetPhysicalDeviceProperties2(physical, vk.VkPhysicalDeviceProperties2(pNext=identity))
    return uuid.UUID(bytes=bytes(identity.deviceUUID))
