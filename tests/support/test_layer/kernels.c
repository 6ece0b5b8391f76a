/* CUDA kernels in a queue, through either extension. Calls are checked and logged, and go on to the driver's
   VK_NVX_binary_import where it has that. A call that breaks a rule goes no further. */
#include <stdio.h>

#include "image.h"
#include "layer.h"

typedef struct {
    const char *name, *module, *function;
    VkStructureType module_info, function_info, launch_info;
} Route;

static const Route NV = {"nv", "VkCudaModuleNV", "VkCudaFunctionNV", NV_MODULE_INFO, NV_FUNCTION_INFO, NV_LAUNCH_INFO};
static const Route NVX = {"nvx",
                          "VkCuModuleNVX",
                          "VkCuFunctionNVX",
                          VK_STRUCTURE_TYPE_CU_MODULE_CREATE_INFO_NVX,
                          VK_STRUCTURE_TYPE_CU_FUNCTION_CREATE_INFO_NVX,
                          VK_STRUCTURE_TYPE_CU_LAUNCH_INFO_NVX};

/* A cache is this, then the PTX. */
typedef struct {
    char magic[12];
    int generation;
} CacheHeader;

static const char CACHE_MAGIC[12] = "\0test cache";

typedef struct {
    VkAllocationCallbacks allocator;
    Image image; /* empty if it was not read */
    size_t size;
    char data[];
} Module;

typedef struct {
    VkAllocationCallbacks allocator;
    bool described;
    ImageKernel kernel;
    Point last_use;
    char name[];
} Function;

#define REFUSE(...) (journal_violation(__VA_ARGS__), false)

/* With nothing switched on, the driver's own extension is only counted. */
static bool is_checked(Device *device, const Route *route) { return route == &NV || !device->runs_kernels; }

static bool check_struct(Device *device, const Route *route, const void *info, VkStructureType type) {
    const VkBaseInStructure *base = info;
    if (!is_checked(device, route)) return true;
    if (route == &NV && !device->nv_feature) return REFUSE("the cudaKernelLaunchFeatures feature is not enabled");
    if (base->sType != type) return REFUSE("sType is %d, not %d", base->sType, type);
    return !base->pNext || REFUSE("pNext is not null");
}

static VkAllocationCallbacks copy_of(const VkAllocationCallbacks *allocator) {
    return allocator ? *allocator : (VkAllocationCallbacks){0};
}

