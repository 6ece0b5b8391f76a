/* The table of live objects, and the creation and destruction of those that need little else. */
#include "layer.h"

enum { BUCKETS = 4093 };

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Object *buckets[BUCKETS];

void lock_layer(void) { pthread_mutex_lock(&mutex); }
void unlock_layer(void) { pthread_mutex_unlock(&mutex); }

static Object **slot_of(Device *device, const char *kind, uint64_t handle) {
    Object **at = &buckets[handle % BUCKETS];
    while (*at && ((*at)->handle != handle || (*at)->device != device || strcmp((*at)->kind, kind))) at = &(*at)->link;
    return at;
}

Object *track(Device *device, const char *kind, uint64_t handle, size_t details_size) {
    static uint64_t last_serial;
    Object *object = malloc(sizeof *object);
    lock_layer();
    *object = (Object){buckets[handle % BUCKETS], kind, handle, 0, ++last_serial, device, calloc(1, details_size)};
    buckets[handle % BUCKETS] = object;
    unlock_layer();
    journal_live(kind, 1);
    return object;
}

Object *find_object(Device *device, const char *kind, uint64_t handle) {
    lock_layer();
    Object *object = *slot_of(device, kind, handle);
    unlock_layer();
    return object;
}

bool untrack(Device *device, const char *kind, uint64_t handle) {
    if (!handle) return true;
    lock_layer();
    Object **slot = slot_of(device, kind, handle), *object = *slot;
    if (object) *slot = object->link;
    unlock_layer();
    if (!object) {
        journal_violation("the %s is destroyed twice, or is not this device's", kind);
        return false;
    }
    journal_live(object->kind, -1);
    free(object->details);
    free(object->list);
    free(object);
    return true;
}

void each_object(Device *device, void (*visit)(Object *object, void *data), void *data) {
    lock_layer();
    for (int i = 0; i < BUCKETS; i++)
        for (Object *object = buckets[i], *following; object; object = following) {
            following = object->link;
            if (object->device == device) visit(object, data);
        }
    unlock_layer();
}

void *append(Object *object, size_t item_size) {
    size_t size = object->list_size++;
    if (!(size & (size - 1))) object->list = realloc(object->list, (2 * size + 1) * item_size);
    return (char *)object->list + size * item_size;
}

#define CREATE(function, Info, Handle, ...)                                                                      \
    VkResult function(VkDevice handle, const Info *given, const VkAllocationCallbacks *allocator, Handle *out) { \
        ENTER(handle, "vk" #function, FALLIBLE);                                                                 \
        Info info = *given;                                                                                      \
        __VA_ARGS__;                                                                                             \
        result = device->next.function(handle, &info, allocator, out);                                           \
        if (!result) track(device, #Handle, ID(*out), 0);                                                        \
        return result;                                                                                           \
    }
#define DESTROY(function, Handle)                                                                   \
    void function(VkDevice handle, Handle object, const VkAllocationCallbacks *allocator) {         \
        ENTER_VOID(handle, "vk" #function);                                                         \
        if (untrack(device, #Handle, ID(object))) device->next.function(handle, object, allocator); \
    }
#define PLAIN(noun) CREATE(Create##noun, Vk##noun##CreateInfo, Vk##noun) DESTROY(Destroy##noun, Vk##noun)

/* Simulated families are all one family underneath. */
#define UNSHARE(info) \
    if (device->splits_queue) info.sharingMode = VK_SHARING_MODE_EXCLUSIVE

PLAIN_OBJECTS(PLAIN)
CREATE(CreateRenderPass2, VkRenderPassCreateInfo2, VkRenderPass)
CREATE(CreateBuffer, VkBufferCreateInfo, VkBuffer, UNSHARE(info))
CREATE(CreateImage, VkImageCreateInfo, VkImage, UNSHARE(info))
CREATE(AllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory)
DESTROY(DestroyBuffer, VkBuffer)
DESTROY(DestroyImage, VkImage)
DESTROY(FreeMemory, VkDeviceMemory)
DESTROY(DestroyPipeline, VkPipeline)

#define PIPELINES(function, Info)                                                                \
    VkResult function(VkDevice handle, VkPipelineCache cache, uint32_t count, const Info *infos, \
                      const VkAllocationCallbacks *allocator, VkPipeline *out) {                 \
        memset(out, 0, count * sizeof *out);                                                     \
        ENTER(handle, "vk" #function, FALLIBLE);                                                 \
        result = device->next.function(handle, cache, count, infos, allocator, out);             \
        for (uint32_t i = 0; i < count; i++)                                                     \
            if (out[i]) track(device, "VkPipeline", ID(out[i]), 0);                              \
        return result;                                                                           \
    }

PIPELINES(CreateComputePipelines, VkComputePipelineCreateInfo)
PIPELINES(CreateGraphicsPipelines, VkGraphicsPipelineCreateInfo)
