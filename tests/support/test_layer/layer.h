/* What the parts of the test layer share. */
#pragma once
#define VK_NO_PROTOTYPES
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "journal.h"
#include "nv.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ID(handle) ((uint64_t)(handle))

/* ---- Settings (physical.c). Queries follow them at once; a device keeps those that it was created under. */

typedef struct {
    int nv, nvx; /* nvx is 1 to offer it, 0 to hide it, and -1 to leave it as the driver has it */
    int target, isa, cache_generation;
    int simulate, families;
    int launch_result; /* of vkCreateDevice with a launch extension; LAUNCH_CRASHES ends the process */
    uint8_t uuid[VK_UUID_SIZE];
} Settings;

enum { LAUNCH_CRASHES = 1 };

extern Settings layer_settings;

/* ---- Dispatch (dispatch.c) */

#define INSTANCE_FUNCTIONS(X)                                                                                     \
    X(DestroyInstance) X(EnumerateDeviceExtensionProperties) X(GetPhysicalDeviceProperties)                       \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceQueueFamilyProperties)       \
    X(GetPhysicalDeviceQueueFamilyProperties2) X(GetPhysicalDeviceExternalSemaphoreProperties)

/* Objects that are only counted. */
#define PLAIN_OBJECTS(X)                                                                                          \
    X(BufferView) X(ImageView) X(Sampler) X(ShaderModule) X(PipelineLayout) X(PipelineCache)                      \
    X(DescriptorSetLayout) X(DescriptorPool) X(RenderPass) X(Framebuffer) X(Fence) X(Event) X(QueryPool)

#define DEVICE_FUNCTIONS(X)                                                                                       \
    X(DestroyDevice) X(DeviceWaitIdle) X(SetDebugUtilsObjectNameEXT) X(AllocateMemory) X(FreeMemory) X(MapMemory) \
    X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges) X(GetMemoryFdKHR)                                  \
    X(GetMemoryHostPointerPropertiesEXT) X(CreateBuffer) X(DestroyBuffer) X(CreateImage) X(DestroyImage)          \
    X(BindBufferMemory) X(BindBufferMemory2) X(BindImageMemory) X(BindImageMemory2) X(CreateComputePipelines)     \
    X(CreateGraphicsPipelines) X(DestroyPipeline) X(CreateRenderPass2) X(AllocateDescriptorSets) X(ResetFences)   \
    X(WaitForFences) X(GetFenceStatus) X(GetQueryPoolResults) X(CreateCommandPool) X(DestroyCommandPool)          \
    X(ResetCommandPool) X(AllocateCommandBuffers) X(FreeCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) \
    X(ResetCommandBuffer) X(CmdExecuteCommands) X(CmdPipelineBarrier) X(CmdPipelineBarrier2) X(CmdDispatch)       \
    X(CmdDraw) X(CmdDrawIndexed) X(CmdBlitImage) X(CmdClearColorImage) X(CmdCopyBuffer) X(CmdFillBuffer)          \
    X(GetDeviceQueue) X(GetDeviceQueue2) X(QueueSubmit) X(QueueSubmit2) X(QueueWaitIdle) X(QueuePresentKHR)       \
    X(QueueBeginDebugUtilsLabelEXT) X(QueueEndDebugUtilsLabelEXT) X(QueueInsertDebugUtilsLabelEXT)                \
    X(CreateSemaphore) X(DestroySemaphore) X(SignalSemaphore) X(WaitSemaphores) X(GetSemaphoreCounterValue)       \
    X(GetSemaphoreFdKHR) X(ImportSemaphoreFdKHR) X(CreateCuModuleNVX) X(DestroyCuModuleNVX)                       \
    X(CreateCuFunctionNVX) X(DestroyCuFunctionNVX) X(CmdCuLaunchKernelNVX) X(GetImageViewHandleNVX)

#define MEMBER(name) PFN_vk##name name;
#define OBJECT_MEMBERS(noun) MEMBER(Create##noun) MEMBER(Destroy##noun)
#define PROTOTYPE(name) __typeof__(*(PFN_vk##name)0) name;
#define OBJECT_PROTOTYPES(noun) PROTOTYPE(Create##noun) PROTOTYPE(Destroy##noun)

/* The layer's own version of each has the name without "vk". */
INSTANCE_FUNCTIONS(PROTOTYPE)
DEVICE_FUNCTIONS(PROTOTYPE)
PLAIN_OBJECTS(OBJECT_PROTOTYPES)
__typeof__(CreateCuModuleNVX) CreateCudaModuleNV;
__typeof__(DestroyCuModuleNVX) DestroyCudaModuleNV;
__typeof__(CreateCuFunctionNVX) CreateCudaFunctionNV;
__typeof__(DestroyCuFunctionNVX) DestroyCudaFunctionNV;
__typeof__(CmdCuLaunchKernelNVX) CmdCudaLaunchKernelNV;
VkResult GetCudaModuleCacheNV(VkDevice device, VkCuModuleNVX module, size_t *size, void *data);

