/* What an engine does around an export, for the benchmark and the tests. It is compiled after the runtime's source. */
#include <time.h>

typedef VkcudaStatus (*Record)(void *self, VkCommandBuffer commands, const void *arguments);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

VkCommandBuffer engine_begin(const VkcudaInstance *self, VkCommandPool *pool) {
    VkCommandPoolCreateInfo about = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    about.queueFamilyIndex = self->vulkan.queue_family;
    if (self->CreateCommandPool(self->vulkan.device, &about, NULL, pool)) abort();
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL, *pool, 0, 1};
    VkCommandBufferBeginInfo start = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    start.flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    VkCommandBuffer commands;
    if (self->AllocateCommandBuffers(self->vulkan.device, &info, &commands)) abort();
    if (self->BeginCommandBuffer(commands, &start)) abort();
    return commands;
}

/* Submits it `count` times with no wait between, destroys its pool, and returns the seconds of the submits. Of the
 * timeline semaphores and their values, those to wait for come first. */
double engine_submit(const VkcudaInstance *self, VkCommandPool pool, VkCommandBuffer commands, int count,
                     const VkSemaphore *semaphores, const uint64_t *values, uint32_t waits, uint32_t signals) {
    VkPipelineStageFlags stages[16];
    if (waits > 16 || self->EndCommandBuffer(commands)) abort();
    for (uint32_t i = 0; i < waits; i++) stages[i] = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    VkTimelineSemaphoreSubmitInfo timelines = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, waits, values, signals, values + waits};
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, waits + signals ? &timelines : NULL, waits, semaphores, stages,
                         1, &commands, signals, semaphores + waits};
    double began = now();
    while (count--)
        if (self->QueueSubmit(self->vulkan.queue, 1, &info, VK_NULL_HANDLE)) abort();
    if (self->QueueWaitIdle(self->vulkan.queue)) abort();
    double seconds = now() - began;
    self->DestroyCommandPool(self->vulkan.device, pool, NULL);
    return seconds;
}

/* The floor makes the same Vulkan calls from structs that are ready. A null function stands for a barrier. */
static struct Call {
    VkCuLaunchInfoNVX launch;
    const void *parameters[32];
    uint64_t values[32];
    VkMemoryBarrier barrier;
} calls[256];
static int call_count;

static void note_launch(VkCommandBuffer commands, const VkCuLaunchInfoNVX *info) {
    (void)commands;
    if (call_count == 256 || info->paramCount > 32) abort();
    struct Call *call = &calls[call_count++];
    call->launch = *info, call->launch.pParams = call->parameters;
    for (size_t i = 0; i < info->paramCount; i++) call->parameters[i] = memcpy(&call->values[i], info->pParams[i], 8);
}

static void note_barrier(VkCommandBuffer commands, VkPipelineStageFlags before, VkPipelineStageFlags after,
                         VkDependencyFlags flags, uint32_t count, const VkMemoryBarrier *info, uint32_t buffer_count,
                         const VkBufferMemoryBarrier *buffers, uint32_t image_count, const VkImageMemoryBarrier *images) {
    (void)commands, (void)before, (void)after, (void)flags, (void)count;
    (void)buffer_count, (void)buffers, (void)image_count, (void)images;
    if (call_count == 256) abort();
    calls[call_count].launch.function = VK_NULL_HANDLE, calls[call_count++].barrier = *info;
}

static void note_calls(VkcudaInstance noting, Record record, VkCommandBuffer commands, const void *arguments) {
    noting.CmdLaunch = note_launch, noting.CmdPipelineBarrier = note_barrier, call_count = 0;
    if (record(&noting, commands, arguments).code) abort();
}

/* Whether each barrier of a run covers all memory, on a GPU that has narrow ones. Returns how many there are. */
int engine_list_barriers(VkcudaInstance *self, Record record, const void *arguments, char *is_wide) {
    VkcudaInstance narrow = *self;
    narrow.has_narrow_barriers = 1;
    note_calls(narrow, record, (VkCommandBuffer)self, arguments); /* any handle will do, since no call gets through */
    int count = 0;
    for (struct Call *call = calls; call < calls + call_count; call++) {
        VkAccessFlags both = call->barrier.srcAccessMask & call->barrier.dstAccessMask;
        if (!call->launch.function) is_wide[count++] = !!(both & VK_ACCESS_MEMORY_WRITE_BIT);
    }
    return count;
}

/* The seconds that recording `count` runs takes, through the export or through the floor. */
double engine_time_recording(VkcudaInstance *self, Record record, const void *arguments, int count, int is_floor) {
    VkCommandPool pool;
    VkCommandBuffer commands = engine_begin(self, &pool);
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    note_calls(*self, record, commands, arguments);
    double began = now();
    while (count--) {
        if (!is_floor) record(self, commands, arguments);
        for (struct Call *call = calls; is_floor && call < calls + call_count; call++) {
            if (call->launch.function) self->CmdLaunch(commands, &call->launch);
            else self->CmdPipelineBarrier(commands, all, all, 0, 1, &call->barrier, 0, NULL, 0, NULL);
        }
    }
    double seconds = now() - began;
    self->DestroyCommandPool(self->vulkan.device, pool, NULL);
    return seconds;
}
