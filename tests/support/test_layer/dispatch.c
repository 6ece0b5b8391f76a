/* The loader's side: creating instances and devices, and finding entry points. */
#include "layer.h"

#include <signal.h>
#include <stdio.h>
#include <vulkan/vk_layer.h>

static Instance *instances;
static Device *devices;

#define KEY(dispatchable) (*(void *const *)(dispatchable))
#define UNLINK(list, item)                                 \
    for (__typeof__(item) *at = &list; *at; at = &(*at)->link) \
        if (*at == item) {                                 \
            *at = item->link;                              \
            break;                                         \
        }

Instance *instance_of(const void *dispatchable) {
    lock_layer();
    Instance *instance = instances;
    while (instance && instance->key != KEY(dispatchable)) instance = instance->link;
    unlock_layer();
    return instance;
}

Device *device_of(const void *dispatchable) {
    lock_layer();
    Device *device = devices;
    while (device && device->key != KEY(dispatchable)) device = device->link;
    unlock_layer();
    return device;
}

EXPORT void layer_lose_devices(void) {
    lock_layer();
    for (Device *device = devices; device; device = device->link) device->lost = true;
    unlock_layer();
}

void *find_struct(const void *head, VkStructureType type) {
    VkBaseOutStructure *at = ((VkBaseOutStructure *)head)->pNext;
    while (at && at->sType != type) at = at->pNext;
    return at;
}

Hidden hide_struct(const void *head, VkStructureType type) {
    VkBaseOutStructure *before = (VkBaseOutStructure *)head;
    while (before->pNext && before->pNext->sType != type) before = before->pNext;
    Hidden hidden = {before, before->pNext};
    if (hidden.found) before->pNext = hidden.found->pNext;
    return hidden;
}

void restore_struct(Hidden hidden) {
    if (hidden.found) hidden.before->pNext = hidden.found;
}

/* Both kinds of the loader's create info start alike. */
static void *find_link(const void *info, VkStructureType type) {
    VkLayerInstanceCreateInfo *link = find_struct(info, type);
    while (link->function != VK_LAYER_LINK_INFO) link = find_struct(link, type);
    return link;
}

#define LOOK_UP(owner, name) owner->look_up(owner->handle, "vk" name)
#define LOAD(owner, name) owner->next.name = (PFN_vk##name)(LOOK_UP(owner, #name) ?: LOOK_UP(owner, #name "KHR"));
#define LOAD_INSTANCE(name) LOAD(instance, name)
#define LOAD_DEVICE(name) LOAD(device, name)
#define LOAD_OBJECT(noun) LOAD_DEVICE(Create##noun) LOAD_DEVICE(Destroy##noun)

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                               VkInstance *out) {
    VkLayerInstanceCreateInfo *link = find_link(info, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    PFN_vkGetInstanceProcAddr look_up = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = journal_call("vkCreateInstance", true);
    if (!result) result = ((PFN_vkCreateInstance)look_up(NULL, "vkCreateInstance"))(info, allocator, out);
    if (result) return result;

    Instance *instance = malloc(sizeof *instance);
    *instance = (Instance){.key = KEY(*out), .handle = *out, .look_up = look_up};
    INSTANCE_FUNCTIONS(LOAD_INSTANCE)
    lock_layer();
    instance->link = instances;
    instances = instance;
    unlock_layer();
    return VK_SUCCESS;
}

void DestroyInstance(VkInstance handle, const VkAllocationCallbacks *allocator) {
    Instance *instance = instance_of(handle);
    journal_call("vkDestroyInstance", false);
    lock_layer();
    UNLINK(instances, instance)
    unlock_layer();
    instance->next.DestroyInstance(handle, allocator);
    free(instance);
}

/* Fills `below` with the extensions to ask the driver for, and returns how many. */
static uint32_t choose_extensions(Device *device, VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                                  const char **below) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++) {
        const char *name = info->ppEnabledExtensionNames[i];
        bool real = driver_has_extension(physical, name);
        device->view_handles |= !strcmp(name, VK_NVX_IMAGE_VIEW_HANDLE_EXTENSION_NAME);
        device->shares_semaphores |= !real && !strcmp(name, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME);
        if (layer_settings.nv && !strcmp(name, NV_LAUNCH)) device->nv = true;
        else if (!strcmp(name, VK_NVX_BINARY_IMPORT_EXTENSION_NAME)) device->nvx = true;
        else if (real || !offers_extension(physical, name)) below[count++] = name;
    }
    device->runs_kernels =
        (device->nv || device->nvx) && driver_has_extension(physical, VK_NVX_BINARY_IMPORT_EXTENSION_NAME);
    if (device->runs_kernels) below[count++] = VK_NVX_BINARY_IMPORT_EXTENSION_NAME;
    return count;
}

static bool describe_queues(Device *device, VkPhysicalDevice physical, const VkDeviceCreateInfo *info) {
    uint32_t count = MAX_FAMILIES;
    VkQueueFamilyProperties families[MAX_FAMILIES];
    GetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    for (uint32_t i = 0; i < count; i++) device->family_flags[i] = families[i].queueFlags;
    device->splits_queue = is_simulated(physical) && layer_settings.families;
    for (uint32_t i = 0; i < info->queueCreateInfoCount; i++) {
        uint32_t family = info->pQueueCreateInfos[i].queueFamilyIndex, wanted = info->pQueueCreateInfos[i].queueCount;
        if (family >= count || wanted > families[family].queueCount) {
            journal_violation("family %u does not have %u queues", family, wanted);
            return false;
        }
        device->queue_counts[family] += wanted;
    }
    return true;
}

