/* See vkcuda_runtime.h. */
#include "vkcuda_runtime.h"

#include <stdlib.h>
#include <string.h>

/* VK_NV_cuda_kernel_launch has the structs and calls of VK_NVX_binary_import, under other names and these types. */
#define NV_MODULE_INFO ((VkStructureType)1000307000)
#define NV_FUNCTION_INFO ((VkStructureType)1000307001)
#define NV_LAUNCH_INFO ((VkStructureType)1000307002)
#define NV_FEATURES ((VkStructureType)1000307003)

#define RESERVED_SHARED 1024u /* which the driver adds to every block */
#define ALIGNMENT 256u
#define LARGEST ((int64_t)1 << 61)
#define HOST_MEMORY (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define COPIED (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT)
#define ADDRESSED (VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)

#define CLEAR(variable, type) (memset(&(variable), 0, sizeof(variable)), (variable).sType = (type))
#define TRY(call)                         \
    do {                                  \
        VkcudaStatus tried = (call);      \
        if (tried.code) return tried;     \
    } while (0)
#define CALL(self, name, arguments) TRY(checked((self)->name arguments, "vk" #name " failed"))

#define DEVICE_CALLS(X)                                                                                         \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(AllocateMemory) X(FreeMemory) X(MapMemory) \
    X(BindBufferMemory) X(GetBufferDeviceAddress) X(CreateCommandPool) X(DestroyCommandPool)                    \
    X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdCopyBuffer) X(CmdPipelineBarrier)   \
    X(QueueSubmit) X(QueueWaitIdle)

/* The data starts with this. The program's own memory follows, and then the kernels. */
typedef struct Header {
    char magic[8];
    uint64_t code_id, layout_id, size, checksum, unused[3];
} Header;

typedef struct Allocation {
    VkBuffer buffer;
    VkDeviceMemory memory;
    void *mapped;
} Allocation;

struct VkcudaInstance {
    const VkcudaProgram *program;
    VkcudaVulkan vulkan;
    VkAllocationCallbacks allocator;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory_types;
#define DECLARE(name) PFN_vk##name name;
    DEVICE_CALLS(DECLARE)
    PFN_vkCreateCuModuleNVX CreateModule;
    PFN_vkCreateCuFunctionNVX CreateFunction;
    PFN_vkDestroyCuModuleNVX DestroyModule;
    PFN_vkDestroyCuFunctionNVX DestroyFunction;
    PFN_vkCmdCuLaunchKernelNVX CmdLaunch;
    PFN_vkGetImageViewHandleNVX GetViewHandle;
    int is_nv, has_narrow_barriers;
    uint32_t build;
    VkCuModuleNVX *modules;
    VkCuFunctionNVX *functions;
    Allocation allocation, alarm;
    VkcudaMemory memory;
    VkDeviceAddress address, alarm_address;
};

static VkcudaStatus status(VkcudaCode code, const char *message) {
    VkcudaStatus made;
    made.code = code, made.message = message, made.result = VK_SUCCESS;
    return made;
}

static VkcudaStatus success(void) { return status(VKCUDA_SUCCESS, "success"); }

static VkcudaStatus checked(VkResult result, const char *message) {
    int lacks_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkcudaStatus made = status(lacks_memory ? VKCUDA_ERROR_MEMORY : VKCUDA_ERROR_VULKAN, message);
    made.result = result;
    return result >= 0 ? success() : made;
}

