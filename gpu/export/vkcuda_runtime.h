/* The runtime that all of vkcuda's exports share. Compile vkcuda_runtime.c once, however many exports there are.
 * It is C99 and also C++, and it calls Vulkan only through the pointer that it is given. MIT licence. */
#ifndef VKCUDA_RUNTIME_H
#define VKCUDA_RUNTIME_H

#include <stddef.h>
#include <stdint.h>
#include <vulkan/vulkan_core.h>

#define VKCUDA_RUNTIME_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

typedef enum VkcudaCode {
    VKCUDA_SUCCESS = 0,
    VKCUDA_ERROR_ARGUMENT,  /* a null pointer, a misaligned address, operands that overlap, or a value out of range */
    VKCUDA_ERROR_EXTENSION, /* an extension is not offered, or not enabled */
    VKCUDA_ERROR_GPU,       /* this GPU or driver cannot run the kernels */
    VKCUDA_ERROR_SIZE,      /* a size is out of range, or larger than there is memory for */
    VKCUDA_ERROR_DATA,      /* the data is cut short, damaged, or from another export */
    VKCUDA_ERROR_MEMORY,    /* an allocation failed */
    VKCUDA_ERROR_VULKAN,    /* another Vulkan call failed */
    VKCUDA_ERROR_INDEX      /* a network was given an index that is out of range */
} VkcudaCode;

typedef struct VkcudaStatus {
    VkcudaCode code;
    const char *message; /* never null, and valid for as long as the program runs */
    VkResult result;     /* of the Vulkan call that failed, if one did */
} VkcudaStatus;

/* The engine's Vulkan 1.2 objects. An export's `requirements` reads only the first three. */
typedef struct VkcudaVulkan {
    PFN_vkGetInstanceProcAddr get_instance_proc_addr;
    VkInstance instance;
    VkPhysicalDevice physical_device;
    VkDevice device;
    /* The queue that will run the recorded work. `create`, `update` and `read` submit to it and wait, so no other
     * thread may use it during those. */
    VkQueue queue;
    uint32_t queue_family;
    const VkAllocationCallbacks *allocator; /* may be null */
} VkcudaVulkan;

/* Memory of the engine's, in a buffer with the usages SHADER_DEVICE_ADDRESS, TRANSFER_SRC and TRANSFER_DST.
 * Its address must be a multiple of 256. With no buffer, the export allocates its own. */
typedef struct VkcudaMemory {
    VkBuffer buffer;
    VkDeviceSize offset, size;
} VkcudaMemory;

/* VkPhysicalDeviceCudaKernelLaunchFeaturesNV, which Vulkan's headers hide among the provisional extensions. */
typedef struct VkcudaLaunchFeatures {
    VkStructureType sType;
    void *pNext;
    VkBool32 cudaKernelLaunchFeatures;
} VkcudaLaunchFeatures;

/* What to enable in vkCreateDevice, beside the feature bufferDeviceAddress. */
typedef struct VkcudaRequirements {
    const char *extensions[2];
    uint32_t extension_count;
    VkcudaLaunchFeatures features; /* add this to the pNext chain if its cudaKernelLaunchFeatures is true */
} VkcudaRequirements;

/* The rest is for the generated files alone. */

typedef struct VkcudaImage {
    uint64_t offset, size; /* in the data */
    int is_cubin;
} VkcudaImage;

typedef struct VkcudaModule {
    const VkcudaImage *images; /* the same code in several forms, the best first */
    uint32_t image_count;
} VkcudaModule;

typedef struct VkcudaKernel {
    const char *name;
    uint32_t module, shared_bytes, argument_bytes, parameter_count;
    const uint16_t *offsets;
} VkcudaKernel;

typedef struct VkcudaBuild {
    const VkcudaModule *modules;
    const VkcudaKernel *kernels;
    uint32_t module_count, kernel_count;
} VkcudaBuild;

typedef struct VkcudaProgram {
    uint64_t code_id, layout_id, data_bytes, own_bytes;
    const VkcudaBuild *builds; /* for the newest GPUs first */
    uint32_t build_count;
    int has_alarm, has_images;
} VkcudaProgram;

typedef struct VkcudaInstance VkcudaInstance;

/* Every call is made twice: first with no command buffer, so that nothing is recorded unless all of it can be. */
typedef struct VkcudaRun {
    const VkcudaInstance *instance;
    VkCommandBuffer commands;
    VkcudaStatus status;
    uint32_t build, kernel;
    VkDeviceAddress own, scratch, alarm;
    int64_t scratch_bytes;
    uint64_t arguments[512];
} VkcudaRun;

typedef void (*VkcudaSteps)(VkcudaRun *run, const void *arguments);

VkcudaStatus vkcuda_requirements(const VkcudaProgram *program, const VkcudaVulkan *vulkan, VkcudaRequirements *out);
VkDeviceSize vkcuda_memory_size(const VkcudaProgram *program, int64_t scratch_bytes);
VkcudaStatus vkcuda_create(const VkcudaProgram *program, const VkcudaVulkan *vulkan, const void *data, size_t size,
                           const VkcudaMemory *memory, int64_t scratch_bytes, VkcudaInstance **out);
VkcudaStatus vkcuda_record(const VkcudaInstance *instance, VkCommandBuffer commands, VkcudaSteps steps,
                           const void *arguments);
VkcudaStatus vkcuda_update(VkcudaInstance *instance, const void *data, size_t size);
VkcudaStatus vkcuda_read(VkcudaInstance *instance, void *data, size_t size);
VkcudaStatus vkcuda_check(VkcudaInstance *instance);
void vkcuda_destroy(VkcudaInstance *instance);

void vkcuda_require(VkcudaRun *run, int holds, VkcudaCode code, const char *message);
void vkcuda_begin(VkcudaRun *run, uint32_t kernel, const unsigned char *arguments);
void vkcuda_address(VkcudaRun *run, uint32_t at, VkDeviceAddress base, int64_t offset);
void vkcuda_integer(VkcudaRun *run, uint32_t at, uint32_t bytes, int64_t value);
void vkcuda_bytes(VkcudaRun *run, uint32_t at, const void *value, uint32_t bytes);
void vkcuda_float(VkcudaRun *run, uint32_t at, uint32_t bytes, double value);
void vkcuda_image(VkcudaRun *run, uint32_t at, VkImageView view, VkSampler sampler);
void vkcuda_launch(VkcudaRun *run, int64_t x, int64_t y, int64_t z, uint32_t block_x, uint32_t block_y,
                   uint32_t block_z, uint32_t shared_bytes);
void vkcuda_barrier(VkcudaRun *run);
int vkcuda_apart(VkDeviceAddress one, int64_t one_bytes, VkDeviceAddress other, int64_t other_bytes);

/* Arithmetic on sizes. It rounds as Python's does, and stops at 2^61 where it would overflow. */
int64_t vkcuda_add(int64_t a, int64_t b);
int64_t vkcuda_mul(int64_t a, int64_t b);
int64_t vkcuda_div(int64_t a, int64_t b);
int64_t vkcuda_mod(int64_t a, int64_t b);
int64_t vkcuda_min(int64_t a, int64_t b);
int64_t vkcuda_max(int64_t a, int64_t b);

#ifdef __cplusplus
}
#endif
#endif
