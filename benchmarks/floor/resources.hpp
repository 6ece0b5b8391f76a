// Command buffers, and the memory and semaphores that both APIs see.
#pragma once

#include "gpu.hpp"

struct Uncopyable {
    Uncopyable() = default;
    Uncopyable(const Uncopyable &) = delete;
    Uncopyable &operator=(const Uncopyable &) = delete;
};

// A pool and its command buffers. The queue must have finished with them when it is reset or destroyed.
class Commands : Uncopyable {
  public:
    explicit Commands(const Gpu &gpu, uint32_t count = 1) : device(gpu.device), buffers(count) {
        VkCommandPoolCreateInfo info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, gpu.family};
        CHECK(vkCreateCommandPool(device, &info, nullptr, &pool));
        VkCommandBufferAllocateInfo request{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, count};
        CHECK(vkAllocateCommandBuffers(device, &request, buffers.data()));
    }
    ~Commands() { vkDestroyCommandPool(device, pool, nullptr); }

    // Fills the next unused command buffer.
    template <class Body> VkCommandBuffer record(VkCommandBufferUsageFlags usage, Body body) {
        VkCommandBuffer commands = buffers.at(used++);
        VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, usage};
        CHECK(vkBeginCommandBuffer(commands, &info));
        body(commands);
        CHECK(vkEndCommandBuffer(commands));
        return commands;
    }

    void reset() {
        CHECK(vkResetCommandPool(device, pool, 0));
        used = 0;
    }

  private:
    VkDevice device;
    VkCommandPool pool;
    std::vector<VkCommandBuffer> buffers;
    size_t used = 0;
};

