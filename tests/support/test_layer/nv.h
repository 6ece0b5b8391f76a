/* VK_NV_cuda_kernel_launch, which Debian 12's headers lack. Its create and launch structs have the layout of
   VK_NVX_binary_import's, so those serve for both. */
#pragma once
#include <vulkan/vulkan.h>

#define NV_LAUNCH "VK_NV_cuda_kernel_launch"
#define NV_MODULE_INFO ((VkStructureType)1000307000)
#define NV_FUNCTION_INFO ((VkStructureType)1000307001)
#define NV_LAUNCH_INFO ((VkStructureType)1000307002)
#define NV_FEATURES ((VkStructureType)1000307003)
#define NV_PROPERTIES ((VkStructureType)1000307004)
#define NV_MODULE_OBJECT ((VkObjectType)1000307000)
#define NV_FUNCTION_OBJECT ((VkObjectType)1000307001)

typedef struct {
    VkStructureType sType;
    void *pNext;
    VkBool32 cudaKernelLaunchFeatures;
} NvFeatures;

typedef struct {
    VkStructureType sType;
    void *pNext;
    uint32_t computeCapabilityMinor, computeCapabilityMajor;
} NvProperties;
