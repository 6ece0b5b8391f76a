"""Vulkan with no checks in between, for testing the test layer itself."""

import contextlib

import pytest

from gpu.vk.driver._api import Functions, chain, enumerate_all, new, text, vk
from gpu.vk.driver._instance import instance

from .raw_cuda import PTX

NV, NVX = "VK_NV_cuda_kernel_launch", "VK_NVX_binary_import"
SHARING = ["VK_KHR_external_memory_fd", "VK_KHR_external_semaphore_fd"]
LONG = 30 * 10**9


def simulated():
    """Lavapipe, under the validation layer."""
    for physical in enumerate_all(vk.lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance(True).raw):
        properties = new("VkPhysicalDeviceProperties")
        vk.lib.vkGetPhysicalDeviceProperties(physical, properties)
        if "Stand-in" in text(properties.deviceName):
            return physical
    return pytest.skip("lavapipe is not installed")


def extensions():
    query = vk.lib.vkEnumerateDeviceExtensionProperties
    listed = enumerate_all(query, "VkExtensionProperties", simulated(), vk.NULL)
    return {text(each.extensionName) for each in listed}


class Device(contextlib.ExitStack):
    """Raw Vulkan, with nothing between a test and its mistakes. What `make` makes is destroyed on exit."""

    def __init__(self, extra=(), feature=False):
        super().__init__()
        queues = [
            new("VkDeviceQueueCreateInfo", queueFamilyIndex=i, queueCount=1, pQueuePriorities=[1.0]) for i in range(3)
        ]
        features = chain(
            new("VkPhysicalDeviceVulkan12Features", timelineSemaphore=1),
            new("VkPhysicalDeviceCudaKernelLaunchFeaturesNV", cudaKernelLaunchFeatures=1) if feature else None,
        )
        names = [*SHARING, *extra]
        info = new(
            "VkDeviceCreateInfo",
            pNext=features,
            queueCreateInfoCount=3,
            pQueueCreateInfos=queues,
            enabledExtensionCount=len(names),
            ppEnabledExtensionNames=names,
        )
        out = vk.ffi.new("VkDevice *")
        assert vk.lib.vkCreateDevice(simulated(), info, vk.NULL, out) == 0
        self.raw = out[0]
        self.fn = Functions(lambda name: vk.lib.vkGetDeviceProcAddr(self.raw, name))
        self.callback(self.call, "vkDestroyDevice", vk.NULL)

    def call(self, name, *arguments):
        return getattr(self.fn, name)(self.raw, *arguments)

    def get(self, name, kind, *arguments):
        out = vk.ffi.new(f"{kind} *")
        assert not self.call(name, *arguments, out)
        return out[0]

    def attempt(self, noun, info, allocator=None):
        out = vk.ffi.new(f"Vk{noun} *")
        return self.call(f"vkCreate{noun}", info, allocator or vk.NULL, out), out[0]

    def make(self, noun, info):
        handle = self.get(f"vkCreate{noun}", f"Vk{noun}", info, vk.NULL)
        self.callback(self.call, f"vkDestroy{noun}", handle, vk.NULL)
        return handle

    def buffer(self, source=None):
        external = new("VkExternalMemoryBufferCreateInfo", handleTypes=1)
        buffer = self.make("Buffer", new("VkBufferCreateInfo", pNext=external, size=4096, usage=3))
        source = source or new("VkExportMemoryAllocateInfo", handleTypes=1)
        info = new("VkMemoryAllocateInfo", pNext=source, allocationSize=4096)
        memory = self.get("vkAllocateMemory", "VkDeviceMemory", info, vk.NULL)
        self.callback(self.call, "vkFreeMemory", memory, vk.NULL)
        assert not self.call("vkBindBufferMemory", buffer, memory, 0)
        return buffer, memory

    def timeline(self):
        kind = new("VkSemaphoreTypeCreateInfo", semaphoreType=1)
        export = new("VkExportSemaphoreCreateInfo", handleTypes=1)
        return self.make("Semaphore", chain(new("VkSemaphoreCreateInfo"), kind, export))

    def export(self, semaphore):
        return self.get("vkGetSemaphoreFdKHR", "int", new("VkSemaphoreGetFdInfoKHR", semaphore=semaphore, handleType=1))

    def signal(self, semaphore, value):
        return self.call("vkSignalSemaphore", new("VkSemaphoreSignalInfo", semaphore=semaphore, value=value))

    def wait(self, semaphore, value, timeout=LONG):
        info = new("VkSemaphoreWaitInfo", semaphoreCount=1, pSemaphores=[semaphore], pValues=[value])
        return self.call("vkWaitSemaphores", info, timeout)

    @contextlib.contextmanager
    def recording(self, family=0):
        pool = self.make("CommandPool", new("VkCommandPoolCreateInfo", queueFamilyIndex=family))
        info = new("VkCommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
        commands = self.get("vkAllocateCommandBuffers", "VkCommandBuffer", info)
        self.fn.vkBeginCommandBuffer(commands, new("VkCommandBufferBeginInfo"))
        yield commands
        self.fn.vkEndCommandBuffer(commands)

    def submit(self, commands, family=0, wait=None, signal=None):
        values, info = {}, {"commandBufferCount": 1, "pCommandBuffers": [commands], "pWaitDstStageMask": [0x10000]}
        for verb, point in (("wait", wait), ("signal", signal)):
            if point:
                info |= {f"{verb}SemaphoreCount": 1, f"p{verb.title()}Semaphores": [point[0]]}
                values |= {f"{verb}SemaphoreValueCount": 1, f"p{verb.title()}SemaphoreValues": [point[1]]}
        batch = new("VkSubmitInfo", pNext=new("VkTimelineSemaphoreSubmitInfo", **values), **info)
        result = self.fn.vkQueueSubmit(self.get("vkGetDeviceQueue", "VkQueue", family, 0), 1, batch, vk.NULL)
        return result if wait else result or self.call("vkDeviceWaitIdle")

    def module(self, data=PTX, **fields):
        return new("VkCudaModuleCreateInfoNV", dataSize=len(data), pData=vk.ffi.from_buffer(data), **fields)

    def function(self):
        module = self.make("CudaModuleNV", self.module())
        return self.make("CudaFunctionNV", new("VkCudaFunctionCreateInfoNV", module=module, pName="poke"))


def launch_info(function, struct="VkCudaLaunchInfoNV", **changes):
    sizes = {f"{part}Dim{axis}": 1 for part in ("grid", "block") for axis in "XYZ"}
    parameters = [vk.ffi.new("uint8_t *", 3), vk.ffi.new("uint64_t *", 0x1122)]
    return new(struct, **({"function": function, "paramCount": 2, "pParams": parameters} | sizes | changes))