static uint64_t aligned(uint64_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

/* --- The data --- */

/* Each word counts an odd number of times, so a change to any one of them shows. */
static uint64_t checksum(const void *data, size_t size) {
    uint64_t sum = 0, factor = 1, word;
    for (size_t at = sizeof(Header); at + sizeof word <= size; at += sizeof word, factor += 2) {
        memcpy(&word, (const char *)data + at, sizeof word);
        sum += word * factor;
    }
    return sum;
}

static VkcudaStatus check_data(const VkcudaProgram *program, const void *data, size_t size, int needs_code) {
    Header header;
    if (!data || size < sizeof header) return status(VKCUDA_ERROR_DATA, "the data is missing or cut short");
    memcpy(&header, data, sizeof header);
    if (memcmp(header.magic, "vkcudaC1", sizeof header.magic))
        return status(VKCUDA_ERROR_DATA, "the data is not the .bin file of an export");
    if (header.layout_id != program->layout_id || (needs_code && header.code_id != program->code_id))
        return status(VKCUDA_ERROR_DATA, "the data is from another export: use the .bin file written with this code");
    if (size != header.size || size < sizeof header + program->own_bytes || (needs_code && size != program->data_bytes))
        return status(VKCUDA_ERROR_DATA, "the data is cut short, or has other bytes after it");
    if (header.checksum != checksum(data, size)) return status(VKCUDA_ERROR_DATA, "the data is damaged");
    return success();
}

/* --- The device --- */

static PFN_vkVoidFunction instance_call(const VkcudaVulkan *vulkan, const char *name) {
    return vulkan->get_instance_proc_addr(vulkan->instance, name);
}

static int is_listed(const VkExtensionProperties *listed, uint32_t count, const char *name) {
    while (count--)
        if (!strcmp(listed[count].extensionName, name)) return 1;
    return 0;
}

static VkcudaStatus choose_extensions(const VkcudaProgram *program, const VkExtensionProperties *listed,
                                      uint32_t count, VkcudaRequirements *out) {
    int is_nv = !is_listed(listed, count, "VK_NVX_binary_import");
    out->extensions[0] = is_nv ? "VK_NV_cuda_kernel_launch" : "VK_NVX_binary_import";
    out->extensions[1] = "VK_NVX_image_view_handle";
    if (!is_listed(listed, count, out->extensions[0]))
        return status(VKCUDA_ERROR_EXTENSION, "the GPU offers neither VK_NVX_binary_import nor "
                                              "VK_NV_cuda_kernel_launch: it needs to be NVIDIA's, with NVIDIA's driver");
    if (program->has_images && !is_listed(listed, count, out->extensions[1]))
        return status(VKCUDA_ERROR_EXTENSION, "the GPU does not offer VK_NVX_image_view_handle");
    out->extension_count = program->has_images ? 2 : 1;
    out->features.sType = NV_FEATURES;
    out->features.cudaKernelLaunchFeatures = (VkBool32)is_nv;
    return success();
}

VkcudaStatus vkcuda_requirements(const VkcudaProgram *program, const VkcudaVulkan *vulkan, VkcudaRequirements *out) {
    if (out) memset(out, 0, sizeof *out);
    if (!vulkan || !vulkan->get_instance_proc_addr || !vulkan->instance || !vulkan->physical_device || !out)
        return status(VKCUDA_ERROR_ARGUMENT, "get_instance_proc_addr, instance, physical_device or the result is null");
    PFN_vkEnumerateDeviceExtensionProperties list =
        (PFN_vkEnumerateDeviceExtensionProperties)instance_call(vulkan, "vkEnumerateDeviceExtensionProperties");
    const char *failed = "vkEnumerateDeviceExtensionProperties failed";
    uint32_t count = 0;
    TRY(checked(list(vulkan->physical_device, NULL, &count, NULL), failed));
    VkExtensionProperties *listed = (VkExtensionProperties *)calloc(count + 1, sizeof *listed);
    if (!listed) return status(VKCUDA_ERROR_MEMORY, "calloc failed");
    VkcudaStatus outcome = checked(list(vulkan->physical_device, NULL, &count, listed), failed);
    if (!outcome.code) outcome = choose_extensions(program, listed, count, out);
    free(listed);
    return outcome;
}

static VkcudaStatus find_calls(VkcudaInstance *self) {
    const VkcudaVulkan *vulkan = &self->vulkan;
    PFN_vkGetDeviceProcAddr find = (PFN_vkGetDeviceProcAddr)instance_call(vulkan, "vkGetDeviceProcAddr");
#define FIND(name)                                                \
    self->name = (PFN_vk##name)find(vulkan->device, "vk" #name); \
    if (!self->name) return status(VKCUDA_ERROR_EXTENSION, "the device lacks vk" #name ": ask for Vulkan 1.2");
    DEVICE_CALLS(FIND)
    self->is_nv = !find(vulkan->device, "vkCmdCuLaunchKernelNVX");
#define EITHER(nvx, nv) (PFN_##nvx) find(vulkan->device, self->is_nv ? #nv : #nvx)
    self->CreateModule = EITHER(vkCreateCuModuleNVX, vkCreateCudaModuleNV);
    self->CreateFunction = EITHER(vkCreateCuFunctionNVX, vkCreateCudaFunctionNV);
    self->DestroyModule = EITHER(vkDestroyCuModuleNVX, vkDestroyCudaModuleNV);
    self->DestroyFunction = EITHER(vkDestroyCuFunctionNVX, vkDestroyCudaFunctionNV);
    self->CmdLaunch = EITHER(vkCmdCuLaunchKernelNVX, vkCmdCudaLaunchKernelNV);
    if (!self->CmdLaunch)
        return status(VKCUDA_ERROR_EXTENSION, "enable VK_NVX_binary_import or VK_NV_cuda_kernel_launch on the device");
    self->GetViewHandle = (PFN_vkGetImageViewHandleNVX)find(vulkan->device, "vkGetImageViewHandleNVX");
    if (self->program->has_images && !self->GetViewHandle)
        return status(VKCUDA_ERROR_EXTENSION, "enable VK_NVX_image_view_handle on the device");
    return success();
}

/* The specification does not say how a launch accesses memory. Narrow barriers are proven on Hopper alone. */
static void describe_gpu(VkcudaInstance *self) {
    static const char *const hopper[] = {" H100", " H200", " H800", " GH200"};
    const VkcudaVulkan *vulkan = &self->vulkan;
    ((PFN_vkGetPhysicalDeviceProperties)instance_call(vulkan, "vkGetPhysicalDeviceProperties"))(
        vulkan->physical_device, &self->properties);
    ((PFN_vkGetPhysicalDeviceMemoryProperties)instance_call(vulkan, "vkGetPhysicalDeviceMemoryProperties"))(
        vulkan->physical_device, &self->memory_types);
    for (size_t i = 0; i < sizeof hopper / sizeof *hopper; i++)
        self->has_narrow_barriers |= !self->is_nv && strstr(self->properties.deviceName, hopper[i]);
}

/* --- Kernels --- */

static void unload(VkcudaInstance *self) {
    const VkcudaBuild *build = &self->program->builds[self->build];
    for (uint32_t i = 0; self->functions && i < build->kernel_count; i++)
        if (self->functions[i]) self->DestroyFunction(self->vulkan.device, self->functions[i], self->vulkan.allocator);
    for (uint32_t i = 0; self->modules && i < build->module_count; i++)
        if (self->modules[i]) self->DestroyModule(self->vulkan.device, self->modules[i], self->vulkan.allocator);
    free(self->functions);
    free(self->modules);
    self->functions = NULL, self->modules = NULL;
}

/* A driver refuses code for another GPU with VK_ERROR_INITIALIZATION_FAILED, which is how the right form is found. */
static VkResult load_module(VkcudaInstance *self, const VkcudaModule *module, const void *data, int takes_ptx,
                            VkCuModuleNVX *out) {
    VkResult result = VK_ERROR_INITIALIZATION_FAILED;
    for (uint32_t i = 0; i < module->image_count && result == VK_ERROR_INITIALIZATION_FAILED; i++) {
        const VkcudaImage *image = &module->images[i];
        if (image->is_cubin ? self->is_nv : !takes_ptx) continue;
        VkCuModuleCreateInfoNVX info;
        CLEAR(info, self->is_nv ? NV_MODULE_INFO : VK_STRUCTURE_TYPE_CU_MODULE_CREATE_INFO_NVX);
        info.dataSize = (size_t)image->size, info.pData = (const char *)data + image->offset;
        result = self->CreateModule(self->vulkan.device, &info, self->vulkan.allocator, out);
    }
    if (result) *out = VK_NULL_HANDLE;
    return result;
}

static VkResult load_build(VkcudaInstance *self, const void *data, int takes_ptx) {
    const VkcudaBuild *build = &self->program->builds[self->build];
    self->modules = (VkCuModuleNVX *)calloc(build->module_count, sizeof *self->modules);
    self->functions = (VkCuFunctionNVX *)calloc(build->kernel_count, sizeof *self->functions);
    VkResult result = self->modules && self->functions ? VK_SUCCESS : VK_ERROR_OUT_OF_HOST_MEMORY;
    for (uint32_t i = 0; !result && i < build->module_count; i++)
        result = load_module(self, &build->modules[i], data, takes_ptx, &self->modules[i]);
    for (uint32_t i = 0; !result && i < build->kernel_count; i++) {
        VkCuFunctionCreateInfoNVX info;
        CLEAR(info, self->is_nv ? NV_FUNCTION_INFO : VK_STRUCTURE_TYPE_CU_FUNCTION_CREATE_INFO_NVX);
        info.module = self->modules[build->kernels[i].module], info.pName = build->kernels[i].name;
        result = self->CreateFunction(self->vulkan.device, &info, self->vulkan.allocator, &self->functions[i]);
        if (result) self->functions[i] = VK_NULL_HANDLE;
    }
    if (result) unload(self);
    return result;
}

/* A launch with too much shared memory would lose the device, with no error before that. */
static int fits(const VkcudaInstance *self, const VkcudaBuild *build) {
    for (uint32_t i = 0; i < build->kernel_count; i++)
        if (build->kernels[i].shared_bytes + RESERVED_SHARED > self->properties.limits.maxComputeSharedMemorySize)
            return 0;
    return 1;
}

/* A build whose cubins suit the GPU comes first, and else the newest whose PTX the driver compiles. */
static VkcudaStatus load(VkcudaInstance *self, const void *data) {
    const char *refusal = "the kernels need more shared memory than this GPU's queues have";
    for (int takes_ptx = 0; takes_ptx < 2; takes_ptx++)
        for (uint32_t i = 0; i < self->program->build_count; i++) {
            if (!fits(self, &self->program->builds[i])) continue;
            self->build = i;
            VkResult result = load_build(self, data, takes_ptx);
            if (result != VK_ERROR_INITIALIZATION_FAILED) return checked(result, "the kernels could not be loaded");
            refusal = "the driver takes none of the kernels: update it, or export for this GPU's architecture";
        }
    return status(VKCUDA_ERROR_GPU, refusal);
}

/* --- Memory --- */

static void release(const VkcudaInstance *self, const Allocation *allocation) {
    if (allocation->buffer) self->DestroyBuffer(self->vulkan.device, allocation->buffer, self->vulkan.allocator);
    if (allocation->memory) self->FreeMemory(self->vulkan.device, allocation->memory, self->vulkan.allocator);
}

/* After a failure, `out` has what is to be released. */
static VkcudaStatus allocate(const VkcudaInstance *self, VkDeviceSize size, VkBufferUsageFlags usage,
                             VkMemoryPropertyFlags wanted, Allocation *out) {
    VkDevice device = self->vulkan.device;
    VkBuffer buffer;
    VkBufferCreateInfo about;
    CLEAR(about, VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    about.size = size, about.usage = usage;
    CALL(self, CreateBuffer, (device, &about, self->vulkan.allocator, &buffer));
    out->buffer = buffer;

    VkMemoryRequirements needs;
    self->GetBufferMemoryRequirements(device, buffer, &needs);
    uint32_t type = 0, count = self->memory_types.memoryTypeCount;
    const VkMemoryType *types = self->memory_types.memoryTypes;
    while (type < count && !((needs.memoryTypeBits >> type & 1) && (types[type].propertyFlags & wanted) == wanted)) type++;
    if (type == count || needs.size > self->memory_types.memoryHeaps[types[type].heapIndex].size)
        return status(VKCUDA_ERROR_MEMORY, "the GPU has no memory of that size: lower the largest sizes");

    VkDeviceMemory memory;
    VkMemoryAllocateFlagsInfo flags;
    VkMemoryAllocateInfo info;
    CLEAR(flags, VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
    CLEAR(info, VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
    flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
    info.pNext = usage & ADDRESSED ? &flags : NULL, info.allocationSize = needs.size, info.memoryTypeIndex = type;
    CALL(self, AllocateMemory, (device, &info, self->vulkan.allocator, &memory));
    out->memory = memory;
    CALL(self, BindBufferMemory, (device, buffer, memory, 0));
    if (wanted == HOST_MEMORY) CALL(self, MapMemory, (device, memory, 0, VK_WHOLE_SIZE, 0, &out->mapped));
    return success();
}

static VkDeviceAddress address_of(const VkcudaInstance *self, VkBuffer buffer) {
    VkBufferDeviceAddressInfo info;
    CLEAR(info, VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
    info.buffer = buffer;
    return self->GetBufferDeviceAddress(self->vulkan.device, &info);
}

VkDeviceSize vkcuda_memory_size(const VkcudaProgram *program, int64_t scratch_bytes) {
    return aligned(program->own_bytes) + aligned((uint64_t)vkcuda_max(scratch_bytes, 1));
}

static VkcudaStatus find_memory(VkcudaInstance *self, const VkcudaMemory *given, int64_t scratch_bytes) {
    VkDeviceSize size = vkcuda_memory_size(self->program, scratch_bytes);
    if (given->buffer && given->size < size)
        return status(VKCUDA_ERROR_SIZE, "the memory that was given is smaller than memory_size() asks for");
    self->memory = *given;
    if (!given->buffer) {
        TRY(allocate(self, size, ADDRESSED | COPIED, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, &self->allocation));
        self->memory.buffer = self->allocation.buffer, self->memory.offset = 0, self->memory.size = size;
    }
    self->address = address_of(self, self->memory.buffer) + self->memory.offset;
    if (given->buffer && self->address % ALIGNMENT)
        return status(VKCUDA_ERROR_ARGUMENT, "the address of the memory that was given is no multiple of 256");
    if (self->program->has_alarm) {
        TRY(allocate(self, sizeof(uint32_t), ADDRESSED, HOST_MEMORY, &self->alarm));
        self->alarm_address = address_of(self, self->alarm.buffer);
        *(uint32_t *)self->alarm.mapped = 0;
    }
    return success();
}

static void barrier(const VkcudaInstance *self, VkCommandBuffer commands, int is_narrow, int for_the_host) {
    VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, host = for_the_host ? VK_PIPELINE_STAGE_HOST_BIT : 0;
    VkMemoryBarrier info;
    CLEAR(info, VK_STRUCTURE_TYPE_MEMORY_BARRIER);
    info.srcAccessMask = is_narrow ? VK_ACCESS_SHADER_WRITE_BIT : VK_ACCESS_MEMORY_WRITE_BIT;
    info.dstAccessMask = info.srcAccessMask | (is_narrow ? VK_ACCESS_SHADER_READ_BIT : VK_ACCESS_MEMORY_READ_BIT);
    self->CmdPipelineBarrier(commands, all, all | host, 0, 1, &info, 0, NULL, 0, NULL);
}

/* The barriers order the copy after all that has been submitted to the queue, and before all that will be. */
static VkcudaStatus submit_copy(const VkcudaInstance *self, VkCommandPool pool, VkBuffer staging, int to_the_host) {
    VkCommandBuffer commands;
    VkCommandBufferAllocateInfo about;
    CLEAR(about, VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
    about.commandPool = pool, about.commandBufferCount = 1;
    CALL(self, AllocateCommandBuffers, (self->vulkan.device, &about, &commands));
    VkCommandBufferBeginInfo begin;
    CLEAR(begin, VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    CALL(self, BeginCommandBuffer, (commands, &begin));
    VkBufferCopy region = {0, 0, self->program->own_bytes};
    *(to_the_host ? &region.srcOffset : &region.dstOffset) = self->memory.offset;
    barrier(self, commands, 0, 0);
    self->CmdCopyBuffer(commands, to_the_host ? self->memory.buffer : staging,
                        to_the_host ? staging : self->memory.buffer, 1, &region);
    barrier(self, commands, 0, to_the_host);
    CALL(self, EndCommandBuffer, (commands));
    VkSubmitInfo info;
    CLEAR(info, VK_STRUCTURE_TYPE_SUBMIT_INFO);
    info.commandBufferCount = 1, info.pCommandBuffers = &commands;
    CALL(self, QueueSubmit, (self->vulkan.queue, 1, &info, VK_NULL_HANDLE));
    VkResult result = self->QueueWaitIdle(self->vulkan.queue);
    if (result && result != VK_ERROR_DEVICE_LOST) self->QueueWaitIdle(self->vulkan.queue); /* the copy may still run */
    return checked(result, "vkQueueWaitIdle failed");
}

/* Sets the program's own memory from `from`, or else reads it into `to`. */
static VkcudaStatus copy_own_memory(const VkcudaInstance *self, const void *from, void *to) {
    size_t size = (size_t)self->program->own_bytes;
    if (!size) return success();
    VkCommandPool pool;
    VkCommandPoolCreateInfo info;
    CLEAR(info, VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
    info.queueFamilyIndex = self->vulkan.queue_family;
    CALL(self, CreateCommandPool, (self->vulkan.device, &info, self->vulkan.allocator, &pool));
    Allocation staging = {VK_NULL_HANDLE, VK_NULL_HANDLE, NULL};
    VkcudaStatus outcome = allocate(self, size, COPIED, HOST_MEMORY, &staging);
    if (!outcome.code && from) memcpy(staging.mapped, from, size);
    if (!outcome.code) outcome = submit_copy(self, pool, staging.buffer, !from);
    if (!outcome.code && to) memcpy(to, staging.mapped, size);
    self->DestroyCommandPool(self->vulkan.device, pool, self->vulkan.allocator);
    release(self, &staging);
    return outcome;
}

/* --- An export's life --- */

static VkcudaStatus set_up(VkcudaInstance *self, const void *data, const VkcudaMemory *memory, int64_t scratch_bytes) {
    TRY(find_calls(self));
    describe_gpu(self);
    TRY(load(self, data));
    TRY(find_memory(self, memory, scratch_bytes));
    return copy_own_memory(self, (const char *)data + sizeof(Header), NULL);
}

VkcudaStatus vkcuda_create(const VkcudaProgram *program, const VkcudaVulkan *vulkan, const void *data, size_t size,
                           const VkcudaMemory *memory, int64_t scratch_bytes, VkcudaInstance **out) {
    *out = NULL;
    if (!vulkan || !vulkan->get_instance_proc_addr || !vulkan->instance || !vulkan->physical_device ||
        !vulkan->device || !vulkan->queue)
        return status(VKCUDA_ERROR_ARGUMENT, "the info, the result or one of the Vulkan objects is null");
    TRY(check_data(program, data, size, 1));
    VkcudaInstance *self = (VkcudaInstance *)calloc(1, sizeof *self);
    if (!self) return status(VKCUDA_ERROR_MEMORY, "calloc failed");
    self->program = program, self->vulkan = *vulkan;
    if (vulkan->allocator) self->allocator = *vulkan->allocator, self->vulkan.allocator = &self->allocator;
    VkcudaStatus outcome = set_up(self, data, memory, scratch_bytes);
    if (outcome.code) vkcuda_destroy(self);
    else *out = self;
    return outcome;
}

VkcudaStatus vkcuda_update(VkcudaInstance *self, const void *data, size_t size) {
    if (!self) return status(VKCUDA_ERROR_ARGUMENT, "the export is null");
    TRY(check_data(self->program, data, size, 0));
    return copy_own_memory(self, (const char *)data + sizeof(Header), NULL);
}

VkcudaStatus vkcuda_read(VkcudaInstance *self, void *data, size_t size) {
    if (!self) return status(VKCUDA_ERROR_ARGUMENT, "the export is null");
    TRY(check_data(self->program, data, size, 0));
    TRY(copy_own_memory(self, NULL, (char *)data + sizeof(Header)));
    uint64_t sum = checksum(data, size);
    memcpy((char *)data + offsetof(Header, checksum), &sum, sizeof sum);
    return success();
}

VkcudaStatus vkcuda_check(VkcudaInstance *self) {
    if (!self) return status(VKCUDA_ERROR_ARGUMENT, "the export is null");
    volatile uint32_t *alarm = (volatile uint32_t *)self->alarm.mapped;
    if (!alarm || !*alarm) return success();
    *alarm = 0;
    return status(VKCUDA_ERROR_INDEX, "an index was out of range, so the results of that run are wrong");
}

void vkcuda_destroy(VkcudaInstance *self) {
    if (!self) return;
    unload(self);
    release(self, &self->allocation);
    release(self, &self->alarm);
    free(self);
}

/* --- Recording --- */

VkcudaStatus vkcuda_record(const VkcudaInstance *self, VkCommandBuffer commands, VkcudaSteps steps,
                           const void *arguments) {
    if (!self || !commands || !arguments)
        return status(VKCUDA_ERROR_ARGUMENT, "the export, the command buffer or the arguments are null");
    uint64_t own = aligned(self->program->own_bytes);
    VkcudaRun run;
    run.instance = self, run.commands = VK_NULL_HANDLE, run.status = success(), run.build = self->build;
    run.own = self->address, run.scratch = self->address + own, run.alarm = self->alarm_address;
    run.scratch_bytes = (int64_t)(self->memory.size - own);
    steps(&run, arguments);
    if (run.status.code) return run.status;
    run.commands = commands;
    barrier(self, commands, 0, 0); /* after the engine's commands, and after the run of an earlier frame */
    steps(&run, arguments);
    barrier(self, commands, 0, self->program->has_alarm);
    return run.status;
}

void vkcuda_require(VkcudaRun *run, int holds, VkcudaCode code, const char *message) {
    if (!holds && !run->status.code) run->status = status(code, message);
}

static const VkcudaKernel *current(const VkcudaRun *run) {
    return &run->instance->program->builds[run->build].kernels[run->kernel];
}

void vkcuda_begin(VkcudaRun *run, uint32_t kernel, const unsigned char *arguments) {
    run->kernel = kernel;
    if (!run->commands) return;
    if (arguments) memcpy(run->arguments, arguments, current(run)->argument_bytes);
    else memset(run->arguments, 0, current(run)->argument_bytes);
}

void vkcuda_bytes(VkcudaRun *run, uint32_t at, const void *value, uint32_t bytes) {
    memcpy((char *)run->arguments + at, value, bytes);
}

void vkcuda_address(VkcudaRun *run, uint32_t at, VkDeviceAddress base, int64_t offset) {
    base += (uint64_t)offset;
    vkcuda_bytes(run, at, &base, sizeof base);
}

/* NVIDIA's drivers run on little-endian machines only, where a narrower integer is the start of a wider one. */
void vkcuda_integer(VkcudaRun *run, uint32_t at, uint32_t bytes, int64_t value) { vkcuda_bytes(run, at, &value, bytes); }

void vkcuda_float(VkcudaRun *run, uint32_t at, uint32_t bytes, double value) {
    float narrow = (float)value;
    vkcuda_bytes(run, at, bytes == sizeof narrow ? (const void *)&narrow : (const void *)&value, bytes);
}

void vkcuda_image(VkcudaRun *run, uint32_t at, VkImageView view, VkSampler sampler) {
    if (!run->commands) return;
    VkImageViewHandleInfoNVX info;
    CLEAR(info, VK_STRUCTURE_TYPE_IMAGE_VIEW_HANDLE_INFO_NVX);
    info.imageView = view, info.sampler = sampler;
    info.descriptorType = sampler ? VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER : VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;
    vkcuda_address(run, at, run->instance->GetViewHandle(run->instance->vulkan.device, &info), 0);
}

void vkcuda_launch(VkcudaRun *run, int64_t x, int64_t y, int64_t z, uint32_t block_x, uint32_t block_y,
                   uint32_t block_z, uint32_t shared_bytes) {
    const VkcudaInstance *self = run->instance;
    if (!run->commands) {
        const uint32_t *most = self->properties.limits.maxComputeWorkGroupCount;
        int holds = x > 0 && y > 0 && z > 0 && x <= most[0] && y <= most[1] && z <= most[2];
        vkcuda_require(run, holds, VKCUDA_ERROR_SIZE, "a launch's grid is empty, or above the queue's limit");
        return;
    }
    const VkcudaKernel *kernel = current(run);
    const void *parameters[1024];
    for (uint32_t i = 0; i < kernel->parameter_count; i++) parameters[i] = (char *)run->arguments + kernel->offsets[i];
    VkCuLaunchInfoNVX info;
    CLEAR(info, self->is_nv ? NV_LAUNCH_INFO : VK_STRUCTURE_TYPE_CU_LAUNCH_INFO_NVX);
    info.function = self->functions[run->kernel];
    info.gridDimX = (uint32_t)x, info.gridDimY = (uint32_t)y, info.gridDimZ = (uint32_t)z;
    info.blockDimX = block_x, info.blockDimY = block_y, info.blockDimZ = block_z, info.sharedMemBytes = shared_bytes;
    info.paramCount = kernel->parameter_count, info.pParams = parameters;
    self->CmdLaunch(run->commands, &info);
}

void vkcuda_barrier(VkcudaRun *run) {
    if (run->commands) barrier(run->instance, run->commands, run->instance->has_narrow_barriers, 0);
}

int vkcuda_apart(VkDeviceAddress one, int64_t one_bytes, VkDeviceAddress other, int64_t other_bytes) {
    return one <= other ? other - one >= (uint64_t)one_bytes || !other_bytes
                        : one - other >= (uint64_t)other_bytes || !one_bytes;
}

int64_t vkcuda_min(int64_t a, int64_t b) { return a < b ? a : b; }

int64_t vkcuda_max(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t limited(int64_t a) { return vkcuda_max(-LARGEST, vkcuda_min(a, LARGEST)); }

int64_t vkcuda_add(int64_t a, int64_t b) { return limited(limited(a) + limited(b)); }

int64_t vkcuda_mul(int64_t a, int64_t b) {
    double product = (double)a * (double)b;
    return product >= (double)LARGEST ? LARGEST : product <= -(double)LARGEST ? -LARGEST : a * b;
}

int64_t vkcuda_mod(int64_t a, int64_t b) {
    int64_t rest = b ? limited(a) % b : 0;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t vkcuda_div(int64_t a, int64_t b) { return b ? (limited(a) - vkcuda_mod(a, b)) / b : 0; }
