/* Barriers, and which ranges of a buffer, or mip levels of an image, Vulkan has acquired from outside. */
#include "layer.h"

/* A resource's list holds disjoint spans. What none covers has not been transferred yet, and may go either way. */
typedef struct {
    uint64_t start, end;
    bool acquired;
} Span;

void transfer_ownership(Object *resource, const Step *step, uint32_t family) {
    bool acquire = step->what == ACQUIRE, repeated = false;
    const char *verb = acquire ? "acquire" : "release";
    Span *old = resource->list;
    size_t count = resource->list_size;
    resource->list = NULL;
    resource->list_size = 0;
    for (Span *span = old; span < old + count; span++) {
        repeated |= span->acquired == acquire && span->start < step->end && step->start < span->end;
        if (span->start < step->start)
            *(Span *)append(resource, sizeof *span) =
                (Span){span->start, span->end < step->start ? span->end : step->start, span->acquired};
        if (span->end > step->end)
            *(Span *)append(resource, sizeof *span) =
                (Span){span->start > step->end ? span->start : step->end, span->end, span->acquired};
    }
    *(Span *)append(resource, sizeof(Span)) = (Span){step->start, step->end, acquire};
    free(old);
    if (repeated) journal_violation("double %s of %s %#lx from %lu", verb, step->kind, step->handle, step->start);
    journal_log(verb, "\"kind\":\"%s\",\"handle\":%lu,\"start\":%lu,\"end\":%ld,\"family\":%u", step->kind,
                step->handle, step->start, (int64_t)step->end, family);
}

static bool is_outside(uint32_t family) {
    return family == VK_QUEUE_FAMILY_EXTERNAL || family == VK_QUEUE_FAMILY_FOREIGN_EXT;
}

/* Notes a transfer, and turns simulated families into the real one. */
static void note_barrier(Device *device, VkCommandBuffer commands, uint32_t *from, uint32_t *to, Step step) {
    if (is_outside(*from) == is_outside(*to)) {
        if (device->splits_queue && !is_outside(*from)) *from = *to = VK_QUEUE_FAMILY_IGNORED;
        return;
    }
    uint32_t *ours = is_outside(*from) ? to : from;
    if (*ours != VK_QUEUE_FAMILY_IGNORED && *ours != family_of(device, commands))
        journal_violation("a transfer names family %u in a command buffer of family %u", *ours,
                          family_of(device, commands));
    step.what = is_outside(*from) ? ACQUIRE : RELEASE;
    add_step(device, commands, step);
    if (device->splits_queue) *ours = 0;
}

static void check_stages(Device *device, VkCommandBuffer commands, VkFlags64 stages) {
    const VkFlags64 drawing = (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT - VK_PIPELINE_STAGE_VERTEX_INPUT_BIT) |
                              VK_PIPELINE_STAGE_ALL_GRAPHICS_BIT;
    if (stages & drawing) expect_family(device, commands, VK_QUEUE_GRAPHICS_BIT);
    if (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) expect_family(device, commands, VK_QUEUE_COMPUTE_BIT);
}

#define BUFFER_STEP(b) \
    (Step) { 0, "VkBuffer", ID(b.buffer), 0, b.offset, b.size == VK_WHOLE_SIZE ? UINT64_MAX : b.offset + b.size }
#define IMAGE_STEP(b)                                                                 \
    (Step) {                                                                          \
        0, "VkImage", ID(b.image), 0, b.subresourceRange.baseMipLevel,                \
            (uint64_t)b.subresourceRange.baseMipLevel + b.subresourceRange.levelCount \
    }
/* Declares `copy`, the barriers as the driver must see them. */
#define NOTE_ALL(copy, given, count, STEP)                                                                         \
    __typeof__(((void)0, *given)) copy[count + 1];                                                                 \
    for (uint32_t i = 0; i < count; i++) {                                                                         \
        copy[i] = given[i];                                                                                        \
        note_barrier(device, commands, &copy[i].srcQueueFamilyIndex, &copy[i].dstQueueFamilyIndex, STEP(copy[i])); \
    }

void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                        VkDependencyFlags flags, uint32_t memory_count, const VkMemoryBarrier *memory,
                        uint32_t buffer_count, const VkBufferMemoryBarrier *given_buffers, uint32_t image_count,
                        const VkImageMemoryBarrier *given_images) {
    ENTER_VOID(commands, "vkCmdPipelineBarrier");
    check_stages(device, commands, before | after);
    NOTE_ALL(buffers, given_buffers, buffer_count, BUFFER_STEP)
    NOTE_ALL(images, given_images, image_count, IMAGE_STEP)
    device->next.CmdPipelineBarrier(commands, before, after, flags, memory_count, memory, buffer_count, buffers,
                                    image_count, images);
}

void CmdPipelineBarrier2(VkCommandBuffer commands, const VkDependencyInfo *info) {
    ENTER_VOID(commands, "vkCmdPipelineBarrier2");
    NOTE_ALL(buffers, info->pBufferMemoryBarriers, info->bufferMemoryBarrierCount, BUFFER_STEP)
    NOTE_ALL(images, info->pImageMemoryBarriers, info->imageMemoryBarrierCount, IMAGE_STEP)
    VkDependencyInfo below = *info;
    below.pBufferMemoryBarriers = buffers;
    below.pImageMemoryBarriers = images;
    device->next.CmdPipelineBarrier2(commands, &below);
}