typedef struct Instance {
    struct Instance *link;
    void *key;
    VkInstance handle;
    PFN_vkGetInstanceProcAddr look_up;
    struct {
        INSTANCE_FUNCTIONS(MEMBER)
    } next;
} Instance;

enum { MAX_FAMILIES = 16, MAX_QUEUES = 16 };

/* With simulated families, its address is the application's handle, and `real` is shared. */
typedef struct {
    void *loader_data;
    VkQueue real;
} Queue;

typedef struct Device {
    struct Device *link;
    void *key;
    VkDevice handle;
    PFN_vkGetDeviceProcAddr look_up;
    struct {
        DEVICE_FUNCTIONS(MEMBER)
        PLAIN_OBJECTS(OBJECT_MEMBERS)
    } next;
    Settings settings;
    VkPhysicalDeviceLimits limits;
    bool nv, nv_feature, nvx, view_handles; /* as the application enabled them */
    bool runs_kernels;                      /* the driver's own NVX is enabled underneath */
    bool shares_semaphores, splits_queue;   /* simulated */
    bool lost, settled;
    VkQueueFlags family_flags[MAX_FAMILIES];
    uint32_t queue_counts[MAX_FAMILIES];
    Queue queues[MAX_FAMILIES][MAX_QUEUES];
    pthread_mutex_t queue_lock, timeline_lock;
} Device;

Instance *instance_of(const void *dispatchable);
Device *device_of(const void *dispatchable);

/* Takes a struct out of the caller's chain while the layers below look at it. */
typedef struct {
    VkBaseOutStructure *before, *found;
} Hidden;

void *find_struct(const void *head, VkStructureType type);
Hidden hide_struct(const void *head, VkStructureType type);
void restore_struct(Hidden hidden);

/* ---- Physical devices (physical.c) */

bool driver_has_extension(VkPhysicalDevice physical, const char *name);
bool offers_extension(VkPhysicalDevice physical, const char *name);
bool is_simulated(VkPhysicalDevice physical);

/* ---- Failures (faults.c) */

typedef enum { FALLIBLE = 1, NOTICES_LOSS = 2 } CallTraits;

/* Counts a call, and returns the error that it must give instead of going on. */
VkResult enter(Device *device, const char *name, CallTraits traits);

#define ENTER(dispatchable, name, traits)     \
    Device *device = device_of(dispatchable); \
    VkResult result = enter(device, name, traits); \
    if (result) return result
#define ENTER_VOID(dispatchable, name)        \
    Device *device = device_of(dispatchable); \
    enter(device, name, 0)

/* ---- Objects (objects.c) */

/* One recursive lock for the table and for what hangs from it. It is never held in a wait. */
void lock_layer(void);
void unlock_layer(void);

typedef struct Object {
    struct Object *link;
    const char *kind;
    uint64_t handle, parent, serial;
    Device *device;
    void *details; /* zeroed at first, and freed with the object */
    void *list;    /* likewise, but grown by its user */
    size_t list_size;
} Object;

Object *track(Device *device, const char *kind, uint64_t handle, size_t details_size);
Object *find_object(Device *device, const char *kind, uint64_t handle);
/* Returns false, with a violation, for a handle that is not live. A null one is fine. */
bool untrack(Device *device, const char *kind, uint64_t handle);
/* `visit` may untrack the object that it is given. */
void each_object(Device *device, void (*visit)(Object *object, void *data), void *data);
void *append(Object *object, size_t item_size);

/* ---- Command buffers (commands.c) and ownership (ownership.c) */

/* What is checked again each time that a command buffer is submitted. */
typedef struct {
    enum { ACQUIRE, RELEASE, LAUNCH } what;
    const char *kind;
    uint64_t handle, serial, start, end;
} Step;

void add_step(Device *device, VkCommandBuffer commands, Step step);
uint32_t family_of(Device *device, VkCommandBuffer commands);
/* Reports a violation unless the command buffer's family has one of `flags`. */
void expect_family(Device *device, VkCommandBuffer commands, VkQueueFlags flags);
void transfer_ownership(Object *resource, const Step *step, uint32_t family);

/* ---- Semaphores (semaphores.c) */

typedef struct {
    VkSemaphore semaphore;
    uint64_t value;
} Point;

/* Around a call that uses timelines and does not block, on a device with simulated sharing. */
void lock_timelines(Device *device);
void unlock_timelines(Device *device);
/* Returns whether the semaphore is a timeline. */
bool note_submitted(Device *device, Point point, bool signal);
bool is_pending(Device *device, Point point);
/* Signals whatever submitted work waits for and nobody here has promised. */
void release_waits(Device *device);
void stop_sharing(Object *semaphore);

/* ---- Kernels (kernels.c) */

void note_launch_submitted(Object *function, Point finished);
