/* Queues, which may all be one underneath, and the checking and logging of submissions. */
#include "layer.h"

static void hand_out(Device *device, uint32_t family, uint32_t index, VkQueue real, VkQueue *out) {
    *out = real;
    if (family >= MAX_FAMILIES || index >= MAX_QUEUES) return;
    Queue *queue = &device->queues[family][index];
    *queue = (Queue){device->key, real};
    if (!device->splits_queue) return;
    if (index >= device->queue_counts[family])
        journal_violation("queue %u of family %u was not created", index, family);
    *(void **)real = device->key; /* as the loader would have done, had it seen this handle */
    *out = (VkQueue)queue;
}

void GetDeviceQueue(VkDevice handle, uint32_t family, uint32_t index, VkQueue *out) {
    ENTER_VOID(handle, "vkGetDeviceQueue");
    device->next.GetDeviceQueue(handle, device->splits_queue ? 0 : family, device->splits_queue ? 0 : index, out);
    hand_out(device, family, index, *out, out);
}

void GetDeviceQueue2(VkDevice handle, const VkDeviceQueueInfo2 *info, VkQueue *out) {
    ENTER_VOID(handle, "vkGetDeviceQueue2");
    if (device->splits_queue) device->next.GetDeviceQueue(handle, 0, 0, out);
    else device->next.GetDeviceQueue2(handle, info, out);
    hand_out(device, info->queueFamilyIndex, info->queueIndex, *out, out);
}

static uint32_t queue_family(Device *device, VkQueue handle) {
    for (uint32_t family = 0; family < MAX_FAMILIES; family++)
        for (Queue *queue = device->queues[family]; queue < device->queues[family] + MAX_QUEUES; queue++)
            if (handle == (device->splits_queue ? (VkQueue)queue : queue->real)) return family;
    return VK_QUEUE_FAMILY_IGNORED;
}

/* The application locks each of its queues, which is not enough when they are the same one. */
static VkQueue take(Device *device, VkQueue handle) {
    if (!device->splits_queue) return handle;
    pthread_mutex_lock(&device->queue_lock);
    return ((Queue *)handle)->real;
}

static void give_back(Device *device) {
    if (device->splits_queue) pthread_mutex_unlock(&device->queue_lock);
}

/* One submission, in either version of the structs. */
typedef struct {
    uint32_t wait_count, signal_count, command_count;
    const Point *waits, *signals;
    const VkCommandBuffer *commands;
} Batch;

/* Returns the last timeline point. */
static Point note_points(Device *device, Text *text, const Point *points, uint32_t count, bool signal) {
    Point last = {0};
    text_add(text, ",\"%s\":[", signal ? "signals" : "waits");
    for (uint32_t i = 0; i < count; i++) {
        if (note_submitted(device, points[i], signal)) last = points[i];
        text_add(text, "%s[%lu,%lu]", i ? "," : "", ID(points[i].semaphore), points[i].value);
    }
    text_add(text, "]");
    return last;
}

static void replay(Device *device, VkCommandBuffer handle, uint32_t family, Point finished) {
    if (family_of(device, handle) != family)
        journal_violation("a command buffer of family %u goes to a queue of family %u", family_of(device, handle),
                          family);
    Object *commands = find_object(device, "VkCommandBuffer", ID(handle));
    for (Step *step = commands->list; step < (Step *)commands->list + commands->list_size; step++) {
        Object *subject = find_object(device, step->kind, step->handle);
        if (!subject || subject->serial != step->serial)
            journal_violation("a command buffer uses a %s that was destroyed", step->kind);
        else if (step->what == LAUNCH) note_launch_submitted(subject, finished);
        else transfer_ownership(subject, step, family);
    }
}

static void note_batch(Device *device, VkQueue queue, Batch batch) {
    uint32_t family = queue_family(device, queue);
    Text text = {0};
    lock_layer();
    note_points(device, &text, batch.waits, batch.wait_count, false);
    Point finished = note_points(device, &text, batch.signals, batch.signal_count, true);
    journal_log("submit", "\"family\":%u,\"command_buffers\":%u%s", family, batch.command_count, text.data);
    for (uint32_t i = 0; i < batch.command_count; i++) replay(device, batch.commands[i], family, finished);
    unlock_layer();
    free(text.data);
}

VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    ENTER(queue, "vkQueueSubmit", FALLIBLE | NOTICES_LOSS);
    VkQueue real = take(device, queue);
    lock_timelines(device);
    result = device->next.QueueSubmit(real, count, infos, fence);
    unlock_timelines(device);
    for (const VkSubmitInfo *info = infos; !result && info < infos + count; info++) {
        const VkTimelineSemaphoreSubmitInfo none = {0};
        const VkTimelineSemaphoreSubmitInfo *values =
            find_struct(info, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO) ?: (const void *)&none;
        Point waits[info->waitSemaphoreCount + 1], signals[info->signalSemaphoreCount + 1];
        for (uint32_t i = 0; i < info->waitSemaphoreCount; i++)
            waits[i] = (Point){info->pWaitSemaphores[i],
                               i < values->waitSemaphoreValueCount ? values->pWaitSemaphoreValues[i] : 0};
        for (uint32_t i = 0; i < info->signalSemaphoreCount; i++)
            signals[i] = (Point){info->pSignalSemaphores[i],
                                 i < values->signalSemaphoreValueCount ? values->pSignalSemaphoreValues[i] : 0};
        note_batch(device, queue,
                   (Batch){info->waitSemaphoreCount, info->signalSemaphoreCount, info->commandBufferCount, waits,
                           signals, info->pCommandBuffers});
    }
    give_back(device);
    return result;
}

VkResult QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *infos, VkFence fence) {
    ENTER(queue, "vkQueueSubmit2", FALLIBLE | NOTICES_LOSS);
    VkQueue real = take(device, queue);
    lock_timelines(device);
    result = device->next.QueueSubmit2(real, count, infos, fence);
    unlock_timelines(device);
    for (const VkSubmitInfo2 *info = infos; !result && info < infos + count; info++) {
        Point waits[info->waitSemaphoreInfoCount + 1], signals[info->signalSemaphoreInfoCount + 1];
        VkCommandBuffer commands[info->commandBufferInfoCount + 1];
        for (uint32_t i = 0; i < info->waitSemaphoreInfoCount; i++)
            waits[i] = (Point){info->pWaitSemaphoreInfos[i].semaphore, info->pWaitSemaphoreInfos[i].value};
        for (uint32_t i = 0; i < info->signalSemaphoreInfoCount; i++)
            signals[i] = (Point){info->pSignalSemaphoreInfos[i].semaphore, info->pSignalSemaphoreInfos[i].value};
        for (uint32_t i = 0; i < info->commandBufferInfoCount; i++)
            commands[i] = info->pCommandBufferInfos[i].commandBuffer;
        note_batch(device, queue,
                   (Batch){info->waitSemaphoreInfoCount, info->signalSemaphoreInfoCount, info->commandBufferInfoCount,
                           waits, signals, commands});
    }
    give_back(device);
    return result;
}

VkResult QueueWaitIdle(VkQueue queue) {
    ENTER(queue, "vkQueueWaitIdle", FALLIBLE | NOTICES_LOSS);
    result = device->next.QueueWaitIdle(take(device, queue));
    give_back(device);
    return result;
}

#define LABEL(name, parameters, ...)                           \
    void name parameters {                                     \
        ENTER_VOID(queue, "vk" #name);                         \
        device->next.name(take(device, queue), ##__VA_ARGS__); \
        give_back(device);                                     \
    }

LABEL(QueueBeginDebugUtilsLabelEXT, (VkQueue queue, const VkDebugUtilsLabelEXT *label), label)
LABEL(QueueInsertDebugUtilsLabelEXT, (VkQueue queue, const VkDebugUtilsLabelEXT *label), label)
LABEL(QueueEndDebugUtilsLabelEXT, (VkQueue queue))

/* Objects that the layer made up are unknown below it. */
VkResult SetDebugUtilsObjectNameEXT(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT *info) {
    ENTER(handle, "vkSetDebugUtilsObjectNameEXT", 0);
    VkObjectType type = info->objectType;
    bool nv = type == NV_MODULE_OBJECT || type == NV_FUNCTION_OBJECT;
    bool nvx = type == VK_OBJECT_TYPE_CU_MODULE_NVX || type == VK_OBJECT_TYPE_CU_FUNCTION_NVX;
    if ((nv && device->nv) || (nvx && !device->runs_kernels) || (type == VK_OBJECT_TYPE_QUEUE && device->splits_queue))
        return VK_SUCCESS;
    /* SlangPy calls whatever the instance finds, and this layer is found even without the extension. */
    return device->next.SetDebugUtilsObjectNameEXT ? device->next.SetDebugUtilsObjectNameEXT(handle, info) : VK_SUCCESS;
}

VkResult QueuePresentKHR(VkQueue queue, const VkPresentInfoKHR *info) {
    ENTER(queue, "vkQueuePresentKHR", FALLIBLE | NOTICES_LOSS);
    result = device->next.QueuePresentKHR(take(device, queue), info);
    give_back(device);
    return result;
}
