// One GPU opened through Vulkan and CUDA, with one queue and one stream. Any failure ends the process.
#pragma once

#include <cuda.h>
#include <vulkan/vulkan.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#define CHECK(call) check(call, #call)
#define DEVICE_FUNCTION(device, name) reinterpret_cast<PFN_##name>(vkGetDeviceProcAddr(device, #name))

[[noreturn]] inline void fail(const std::string &message) {
    std::fprintf(stderr, "floor: %s\n", message.c_str());
    std::_Exit(1);
}

// Both APIs return 0 for success.
inline void check(int result, const char *call) {
    if (result != 0) fail(std::string(call) + " returned " + std::to_string(result));
}

inline std::string read_file(const char *path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) fail(std::string("cannot read ") + path);
    return {std::istreambuf_iterator<char>(file), {}};
}

constexpr unsigned BLOCK = 256;

struct Gpu {
    VkPhysicalDevice physical;
    VkPhysicalDeviceMemoryProperties memory;
    VkDevice device;
    uint32_t family;
    VkQueue queue;
    CUstream stream;

    // `kind` is "graphics", "compute" (and no graphics) or "transfer" (and neither).
    explicit Gpu(const std::string &kind) {
        open_cuda();
        open_vulkan(kind);
        load_code();
    }

    VkCuFunctionNVX queue_kernel(const char *name) const {
        VkCuFunctionCreateInfoNVX info{VK_STRUCTURE_TYPE_CU_FUNCTION_CREATE_INFO_NVX, nullptr, queue_module, name};
        VkCuFunctionNVX function;
        CHECK(DEVICE_FUNCTION(device, vkCreateCuFunctionNVX)(device, &info, nullptr, &function));
        return function;
    }

    CUfunction stream_kernel(const char *name) const {
        CUfunction function;
        CHECK(cuModuleGetFunction(&function, stream_module, name));
        return function;
    }

    template <class... Arguments>
    void launch(VkCommandBuffer commands, VkCuFunctionNVX kernel, unsigned blocks, Arguments... arguments) const {
        const void *pointers[] = {&arguments...};
        VkCuLaunchInfoNVX info{VK_STRUCTURE_TYPE_CU_LAUNCH_INFO_NVX, nullptr, kernel, blocks, 1, 1, BLOCK, 1, 1};
        info.paramCount = sizeof...(arguments);
        info.pParams = pointers;
        launch_in_queue(commands, &info);
    }

    template <class... Arguments> void launch(CUfunction kernel, unsigned blocks, Arguments... arguments) const {
        void *pointers[] = {&arguments...};
        CHECK(cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, stream, pointers, nullptr));
    }

    void add_two(VkCommandBuffer commands, VkDeviceAddress words, uint32_t count) const {
        struct {
            VkDeviceAddress words;
            uint32_t count;
        } push{words, count};
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
        vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES, &push);
        vkCmdDispatch(commands, (count + BLOCK - 1) / BLOCK, 1, 1);
    }

    void submit(VkCommandBuffer commands, VkFence fence = VK_NULL_HANDLE) const {
        VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO, nullptr, 0, nullptr, nullptr, 1, &commands};
        CHECK(vkQueueSubmit(queue, 1, &info, fence));
    }

    void wait_for_queue() const { CHECK(vkQueueWaitIdle(queue)); }
    void wait_for_stream() const { CHECK(cuStreamSynchronize(stream)); }

  private:
    static constexpr uint32_t PUSH_BYTES = 12;
    CUuuid uuid;
    CUmodule stream_module;
    VkCuModuleNVX queue_module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    PFN_vkCmdCuLaunchKernelNVX launch_in_queue;

    void open_cuda() {
        CUdevice card;
        CUcontext context;
        CHECK(cuInit(0));
        CHECK(cuDeviceGet(&card, 0));
        CHECK(cuDeviceGetUuid(&uuid, card));
        CHECK(cuDevicePrimaryCtxRetain(&context, card));
        CHECK(cuCtxSetCurrent(context));
        CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    }

    VkPhysicalDevice find_card() const {
        VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
        application.apiVersion = VK_API_VERSION_1_3;
        VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
        VkInstance instance;
        CHECK(vkCreateInstance(&info, nullptr, &instance));
        uint32_t count;
        CHECK(vkEnumeratePhysicalDevices(instance, &count, nullptr));
        std::vector<VkPhysicalDevice> cards(count);
        CHECK(vkEnumeratePhysicalDevices(instance, &count, cards.data()));
        for (VkPhysicalDevice card : cards) {
            VkPhysicalDeviceIDProperties id{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
            VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &id};
            vkGetPhysicalDeviceProperties2(card, &properties);
            if (std::memcmp(id.deviceUUID, uuid.bytes, VK_UUID_SIZE) == 0) return card;
        }
        fail("Vulkan does not see CUDA's first device");
    }

    uint32_t find_family(const std::string &kind) const {
        uint32_t count;
        vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
        std::vector<VkQueueFamilyProperties> families(count);
        vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
        for (uint32_t index = 0; index < count; index++) {
            VkQueueFlags flags = families[index].queueFlags;
            const char *found = flags & VK_QUEUE_GRAPHICS_BIT   ? "graphics"
                                : flags & VK_QUEUE_COMPUTE_BIT  ? "compute"
                                : flags & VK_QUEUE_TRANSFER_BIT ? "transfer"
                                                                : "other";
            if (kind == found) return index;
        }
        fail("the card has no " + kind + " queue family");
    }

    void open_vulkan(const std::string &kind) {
        physical = find_card();
        family = find_family(kind);
        vkGetPhysicalDeviceMemoryProperties(physical, &memory);
        const char *extensions[] = {"VK_KHR_external_memory_fd", "VK_KHR_external_semaphore_fd",
                                    "VK_NVX_binary_import"};
        VkPhysicalDeviceVulkan12Features features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
        features.timelineSemaphore = features.bufferDeviceAddress = VK_TRUE;
        float priority = 1;
        VkDeviceQueueCreateInfo queues{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family, 1, &priority};
        VkDeviceCreateInfo info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features, 0, 1, &queues};
        info.enabledExtensionCount = std::size(extensions);
        info.ppEnabledExtensionNames = extensions;
        CHECK(vkCreateDevice(physical, &info, nullptr, &device));
        vkGetDeviceQueue(device, family, 0, &queue);
        launch_in_queue = DEVICE_FUNCTION(device, vkCmdCuLaunchKernelNVX);
    }

    void load_code() {
        static const std::string cubin = read_file("kernels.cubin"), spirv = read_file("add_two.spv");
        CHECK(cuModuleLoadData(&stream_module, cubin.data()));
        VkCuModuleCreateInfoNVX binary{VK_STRUCTURE_TYPE_CU_MODULE_CREATE_INFO_NVX, nullptr, cubin.size(),
                                       cubin.data()};
        CHECK(DEVICE_FUNCTION(device, vkCreateCuModuleNVX)(device, &binary, nullptr, &queue_module));

        VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, spirv.size()};
        code.pCode = reinterpret_cast<const uint32_t *>(spirv.data());
        VkShaderModule shader;
        CHECK(vkCreateShaderModule(device, &code, nullptr, &shader));
        VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES};
        VkPipelineLayoutCreateInfo ranges{
            VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 0, nullptr, 1, &push};
        CHECK(vkCreatePipelineLayout(device, &ranges, nullptr, &layout));
        VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
        info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                      nullptr,
                      0,
                      VK_SHADER_STAGE_COMPUTE_BIT,
                      shader,
                      "main"};
        info.layout = layout;
        CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
    }
};