/* As NVIDIA's driver does, the simulated GPU crashes with a launch extension if it is hidden from CUDA. */
static VkResult start_launches(VkPhysicalDevice physical) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool hidden = is_simulated(physical) && visible && !strchr(visible, '0');
    if (hidden || layer_settings.launch_result == LAUNCH_CRASHES) raise(SIGSEGV);
    return layer_settings.launch_result;
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDevice *out) {
    VkLayerDeviceCreateInfo *link = find_link(info, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    VkLayerDeviceLink next = *link->u.pLayerInfo;
    link->u.pLayerInfo = next.pNext;
    VkResult result = journal_call("vkCreateDevice", true);
    if (result) return result;

    Device *device = calloc(1, sizeof *device);
    VkPhysicalDeviceProperties properties;
    GetPhysicalDeviceProperties(physical, &properties);
    device->limits = properties.limits;
    device->settings = layer_settings;
    device->look_up = next.pfnNextGetDeviceProcAddr;
    pthread_mutex_init(&device->queue_lock, NULL);
    pthread_mutex_init(&device->timeline_lock, NULL);
    if (!describe_queues(device, physical, info)) {
        free(device);
        return VK_ERROR_INITIALIZATION_FAILED;
    }

    VkDeviceCreateInfo below = *info;
    const char *extensions[info->enabledExtensionCount + 1];
    below.enabledExtensionCount = choose_extensions(device, physical, info, extensions);
    below.ppEnabledExtensionNames = extensions;
    if ((device->nv || device->nvx) && (result = start_launches(physical))) {
        free(device);
        return result;
    }
    VkDeviceQueueCreateInfo only_queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, 0, 1, (float[]){1}};
    if (device->splits_queue) {
        below.queueCreateInfoCount = 1;
        below.pQueueCreateInfos = &only_queue;
    }
    Hidden feature = layer_settings.nv ? hide_struct(&below, NV_FEATURES) : (Hidden){0};
    device->nv_feature = feature.found && ((NvFeatures *)feature.found)->cudaKernelLaunchFeatures;
    if (device->nv_feature && !device->nv) journal_violation("cudaKernelLaunchFeatures is enabled without " NV_LAUNCH);
    PFN_vkVoidFunction create = next.pfnNextGetInstanceProcAddr(instance_of(physical)->handle, "vkCreateDevice");
    result = ((PFN_vkCreateDevice)create)(physical, &below, allocator, out);
    restore_struct(feature);
    if (result) {
        free(device);
        return result;
    }

    device->handle = *out;
    device->key = KEY(*out);
    DEVICE_FUNCTIONS(LOAD_DEVICE)
    PLAIN_OBJECTS(LOAD_OBJECT)
    journal_live("VkDevice", 1);
    lock_layer();
    device->link = devices;
    devices = device;
    unlock_layer();
    return VK_SUCCESS;
}

static void report_leak(Object *object, void *unused) {
    journal_violation("the device is destroyed before its %s", object->kind);
    if (!strcmp(object->kind, "VkSemaphore")) stop_sharing(object);
    untrack(object->device, object->kind, object->handle);
}

void DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator) {
    ENTER_VOID(handle, "vkDestroyDevice");
    each_object(device, report_leak, NULL);
    lock_layer();
    UNLINK(devices, device)
    unlock_layer();
    device->next.DestroyDevice(handle, allocator);
    journal_live("VkDevice", -1);
    free(device);
}

typedef struct {
    const char *name;
    PFN_vkVoidFunction function;
} Entry;

#define ENTRY(name) {"vk" #name, (PFN_vkVoidFunction)name},
#define OBJECT_ENTRIES(noun) ENTRY(Create##noun) ENTRY(Destroy##noun)

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice handle, const char *name);
static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance handle, const char *name);

static const Entry INSTANCE_ENTRIES[] = {
    ENTRY(GetInstanceProcAddr) ENTRY(CreateInstance) ENTRY(CreateDevice) INSTANCE_FUNCTIONS(ENTRY){0}};
static const Entry DEVICE_ENTRIES[] = {
    ENTRY(GetDeviceProcAddr) DEVICE_FUNCTIONS(ENTRY) PLAIN_OBJECTS(OBJECT_ENTRIES){0}};
static const Entry NV_ENTRIES[] = {
    OBJECT_ENTRIES(CudaModuleNV) OBJECT_ENTRIES(CudaFunctionNV)
    ENTRY(GetCudaModuleCacheNV) ENTRY(CmdCudaLaunchKernelNV){0}};

/* A promoted command is also found by its name with KHR. */
static PFN_vkVoidFunction find_entry(const Entry *entry, const char *name) {
    for (; entry->name; entry++) {
        size_t length = strlen(entry->name);
        if (!strncmp(name, entry->name, length) && (!name[length] || !strcmp(name + length, "KHR")))
            return entry->function;
    }
    return NULL;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice handle, const char *name) {
    Device *device = device_of(handle);
    if (device->nv && find_entry(NV_ENTRIES, name)) return find_entry(NV_ENTRIES, name);
    PFN_vkVoidFunction ours = find_entry(DEVICE_ENTRIES, name);
    if (ours && strstr(name, "NVX"))
        return (strstr(name, "ImageView") ? device->view_handles : device->nvx) ? ours : NULL;
    if (device->shares_semaphores && strstr(name, "SemaphoreFd")) return ours;
    PFN_vkVoidFunction below = device->look_up(handle, name);
    return below && ours ? ours : below;
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance handle, const char *name) {
    PFN_vkVoidFunction ours = find_entry(INSTANCE_ENTRIES, name) ?: find_entry(DEVICE_ENTRIES, name);
    if (!ours && layer_settings.nv) ours = find_entry(NV_ENTRIES, name);
    Instance *instance = ours || !handle ? NULL : instance_of(handle);
    return instance ? instance->look_up(handle, name) : ours;
}

EXPORT VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    interface->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}
