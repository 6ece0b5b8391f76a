/* Command pools and buffers: their families, what those can do, and the steps to check at each submission. */
#include "layer.h"

#define GRAPHICS VK_QUEUE_GRAPHICS_BIT
#define COMPUTE VK_QUEUE_COMPUTE_BIT
#define TRANSFER VK_QUEUE_TRANSFER_BIT

/* The details of a pool, and of each of its command buffers, are its family. */
#define FAMILY(object) (*(uint32_t *)(object)->details)

static Object *commands_of(Device *device, VkCommandBuffer commands) {
    return find_object(device, "VkCommandBuffer", ID(commands));
}

uint32_t family_of(Device *device, VkCommandBuffer commands) { return FAMILY(commands_of(device, commands)); }

void expect_family(Device *device, VkCommandBuffer commands, VkQueueFlags flags) {
    uint32_t family = family_of(device, commands);
    if (!(device->family_flags[family] & flags)) journal_violation("queue family %u cannot do this", family);
}

void add_step(Device *device, VkCommandBuffer commands, Step step) {
    Object *subject = find_object(device, step.kind, step.handle);
    if (!subject) return; /* a swapchain's image */
    step.serial = subject->serial;
    *(Step *)append(commands_of(device, commands), sizeof step) = step;
}

VkResult CreateCommandPool(VkDevice handle, const VkCommandPoolCreateInfo *info, const VkAllocationCallbacks *allocator,
                           VkCommandPool *out) {
    ENTER(handle, "vkCreateCommandPool", FALLIBLE);
    uint32_t family = info->queueFamilyIndex;
    if (family >= MAX_FAMILIES || !device->queue_counts[family]) {
        journal_violation("the device has no queue of family %u", family);
        return VK_ERROR_INITIALIZATION_FAILED;
    }
    VkCommandPoolCreateInfo below = *info;
    if (device->splits_queue) below.queueFamilyIndex = 0;
    result = device->next.CreateCommandPool(handle, &below, allocator, out);
    if (!result) FAMILY(track(device, "VkCommandPool", ID(*out), sizeof family)) = family;
    return result;
}

static void untrack_if_from(Object *object, void *pool) {
    if (object->parent == ID(pool) && !strcmp(object->kind, "VkCommandBuffer"))
        untrack(object->device, object->kind, object->handle);
}

void DestroyCommandPool(VkDevice handle, VkCommandPool pool, const VkAllocationCallbacks *allocator) {
    ENTER_VOID(handle, "vkDestroyCommandPool");
    each_object(device, untrack_if_from, pool);
    if (untrack(device, "VkCommandPool", ID(pool))) device->next.DestroyCommandPool(handle, pool, allocator);
}

VkResult AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *out) {
    memset(out, 0, info->commandBufferCount * sizeof *out);
    ENTER(handle, "vkAllocateCommandBuffers", FALLIBLE);
    result = device->next.AllocateCommandBuffers(handle, info, out);
    for (uint32_t i = 0; !result && i < info->commandBufferCount; i++) {
        Object *commands = track(device, "VkCommandBuffer", ID(out[i]), sizeof(uint32_t));
        commands->parent = ID(info->commandPool);
        FAMILY(commands) = FAMILY(find_object(device, "VkCommandPool", commands->parent));
    }
    return result;
}

void FreeCommandBuffers(VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer *buffers) {
    ENTER_VOID(handle, "vkFreeCommandBuffers");
    for (uint32_t i = 0; i < count; i++)
        if (untrack(device, "VkCommandBuffer", ID(buffers[i])))
            device->next.FreeCommandBuffers(handle, pool, 1, &buffers[i]);
}

VkResult BeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    ENTER(commands, "vkBeginCommandBuffer", FALLIBLE);
    commands_of(device, commands)->list_size = 0;
    return device->next.BeginCommandBuffer(commands, info);
}

/* A real failure also ends the recording, so an injected one is returned afterwards. */
VkResult EndCommandBuffer(VkCommandBuffer commands) {
    Device *device = device_of(commands);
    VkResult injected = enter(device, "vkEndCommandBuffer", FALLIBLE);
    VkResult result = device->next.EndCommandBuffer(commands);
    return injected ?: result;
}

VkResult ResetCommandBuffer(VkCommandBuffer commands, VkCommandBufferResetFlags flags) {
    ENTER(commands, "vkResetCommandBuffer", FALLIBLE);
    return device->next.ResetCommandBuffer(commands, flags);
}

void CmdExecuteCommands(VkCommandBuffer commands, uint32_t count, const VkCommandBuffer *secondaries) {
    ENTER_VOID(commands, "vkCmdExecuteCommands");
    for (uint32_t i = 0; i < count; i++) {
        Object *secondary = commands_of(device, secondaries[i]);
        for (size_t j = 0; j < secondary->list_size; j++) add_step(device, commands, ((Step *)secondary->list)[j]);
    }
    device->next.CmdExecuteCommands(commands, count, secondaries);
}

#define UNWRAP(...) __VA_ARGS__
#define COMMAND(name, flags, parameters, arguments)          \
    void name(VkCommandBuffer commands, UNWRAP parameters) { \
        ENTER_VOID(commands, "vk" #name);                    \
        expect_family(device, commands, flags);              \
        device->next.name(commands, UNWRAP arguments);       \
    }

COMMAND(CmdDispatch, COMPUTE, (uint32_t x, uint32_t y, uint32_t z), (x, y, z))
COMMAND(CmdDraw, GRAPHICS, (uint32_t vertices, uint32_t instances, uint32_t first, uint32_t first_instance),
        (vertices, instances, first, first_instance))
COMMAND(CmdDrawIndexed, GRAPHICS,
        (uint32_t indices, uint32_t instances, uint32_t first, int32_t offset, uint32_t first_instance),
        (indices, instances, first, offset, first_instance))
COMMAND(CmdBlitImage, GRAPHICS,
        (VkImage from, VkImageLayout from_layout, VkImage to, VkImageLayout to_layout, uint32_t count,
         const VkImageBlit *regions, VkFilter filter),
        (from, from_layout, to, to_layout, count, regions, filter))
COMMAND(CmdClearColorImage, GRAPHICS | COMPUTE,
        (VkImage image, VkImageLayout layout, const VkClearColorValue *colour, uint32_t count,
         const VkImageSubresourceRange *ranges),
        (image, layout, colour, count, ranges))
COMMAND(CmdCopyBuffer, GRAPHICS | COMPUTE | TRANSFER,
        (VkBuffer from, VkBuffer to, uint32_t count, const VkBufferCopy *regions), (from, to, count, regions))
COMMAND(CmdFillBuffer, GRAPHICS | COMPUTE | TRANSFER, (VkBuffer to, VkDeviceSize at, VkDeviceSize size, uint32_t word),
        (to, at, size, word))
