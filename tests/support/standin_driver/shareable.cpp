// Memory that has a descriptor: the file behind it, and cuMemCreate with its separate addresses and mappings.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

constexpr size_t GRANULARITY = 2 << 20;

// How a lavapipe memory file starts. The offset is repeated in the word before the content.
struct FileHeader {
    size_t file_size, offset;
    unsigned char driver[16];  // from the SHA-1 of "llvmpipe"
};

MemoryFile MemoryFile::create(size_t size) {
    require(size <= TOTAL_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    MemoryFile file{memfd_create("device memory", MFD_CLOEXEC), 4096, size};
    require(file.descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    FileHeader header{file.offset + size, file.offset, {}};
    memcpy(header.driver, "\x6c\xb9\xee\x07\x4a\x0b\xad\x7b\x01\x2e\x1b\xe9\x69\x7e\x53\x0f", 16);
    if (ftruncate(file.descriptor, header.file_size) || pwrite(file.descriptor, &header, sizeof header, 0) < 0 ||
        pwrite(file.descriptor, &file.offset, sizeof file.offset, file.offset - sizeof file.offset) < 0) {
        close(file.descriptor);
        fail(CUDA_ERROR_OUT_OF_MEMORY);
    }
    return file;
}

MemoryFile MemoryFile::open(int descriptor) {
    FileHeader header;
    struct stat status;
    bool readable = !fstat(descriptor, &status) && pread(descriptor, &header, sizeof header, 0) == sizeof header;
    require(readable && header.file_size == size_t(status.st_size) && header.offset < header.file_size,
            CUDA_ERROR_UNKNOWN);
    return {descriptor, header.offset, header.file_size - header.offset};
}

CONTROL int standin_memory_descriptor(size_t size) try {
    return MemoryFile::create(size).descriptor;
} catch (CUresult) {
    return -1;
}

struct Physical : Object {
    static constexpr auto KIND = "physical memory";
    MemoryFile file;
    CUmemAllocationProp properties;
    void on_destroy() override { close(file.descriptor); }
};

static auto &reservations = immortal<std::map<uintptr_t, size_t>>();

static void check_properties(const CUmemAllocationProp *properties) {
    require(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    require(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    device_at(properties->location.id);
}

static bool mapped_within(uintptr_t start, size_t size) {
    auto above = objects.lower_bound(start);
    return memory_at(start) || (above != objects.end() && above->first < start + size);
}

static Ref<Memory> whole_mapping(CUdeviceptr address, size_t size) {
    auto memory = memory_at(address);
    if (!memory || strcmp(memory->kind, "mapping") || memory->handle != address || memory->size != size)
        REJECT(CUDA_ERROR_INVALID_VALUE, "the range is not one whole mapping");
    return memory;
}

API(cuMemGetAllocationGranularity, 10020, size_t *granularity, const CUmemAllocationProp *properties,
    CUmemAllocationGranularity_flags) {
    check_properties(properties);
    *granularity = GRANULARITY;
}

API(cuMemCreate, 10020, CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
    unsigned long long flags) {
    check_properties(properties);
    require(size && size % GRANULARITY == 0 && !flags);
    journal_log("physical memory", R"("size":%zu,"handle_types":%d,"win32_attributes":%s)", size,
                properties->requestedHandleTypes, properties->win32HandleMetaData ? "true" : "false");
    MemoryFile file = MemoryFile::create(size);
    auto physical = create<Physical>(nullptr);
    physical->file = file;
    physical->properties = *properties;
    *handle = physical->handle;
}

API(cuMemRelease, 10020, CUmemGenericAllocationHandle handle) { destroy(lookup<Physical>(handle)); }

API(cuMemExportToShareableHandle, 10020, void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
    unsigned long long flags) {
    auto physical = lookup<Physical>(handle);
    require(!flags && (physical->properties.requestedHandleTypes & type));
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    *(int *)out = fcntl(physical->file.descriptor, F_DUPFD_CLOEXEC, 0);
    require(*(int *)out >= 0, CUDA_ERROR_OPERATING_SYSTEM);
}

API(cuMemAddressReserve, 10020, CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr,
    unsigned long long flags) {
    require(size && size % GRANULARITY == 0 && !(alignment & (alignment - 1)) && !flags);
    *address = reserve_pages(size, std::max(alignment, GRANULARITY));
    reservations[*address] = size;
    journal_live("address range", 1);
}

API(cuMemAddressFree, 10020, CUdeviceptr address, size_t size) {
    auto found = reservations.find(address);
    if (found == reservations.end() || found->second != size)
        REJECT(CUDA_ERROR_INVALID_VALUE, "double free, or a range that was never reserved");
    if (mapped_within(address, size)) REJECT(CUDA_ERROR_INVALID_VALUE, "the range is freed while still mapped");
    reservations.erase(found);
    release_pages(address);
    journal_live("address range", -1);
}

API(cuMemMap, 10020, CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
    unsigned long long flags) {
    auto physical = lookup<Physical>(handle);
    auto above = reservations.upper_bound(address);
    require(above != reservations.begin() && address + size <= std::prev(above)->first + std::prev(above)->second);
    require(!offset && !flags && size && size <= physical->file.size && (address | size) % GRANULARITY == 0);
    require(!mapped_within(address, size));
    void *mapped = mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, physical->file.descriptor,
                        physical->file.offset);
    require(mapped != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    auto memory = add_memory("mapping", nullptr, address, size);
    memory->device = physical->properties.location.id;
    memory->accessible = false;
}

API(cuMemSetAccess, 10020, CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    auto memory = whole_mapping(address, size);
    require(count && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    device_at(access->location.id);
    memory->accessible = access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    mprotect((void *)address, size, memory->accessible ? PROT_READ | PROT_WRITE : PROT_NONE);
}

API(cuMemUnmap, 10020, CUdeviceptr address, size_t size) {
    destroy_idle(whole_mapping(address, size));
    mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}
