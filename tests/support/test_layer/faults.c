/* Injected failures and device loss, and the calls that are intercepted for nothing else. */
#include "layer.h"

/* A program may destroy everything on a lost device at once, so the real one must finish its work first. */
static void settle(Device *device) {
    pthread_mutex_lock(&device->queue_lock);
    if (!device->settled) {
        release_waits(device);
        device->next.DeviceWaitIdle(device->handle);
        device->settled = true;
    }
    pthread_mutex_unlock(&device->queue_lock);
}

VkResult enter(Device *device, const char *name, CallTraits traits) {
    VkResult result = journal_call(name, traits & FALLIBLE);
    if (result == VK_ERROR_DEVICE_LOST) device->lost = true;
    if (device->lost) settle(device);
    return device->lost && traits & NOTICES_LOSS ? VK_ERROR_DEVICE_LOST : result;
}

#define UNWRAP(...) __VA_ARGS__
#define FORWARD(name, traits, parameters, arguments)      \
    VkResult name(VkDevice handle, UNWRAP parameters) {   \
        ENTER(handle, "vk" #name, traits);                \
        return device->next.name(handle, UNWRAP arguments); \
    }

FORWARD(MapMemory, FALLIBLE, (VkDeviceMemory memory, VkDeviceSize at, VkDeviceSize size, VkFlags flags, void **out),
        (memory, at, size, flags, out))
FORWARD(FlushMappedMemoryRanges, FALLIBLE, (uint32_t count, const VkMappedMemoryRange *ranges), (count, ranges))
FORWARD(InvalidateMappedMemoryRanges, FALLIBLE, (uint32_t count, const VkMappedMemoryRange *ranges), (count, ranges))
FORWARD(GetMemoryFdKHR, FALLIBLE, (const VkMemoryGetFdInfoKHR *info, int *out), (info, out))
FORWARD(GetMemoryHostPointerPropertiesEXT, FALLIBLE,
        (VkExternalMemoryHandleTypeFlagBits type, const void *pointer, VkMemoryHostPointerPropertiesEXT *out),
        (type, pointer, out))
FORWARD(BindBufferMemory, FALLIBLE, (VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize at), (buffer, memory, at))
FORWARD(BindImageMemory, FALLIBLE, (VkImage image, VkDeviceMemory memory, VkDeviceSize at), (image, memory, at))
FORWARD(BindBufferMemory2, FALLIBLE, (uint32_t count, const VkBindBufferMemoryInfo *infos), (count, infos))
FORWARD(BindImageMemory2, FALLIBLE, (uint32_t count, const VkBindImageMemoryInfo *infos), (count, infos))
FORWARD(AllocateDescriptorSets, FALLIBLE, (const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *out), (info, out))
FORWARD(ResetCommandPool, FALLIBLE, (VkCommandPool pool, VkFlags flags), (pool, flags))
FORWARD(ResetFences, FALLIBLE, (uint32_t count, const VkFence *fences), (count, fences))
FORWARD(WaitForFences, FALLIBLE | NOTICES_LOSS, (uint32_t count, const VkFence *fences, VkBool32 all, uint64_t timeout),
        (count, fences, all, timeout))
FORWARD(GetFenceStatus, NOTICES_LOSS, (VkFence fence), (fence))
FORWARD(GetQueryPoolResults, FALLIBLE | NOTICES_LOSS,
        (VkQueryPool pool, uint32_t first, uint32_t count, size_t size, void *out, VkDeviceSize stride, VkFlags flags),
        (pool, first, count, size, out, stride, flags))

VkResult DeviceWaitIdle(VkDevice handle) {
    ENTER(handle, "vkDeviceWaitIdle", FALLIBLE | NOTICES_LOSS);
    return device->next.DeviceWaitIdle(handle);
}
