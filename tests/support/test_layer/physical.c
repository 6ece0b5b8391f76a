/* What physical devices appear to be: added extensions, and lavapipe dressed as the stand-in driver's first GPU. */
#include <stdio.h>

#include "layer.h"

enum { NVIDIA = 0x10de };

EXPORT Settings layer_settings = {.nvx = -1, .target = 90, .isa = 90};

static const struct {
    VkQueueFlags flags;
    uint32_t count;
} H100_FAMILIES[] = {{0xf, 16}, {0xc, 2}, {0xe, 8}};

__attribute__((constructor)) static void read_environment(void) {
    const char *launch_result = getenv("VKCUDA_TEST_LAYER_LAUNCH_RESULT");
    if (launch_result) layer_settings.nvx = 1, layer_settings.launch_result = atoi(launch_result);
    const char *uuid = getenv("VKCUDA_TEST_LAYER_UUID");
    if (!uuid || strlen(uuid) != 2 * VK_UUID_SIZE) return;
    for (int i = 0; i < VK_UUID_SIZE; i++) sscanf(uuid + 2 * i, "%2hhx", &layer_settings.uuid[i]);
    layer_settings.simulate = layer_settings.families = true;
}

bool is_simulated(VkPhysicalDevice physical) {
    if (!layer_settings.simulate) return false;
    VkPhysicalDeviceProperties properties;
    instance_of(physical)->next.GetPhysicalDeviceProperties(physical, &properties);
    return !strncmp(properties.deviceName, "llvmpipe", 8);
}

/* The result has room for `spare` more, and is the caller's to free. */
static VkExtensionProperties *driver_extensions(VkPhysicalDevice physical, uint32_t *count, uint32_t spare) {
    Instance *instance = instance_of(physical);
    *count = 0;
    instance->next.EnumerateDeviceExtensionProperties(physical, NULL, count, NULL);
    VkExtensionProperties *list = calloc(*count + spare, sizeof *list);
    instance->next.EnumerateDeviceExtensionProperties(physical, NULL, count, list);
    return list;
}

static uint32_t index_of(const VkExtensionProperties *list, uint32_t count, const char *name) {
    uint32_t i = 0;
    while (i < count && strcmp(list[i].extensionName, name)) i++;
    return i;
}

static VkExtensionProperties *offered_extensions(VkPhysicalDevice physical, uint32_t *count) {
    const struct {
        VkExtensionProperties extension;
        bool offered;
    } additions[] = {
        {{NV_LAUNCH, 2}, layer_settings.nv},
        {{VK_NVX_BINARY_IMPORT_EXTENSION_NAME, 1}, layer_settings.nvx > 0},
        {{VK_NVX_IMAGE_VIEW_HANDLE_EXTENSION_NAME, 2}, layer_settings.nv || layer_settings.nvx > 0},
        {{VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME, 1}, is_simulated(physical)},
        /* Part of Vulkan 1.3, which lavapipe 22 has. SlangPy asks for it by name. */
        {{VK_KHR_SHADER_NON_SEMANTIC_INFO_EXTENSION_NAME, 1}, true},
    };
    VkExtensionProperties *list = driver_extensions(physical, count, COUNT(additions));
    for (size_t i = 0; i < COUNT(additions); i++)
        if (additions[i].offered && index_of(list, *count, additions[i].extension.extensionName) == *count)
            list[(*count)++] = additions[i].extension;
    uint32_t nvx = index_of(list, *count, VK_NVX_BINARY_IMPORT_EXTENSION_NAME);
    if (!layer_settings.nvx && nvx < *count) list[nvx] = list[--*count];
    return list;
}

static bool contains(VkExtensionProperties *list, const uint32_t *count, const char *name) {
    bool found = index_of(list, *count, name) < *count;
    free(list);
    return found;
}

bool driver_has_extension(VkPhysicalDevice physical, const char *name) {
    uint32_t count;
    return contains(driver_extensions(physical, &count, 1), &count, name);
}