/* With no driver below, a handle is a block of memory from the allocator, as a driver's would be. */
static VkResult make_handle(const VkAllocationCallbacks *allocator, void *out) {
    void *block = allocator ? allocator->pfnAllocation(allocator->pUserData, 16, 8, VK_SYSTEM_ALLOCATION_SCOPE_OBJECT)
                            : malloc(16);
    *(void **)out = block;
    return block ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static void free_handle(const VkAllocationCallbacks *allocator, void *handle) {
    if (allocator) allocator->pfnFree(allocator->pUserData, handle);
    else free(handle);
}

static VkResult create_module(Device *device, const Route *route, const VkCuModuleCreateInfoNVX *info,
                              const VkAllocationCallbacks *allocator, VkCuModuleNVX *out) {
    if (!check_struct(device, route, info, route->module_info)) return VK_ERROR_VALIDATION_FAILED_EXT;
    if (!info->pData || !info->dataSize) return journal_violation("there is no data"), VK_ERROR_VALIDATION_FAILED_EXT;
    VkCuModuleCreateInfoNVX below = *info;
    below.sType = NVX.module_info;
    CacheHeader cache = {0};
    if (route == &NV && info->dataSize > sizeof cache) memcpy(&cache, info->pData, sizeof cache);
    bool cached = !memcmp(cache.magic, CACHE_MAGIC, sizeof cache.magic);
    if (cached) {
        below.pData = (const char *)info->pData + sizeof cache;
        below.dataSize -= sizeof cache;
    }

    Image image = {0};
    bool accepted = !cached || cache.generation == layer_settings.cache_generation;
    if (is_checked(device, route)) {
        bool readable = !image_read(&image, below.pData, below.dataSize, device->settings.target, device->settings.isa);
        accepted &= (readable || device->runs_kernels) && (route == &NVX || image.format == IMAGE_PTX);
        accepted &= !readable || image.format != IMAGE_PTX || image.kernel_count;
        journal_log("module", "\"route\":\"%s\",\"format\":\"%s\",\"accepted\":%s", route->name,
                    cached ? "cache" : image_format_name(&image), accepted ? "true" : "false");
        if (!readable) image_free(&image);
    }
    VkResult result = !accepted              ? VK_ERROR_INITIALIZATION_FAILED
                      : device->runs_kernels ? device->next.CreateCuModuleNVX(device->handle, &below, allocator, out)
                                             : make_handle(allocator, out);
    if (result) return image_free(&image), result;
    Module *module = track(device, route->module, ID(*out), sizeof *module + below.dataSize)->details;
    *module = (Module){copy_of(allocator), image, below.dataSize};
    memcpy(module->data, below.pData, below.dataSize);
    return VK_SUCCESS;
}

static Object *live(Device *device, const char *kind, const void *handle) {
    Object *object = find_object(device, kind, ID(handle));
    if (!object) journal_violation("the %s is %s", kind, handle ? "destroyed, or is not this device's" : "null");
    return object;
}

static VkResult create_function(Device *device, const Route *route, const VkCuFunctionCreateInfoNVX *info,
                                const VkAllocationCallbacks *allocator, VkCuFunctionNVX *out) {
    if (!check_struct(device, route, info, route->function_info)) return VK_ERROR_VALIDATION_FAILED_EXT;
    Object *parent = live(device, route->module, info->module);
    if (!parent || (!info->pName && !REFUSE("pName is null"))) return VK_ERROR_VALIDATION_FAILED_EXT;
    const Image *image = &((Module *)parent->details)->image;
    const ImageKernel *kernel = image_kernel(image, info->pName);
    if (!kernel && !device->runs_kernels && image->format != IMAGE_FATBIN) return VK_ERROR_INITIALIZATION_FAILED;

    VkCuFunctionCreateInfoNVX below = *info;
    below.sType = NVX.function_info;
    VkResult result = device->runs_kernels ? device->next.CreateCuFunctionNVX(device->handle, &below, allocator, out)
                                           : make_handle(allocator, out);
    if (result) return result;
    Object *object = track(device, route->function, ID(*out), sizeof(Function) + strlen(info->pName) + 1);
    Function *function = object->details;
    object->parent = parent->serial;
    function->allocator = copy_of(allocator);
    function->described = kernel;
    if (kernel) function->kernel = *kernel;
    strcpy(function->name, info->pName);
    return VK_SUCCESS;
}

/* Returns the allocator that the object was made with, kept in `original`. */
static const VkAllocationCallbacks *check_allocator(Object *object, const VkAllocationCallbacks *given,
                                                    VkAllocationCallbacks *original) {
    VkAllocationCallbacks now = copy_of(given);
    *original = *(VkAllocationCallbacks *)object->details;
    if (memcmp(&now, original, sizeof now))
        journal_violation("the allocator is not the one that made the %s", object->kind);
    return original->pfnAllocation ? original : NULL;
}

static void report_if_child(Object *object, void *parent) {
    if (object->parent == ((Object *)parent)->serial && strstr(object->kind, "Function"))
        journal_violation("the module is destroyed before its function %s", ((Function *)object->details)->name);
}

static void destroy_module(Device *device, const Route *route, VkCuModuleNVX handle,
                           const VkAllocationCallbacks *given) {
    Object *object = live(device, route->module, handle);
    if (!object) return;
    VkAllocationCallbacks original;
    const VkAllocationCallbacks *allocator = check_allocator(object, given, &original);
    each_object(device, report_if_child, object);
    image_free(&((Module *)object->details)->image);
    untrack(device, route->module, ID(handle));
    if (device->runs_kernels) device->next.DestroyCuModuleNVX(device->handle, handle, allocator);
    else free_handle(allocator, handle);
}

static void destroy_function(Device *device, const Route *route, VkCuFunctionNVX handle,
                             const VkAllocationCallbacks *given) {
    Object *object = live(device, route->function, handle);
    if (!object) return;
    VkAllocationCallbacks original;
    const VkAllocationCallbacks *allocator = check_allocator(object, given, &original);
    if (is_pending(device, ((Function *)object->details)->last_use))
        journal_violation("the function is destroyed while a launch of it is pending");
    untrack(device, route->function, ID(handle));
    if (device->runs_kernels) device->next.DestroyCuFunctionNVX(device->handle, handle, allocator);
    else free_handle(allocator, handle);
}

void note_launch_submitted(Object *function, Point finished) { ((Function *)function->details)->last_use = finished; }

static bool check_launch(Device *device, const Function *function, const VkCuLaunchInfoNVX *info) {
    const uint32_t *most = device->limits.maxComputeWorkGroupCount;
    const ImageKernel *kernel = &function->kernel;
    if (info->extraCount || info->pExtras) return REFUSE("extraCount must be 0 and pExtras null");
    if (info->gridDimX > most[0] || info->gridDimY > most[1] || info->gridDimZ > most[2])
        return REFUSE("the grid exceeds maxComputeWorkGroupCount");
    uint64_t threads = (uint64_t)info->blockDimX * info->blockDimY * info->blockDimZ;
    if (!threads || threads > (function->described ? kernel->max_threads : 1024))
        return REFUSE("the kernel cannot run a block of %lu threads", threads);
    if ((uint64_t)kernel->static_shared + info->sharedMemBytes + RESERVED_SHARED >
        device->limits.maxComputeSharedMemorySize)
        return REFUSE("so much shared memory would lose the device");
    if (function->described && info->paramCount != kernel->parameter_count)
        return REFUSE("paramCount is %zu, and the kernel takes %u", info->paramCount, kernel->parameter_count);
    for (size_t i = 0; i < info->paramCount; i++)
        if (!info->pParams || !info->pParams[i]) return REFUSE("parameter %zu has no pointer", i);
    return true;
}

static void log_launch(const Route *route, const Function *function, const VkCuLaunchInfoNVX *info) {
    const ImageKernel *kernel = &function->kernel;
    char *block = calloc(1, kernel->size + 1);
    for (unsigned i = 0; i < kernel->parameter_count; i++)
        memcpy(block + kernel->parameters[i].offset, info->pParams[i], kernel->parameters[i].size);
    Text text = {0};
    text_add_quoted(&text, function->name);
    text_add(&text, ",\"parameters\":");
    text_add_hex(&text, block, kernel->size);
    journal_log("launch", "\"route\":\"%s\",\"geometry\":[%u,%u,%u,%u,%u,%u,%u],\"name\":%s", route->name,
                info->gridDimX, info->gridDimY, info->gridDimZ, info->blockDimX, info->blockDimY, info->blockDimZ,
                info->sharedMemBytes, text.data);
    free(text.data);
    free(block);
}

static void launch(Device *device, const Route *route, VkCommandBuffer commands, const VkCuLaunchInfoNVX *info) {
    Object *object = live(device, route->function, info->function);
    if (!object || !check_struct(device, route, info, route->launch_info)) return;
    if (is_checked(device, route)) {
        if (!check_launch(device, object->details, info)) return;
        log_launch(route, object->details, info);
    }
    expect_family(device, commands, VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
    add_step(device, commands, (Step){LAUNCH, route->function, object->handle});
    VkCuLaunchInfoNVX below = *info;
    below.sType = NVX.launch_info;
    if (device->runs_kernels) device->next.CmdCuLaunchKernelNVX(commands, &below);
}

#define LIFE(route, name, Noun, noun)                                                                     \
    VkResult Create##name(VkDevice handle, const VkCu##Noun##CreateInfoNVX *info,                         \
                          const VkAllocationCallbacks *allocator, VkCu##Noun##NVX *out) {                 \
        ENTER(handle, "vkCreate" #name, FALLIBLE);                                                        \
        return create_##noun(device, &route, info, allocator, out);                                       \
    }                                                                                                     \
    void Destroy##name(VkDevice handle, VkCu##Noun##NVX object, const VkAllocationCallbacks *allocator) { \
        ENTER_VOID(handle, "vkDestroy" #name);                                                            \
        destroy_##noun(device, &route, object, allocator);                                                \
    }

LIFE(NV, CudaModuleNV, Module, module)
LIFE(NV, CudaFunctionNV, Function, function)
LIFE(NVX, CuModuleNVX, Module, module)
LIFE(NVX, CuFunctionNVX, Function, function)

void CmdCudaLaunchKernelNV(VkCommandBuffer commands, const VkCuLaunchInfoNVX *info) {
    ENTER_VOID(commands, "vkCmdCudaLaunchKernelNV");
    launch(device, &NV, commands, info);
}

void CmdCuLaunchKernelNVX(VkCommandBuffer commands, const VkCuLaunchInfoNVX *info) {
    ENTER_VOID(commands, "vkCmdCuLaunchKernelNVX");
    launch(device, &NVX, commands, info);
}

VkResult GetCudaModuleCacheNV(VkDevice handle, VkCuModuleNVX module_handle, size_t *size, void *out) {
    ENTER(handle, "vkGetCudaModuleCacheNV", FALLIBLE);
    Object *object = live(device, NV.module, module_handle);
    if (!object || (!size && !REFUSE("pCacheSize is null"))) return VK_ERROR_VALIDATION_FAILED_EXT;
    const Module *module = object->details;
    CacheHeader header = {.generation = layer_settings.cache_generation};
    memcpy(header.magic, CACHE_MAGIC, sizeof header.magic);
    if (out && *size < sizeof header + module->size) return *size = 0, VK_INCOMPLETE;
    *size = sizeof header + module->size;
    if (out) memcpy(mempcpy(out, &header, sizeof header), module->data, module->size);
    return VK_SUCCESS;
}

uint32_t GetImageViewHandleNVX(VkDevice handle, const VkImageViewHandleInfoNVX *info) {
    ENTER_VOID(handle, "vkGetImageViewHandleNVX");
    if (device->runs_kernels || !(device->nv || device->nvx))
        return device->next.GetImageViewHandleNVX ? device->next.GetImageViewHandleNVX(handle, info) : 0;
    Object *view = live(device, "VkImageView", info->imageView);
    return view ? view->serial : 0;
}
