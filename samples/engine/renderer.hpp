// The engine's own Vulkan: a device, pictures in buffers, and one shader. It knows nothing of the export.
#pragma once
#include <vulkan/vulkan.h>

#include <cstdio>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "rings.h"

inline void check(VkResult result) {
    if (result < 0) throw std::runtime_error("a Vulkan call failed with " + std::to_string(result));
}

struct Instance {
    VkInstance handle;

    Instance() {
        VkApplicationInfo about{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
        VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &about};
        check(vkCreateInstance(&info, nullptr, &handle));
    }
    ~Instance() { vkDestroyInstance(handle, nullptr); }

    std::vector<VkPhysicalDevice> gpus() const {
        uint32_t count = 16;
        std::vector<VkPhysicalDevice> found(count);
        check(vkEnumeratePhysicalDevices(handle, &count, found.data()));
        return {found.begin(), found.begin() + count};
    }
};

// Three planes of floats, in memory that the host can read.
struct Picture {
    int width, height;
    VkDeviceAddress address;
    VkDescriptorSet set;
    float* values;

    float at(int plane, int y, int x) const { return values[(plane * height + y) * width + x]; }
};

class Renderer {
  public:
    VkDevice device;
    VkQueue queue;
    uint32_t family = 0;  // which on NVIDIA's GPUs can do everything

    Renderer(VkPhysicalDevice gpu, std::span<const char* const> extensions, void* more_features) {
        float priority = 1;
        VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
                                       .queueCount = 1, .pQueuePriorities = &priority};
        VkPhysicalDeviceVulkan12Features features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                                  .pNext = more_features, .bufferDeviceAddress = VK_TRUE};
        VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .pNext = &features,
                                .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues,
                                .enabledExtensionCount = uint32_t(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
        check(vkCreateDevice(gpu, &info, nullptr, &device));
        vkGetDeviceQueue(device, family, 0, &queue);
        vkGetPhysicalDeviceMemoryProperties(gpu, &memory_types);
        make_pipeline();
    }

    ~Renderer() {
        for (; !cleanups.empty(); cleanups.pop_back()) cleanups.back()();
        vkDestroyDevice(device, nullptr);
    }

    Picture picture(int width, int height) {
        VkBuffer buffer = make(vkCreateBuffer, vkDestroyBuffer, {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
            .size = sizeof(float) * 3 * width * height,
            .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT});
        VkMemoryRequirements needs;
        vkGetBufferMemoryRequirements(device, buffer, &needs);
        VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                        .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
        VkDeviceMemory memory = make(vkAllocateMemory, vkFreeMemory, {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
            .pNext = &flags, .allocationSize = needs.size, .memoryTypeIndex = readable_type(needs.memoryTypeBits)});
        check(vkBindBufferMemory(device, buffer, memory, 0));

        VkBufferDeviceAddressInfo about{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer};
        Picture made{width, height, vkGetBufferDeviceAddress(device, &about), describe(buffer), nullptr};
        check(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&made.values)));
        return made;
    }

    // With `samples` squared samples in each pixel.
    void draw(VkCommandBuffer commands, const Picture& picture, int samples) const {
        Push push{picture.width, picture.height, 0, samples};
        vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
        vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &picture.set, 0, nullptr);
        vkCmdPushConstants(commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof push, &push);
        vkCmdDispatch(commands, (picture.width + 7) / 8, (picture.height + 7) / 8, 1);
    }

    // Records a frame, submits it, and waits until the host can read its pictures.
    void frame(const std::function<void(VkCommandBuffer)>& record) {
        VkCommandBufferAllocateInfo about{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
            .commandPool = make(vkCreateCommandPool, vkDestroyCommandPool,
                                {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = family}),
            .commandBufferCount = 1};
        VkCommandBuffer commands;
        check(vkAllocateCommandBuffers(device, &about, &commands));
        VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
        check(vkBeginCommandBuffer(commands, &begin));
        record(commands);
        VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
        vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                             nullptr, 0, nullptr);
        check(vkEndCommandBuffer(commands));
        VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
        check(vkQueueSubmit(queue, 1, &info, VK_NULL_HANDLE));
        check(vkQueueWaitIdle(queue));
    }

  private:
    struct Push {
        int width, height;
        float seconds;
        int samples;
    };
    VkPhysicalDeviceMemoryProperties memory_types;
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    std::vector<std::function<void()>> cleanups;

    // An object that lives as long as the renderer.
    template <class Info, class Handle>
    Handle make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const std::type_identity_t<Info>& info) {
        Handle made;
        check(create(device, &info, nullptr, &made));
        cleanups.push_back([=, this] { destroy(device, made, nullptr); });
        return made;
    }

    uint32_t readable_type(uint32_t allowed) const {
        VkMemoryPropertyFlags wanted = VK_MEMORY_PROPERTY_HOST_CACHED_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
        for (uint32_t type = 0; type < memory_types.memoryTypeCount; type++)
            if (allowed >> type & 1 && (memory_types.memoryTypes[type].propertyFlags & wanted) == wanted) return type;
        throw std::runtime_error("the GPU has no memory that the host can read");
    }

    VkDescriptorSet describe(VkBuffer buffer) {
        VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
        VkDescriptorSetAllocateInfo about{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
            .descriptorPool = make(vkCreateDescriptorPool, vkDestroyDescriptorPool,
                {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &size}),
            .descriptorSetCount = 1, .pSetLayouts = &set_layout};
        VkDescriptorSet set;
        check(vkAllocateDescriptorSets(device, &about, &set));
        VkDescriptorBufferInfo whole{buffer, 0, VK_WHOLE_SIZE};
        VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 1,
                                   .descriptorType = size.type, .pBufferInfo = &whole};
        vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);
        return set;
    }

    void make_pipeline() {
        VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
        set_layout = make(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
            {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &binding});
        VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Push)};
        layout = make(vkCreatePipelineLayout, vkDestroyPipelineLayout, {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
            .setLayoutCount = 1, .pSetLayouts = &set_layout, .pushConstantRangeCount = 1, .pPushConstantRanges = &range});
        VkShaderModule shader = make(vkCreateShaderModule, vkDestroyShaderModule,
            {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = sizeof RINGS, .pCode = RINGS});
        VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
            .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                      .module = shader, .pName = "main"},
            .layout = layout};
        check(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline));
        cleanups.push_back([this] { vkDestroyPipeline(device, pipeline, nullptr); });
    }
};