// The cheapest barrier that orders kernels and shaders. One on all memory costs more than twice as much.
inline void compute_barrier(VkCommandBuffer commands) {
    VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    constexpr VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    vkCmdPipelineBarrier(commands, stage, stage, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

// Vulkan memory that is mapped into CUDA. CUDA owns it at first.
class SharedBuffer : Uncopyable {
  public:
    VkBuffer buffer;
    VkDeviceAddress address;
    CUdeviceptr pointer;

    SharedBuffer(const Gpu &gpu, size_t bytes) : gpu(gpu), bytes(bytes) { map_into_cuda(allocate()); }

    ~SharedBuffer() {
        CHECK(cuMemFree(pointer));
        CHECK(cuDestroyExternalMemory(imported));
        vkDestroyBuffer(gpu.device, buffer, nullptr);
        vkFreeMemory(gpu.device, memory, nullptr);
    }

    void acquire(VkCommandBuffer commands) const { transfer(commands, VK_QUEUE_FAMILY_EXTERNAL, gpu.family); }
    void release(VkCommandBuffer commands) const { transfer(commands, gpu.family, VK_QUEUE_FAMILY_EXTERNAL); }

    // The rest wait for the GPU, and stay outside the timed parts.
    void move_to_vulkan() const {
        gpu.wait_for_stream();
        run([&](VkCommandBuffer commands) { acquire(commands); });
    }

    void move_to_cuda() const {
        run([&](VkCommandBuffer commands) { release(commands); });
    }

    void fill(int value) const {
        CHECK(cuMemsetD32Async(pointer, value, bytes / sizeof(int), gpu.stream));
        gpu.wait_for_stream();
    }

    void expect(int value) const {
        std::vector<int> words(bytes / sizeof(int));
        gpu.wait_for_stream();
        CHECK(cuMemcpyDtoH(words.data(), pointer, bytes));
        for (int word : words)
            if (word != value) fail("wrong result: " + std::to_string(word) + ", not " + std::to_string(value));
    }

  private:
    static constexpr auto HANDLE_TYPE = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    const Gpu &gpu;
    size_t bytes;
    VkDeviceMemory memory;
    CUexternalMemory imported;

    VkDeviceSize allocate() {
        VkExternalMemoryBufferCreateInfo external{VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, nullptr,
                                                  HANDLE_TYPE};
        VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, &external, 0, bytes};
        info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                     VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
        CHECK(vkCreateBuffer(gpu.device, &info, nullptr, &buffer));
        VkMemoryRequirements needs;
        vkGetBufferMemoryRequirements(gpu.device, buffer, &needs);
        VkExportMemoryAllocateInfo exported{VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, nullptr, HANDLE_TYPE};
        VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, &exported,
                                        VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
        VkMemoryAllocateInfo request{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                     local_type(needs.memoryTypeBits)};
        CHECK(vkAllocateMemory(gpu.device, &request, nullptr, &memory));
        CHECK(vkBindBufferMemory(gpu.device, buffer, memory, 0));
        VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer};
        address = vkGetBufferDeviceAddress(gpu.device, &which);
        return needs.size;
    }

    uint32_t local_type(uint32_t allowed) const {
        for (uint32_t type = 0; type < gpu.memory.memoryTypeCount; type++)
            if (allowed >> type & 1 && gpu.memory.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
                return type;
        fail("no device-local memory can be exported");
    }

    void map_into_cuda(VkDeviceSize allocated) {
        static const auto export_memory = DEVICE_FUNCTION(gpu.device, vkGetMemoryFdKHR);
        VkMemoryGetFdInfoKHR which{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory, HANDLE_TYPE};
        CUDA_EXTERNAL_MEMORY_HANDLE_DESC handle{};
        handle.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
        handle.size = allocated;
        CHECK(export_memory(gpu.device, &which, &handle.handle.fd));
        CHECK(cuImportExternalMemory(&imported, &handle));
        CUDA_EXTERNAL_MEMORY_BUFFER_DESC range{};
        range.size = bytes;
        CHECK(cuExternalMemoryGetMappedBuffer(&pointer, imported, &range));
    }

    void transfer(VkCommandBuffer commands, uint32_t from, uint32_t to) const {
        VkBufferMemoryBarrier barrier{VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                      nullptr,
                                      VK_ACCESS_MEMORY_WRITE_BIT,
                                      VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
                                      from,
                                      to,
                                      buffer,
                                      0,
                                      VK_WHOLE_SIZE};
        constexpr VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        vkCmdPipelineBarrier(commands, stage, stage, 0, 0, nullptr, 1, &barrier, 0, nullptr);
    }

    template <class Body> void run(Body body) const {
        Commands commands(gpu);
        gpu.submit(commands.record(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, body));
        gpu.wait_for_queue();
    }
};

// A timeline semaphore on which the stream and the queue take turns.
class Turns : Uncopyable {
  public:
    explicit Turns(const Gpu &gpu) : gpu(gpu) {
        constexpr auto type = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT;
        VkExportSemaphoreCreateInfo exported{VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO, nullptr, type};
        VkSemaphoreTypeCreateInfo timeline{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, &exported,
                                           VK_SEMAPHORE_TYPE_TIMELINE, 0};
        VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline};
        CHECK(vkCreateSemaphore(gpu.device, &info, nullptr, &semaphore));
        VkSemaphoreGetFdInfoKHR which{VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR, nullptr, semaphore, type};
        CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC handle{};
        handle.type = CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD;
        CHECK(DEVICE_FUNCTION(gpu.device, vkGetSemaphoreFdKHR)(gpu.device, &which, &handle.handle.fd));
        CHECK(cuImportExternalSemaphore(&imported, &handle));
    }

    ~Turns() {
        CHECK(cuDestroyExternalSemaphore(imported));
        vkDestroySemaphore(gpu.device, semaphore, nullptr);
    }

    void stream_waits_for_queue() const {
        CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS wait{};
        wait.params.fence.value = value;
        if (value) CHECK(cuWaitExternalSemaphoresAsync(&imported, &wait, 1, gpu.stream));
    }

    void submit_after_stream(VkCommandBuffer commands) {
        const uint64_t stream_done = ++value, queue_done = ++value;
        CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS signal{};
        signal.params.fence.value = stream_done;
        CHECK(cuSignalExternalSemaphoresAsync(&imported, &signal, 1, gpu.stream));
        const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
        VkTimelineSemaphoreSubmitInfo values{
            VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 1, &stream_done, 1, &queue_done};
        VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, 1, &semaphore, &stage, 1, &commands, 1, &semaphore};
        CHECK(vkQueueSubmit(gpu.queue, 1, &info, VK_NULL_HANDLE));
    }

  private:
    const Gpu &gpu;
    VkSemaphore semaphore;
    CUexternalSemaphore imported;
    uint64_t value = 0;
};