bool offers_extension(VkPhysicalDevice physical, const char *name) {
    uint32_t count;
    return contains(offered_extensions(physical, &count), &count, name);
}

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer, uint32_t *count,
                                            VkExtensionProperties *out) {
    if (layer && *layer)
        return instance_of(physical)->next.EnumerateDeviceExtensionProperties(physical, layer, count, out);
    uint32_t total;
    VkExtensionProperties *list = offered_extensions(physical, &total);
    if (!out || *count > total) *count = total;
    if (out) memcpy(out, list, *count * sizeof *out);
    free(list);
    return *count < total ? VK_INCOMPLETE : VK_SUCCESS;
}

static void disguise(VkPhysicalDeviceProperties *properties) {
    properties->vendorID = NVIDIA;
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    snprintf(properties->deviceName, sizeof properties->deviceName, "NVIDIA Stand-in %02X", layer_settings.uuid[0]);
}

void GetPhysicalDeviceProperties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *out) {
    instance_of(physical)->next.GetPhysicalDeviceProperties(physical, out);
    if (is_simulated(physical)) disguise(out);
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *out) {
    Hidden launch = layer_settings.nv ? hide_struct(out, NV_PROPERTIES) : (Hidden){0};
    instance_of(physical)->next.GetPhysicalDeviceProperties2(physical, out);
    restore_struct(launch);
    if (launch.found) {
        ((NvProperties *)launch.found)->computeCapabilityMajor = layer_settings.target / 10;
        ((NvProperties *)launch.found)->computeCapabilityMinor = layer_settings.target % 10;
    }
    if (!is_simulated(physical)) return;
    disguise(&out->properties);
    VkPhysicalDeviceIDProperties *id = find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
    VkPhysicalDeviceVulkan11Properties *core =
        find_struct(out, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    if (id) memcpy(id->deviceUUID, layer_settings.uuid, VK_UUID_SIZE);
    if (core) memcpy(core->deviceUUID, layer_settings.uuid, VK_UUID_SIZE);
}

void GetPhysicalDeviceFeatures2(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *out) {
    Hidden launch = layer_settings.nv ? hide_struct(out, NV_FEATURES) : (Hidden){0};
    instance_of(physical)->next.GetPhysicalDeviceFeatures2(physical, out);
    restore_struct(launch);
    if (launch.found) ((NvFeatures *)launch.found)->cudaKernelLaunchFeatures = VK_TRUE;
}

void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count, VkQueueFamilyProperties *out) {
    PFN_vkGetPhysicalDeviceQueueFamilyProperties next =
        instance_of(physical)->next.GetPhysicalDeviceQueueFamilyProperties;
    if (!layer_settings.families || !is_simulated(physical)) return next(physical, count, out);
    uint32_t real_count;
    next(physical, &real_count, NULL);
    VkQueueFamilyProperties real[real_count];
    next(physical, &real_count, real);
    if (!out || *count > COUNT(H100_FAMILIES)) *count = COUNT(H100_FAMILIES);
    for (uint32_t i = 0; out && i < *count; i++) {
        out[i] = real[0];
        out[i].queueFlags = H100_FAMILIES[i].flags;
        out[i].queueCount = H100_FAMILIES[i].count;
    }
}

void GetPhysicalDeviceQueueFamilyProperties2(VkPhysicalDevice physical, uint32_t *count,
                                             VkQueueFamilyProperties2 *out) {
    if (!layer_settings.families || !is_simulated(physical))
        return instance_of(physical)->next.GetPhysicalDeviceQueueFamilyProperties2(physical, count, out);
    VkQueueFamilyProperties families[COUNT(H100_FAMILIES)];
    GetPhysicalDeviceQueueFamilyProperties(physical, count, out ? families : NULL);
    for (uint32_t i = 0; out && i < *count; i++) out[i].queueFamilyProperties = families[i];
}

void GetPhysicalDeviceExternalSemaphoreProperties(VkPhysicalDevice physical,
                                                  const VkPhysicalDeviceExternalSemaphoreInfo *info,
                                                  VkExternalSemaphoreProperties *out) {
    instance_of(physical)->next.GetPhysicalDeviceExternalSemaphoreProperties(physical, info, out);
    const VkSemaphoreTypeCreateInfo *type = find_struct(info, VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO);
    if (!is_simulated(physical) || !type || type->semaphoreType != VK_SEMAPHORE_TYPE_TIMELINE) return;
    if (info->handleType != VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT) return;
    out->exportFromImportedHandleTypes = out->compatibleHandleTypes = info->handleType;
    out->externalSemaphoreFeatures =
        VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT;
}
