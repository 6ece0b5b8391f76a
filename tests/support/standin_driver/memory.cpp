// Device, pinned and registered memory, and what can be asked about a pointer.
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

// All addresses come from one arena, lowest first: a freed address is soon reused, and faults until then.
constexpr size_t ARENA_SIZE = 4 * TOTAL_MEMORY;
constexpr int NO_BACKING = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
static uintptr_t arena;
static auto &taken_pages = immortal<std::map<uintptr_t, size_t>>();

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

uintptr_t reserve_pages(size_t size, size_t alignment) {
    if (!arena) {
        void *start = mmap(nullptr, ARENA_SIZE, PROT_NONE, NO_BACKING, -1, 0);
        require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
        arena = (uintptr_t)start;
    }
    require(size <= TOTAL_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    size = round_up(size, 4096);
    uintptr_t start = round_up(arena, alignment);
    for (auto [other, other_size] : taken_pages) {
        if (start + size <= other) break;
        start = round_up(other + other_size, alignment);
    }
    require(start + size <= arena + ARENA_SIZE, CUDA_ERROR_OUT_OF_MEMORY);
    taken_pages[start] = size;
    return start;
}

void release_pages(uintptr_t pages) {
    mmap((void *)pages, taken_pages[pages], PROT_NONE, NO_BACKING | MAP_FIXED, -1, 0);
    taken_pages.erase(pages);
}

bool in_arena(uintptr_t address) { return arena && address >= arena && address < arena + ARENA_SIZE; }

void Memory::on_destroy() {
    if (pages) release_pages(pages);
    source = nullptr;
}

Ref<Memory> add_memory(const char *kind, Context *context, uintptr_t address, size_t size) {
    static unsigned long long last_id = 0;
    auto memory = std::make_shared<Memory>();
    memory->size = size;
    memory->id = ++last_id;
    if (context) memory->device = context->device;
    add_object(memory, kind, context, address);
    return memory;
}

Ref<Memory> allocate(const char *kind, size_t size) {
    Context &context = current();
    require(size);
    uintptr_t pages = reserve_pages(size);
    if (mprotect((void *)pages, size, PROT_READ | PROT_WRITE)) {
        release_pages(pages);
        fail(CUDA_ERROR_OUT_OF_MEMORY);
    }
    memset((void *)pages, 0xcd, std::min<size_t>(size, 1 << 20));  // new memory is not promised to be zero
    auto memory = add_memory(kind, &context, pages, size);
    memory->pages = pages;
    return memory;
}

Ref<Memory> memory_at(uintptr_t address) {
    auto above = objects.upper_bound(address);
    if (above == objects.begin()) return nullptr;
    auto memory = std::dynamic_pointer_cast<Memory>(std::prev(above)->second);
    return memory && address < memory->handle + memory->size ? memory : nullptr;
}

// Freeing waits for the whole context, as the real driver does.
static void free_memory(uintptr_t address, std::initializer_list<std::string> kinds, CUresult otherwise) {
    auto memory = memory_at(address);
    if (!memory || memory->handle != address) REJECT(otherwise, "double free, or a pointer that was never allocated");
    bool right_kind = false;
    for (auto &kind : kinds) right_kind |= kind == memory->kind;
    if (!right_kind) REJECT(otherwise, "this call cannot free %s", memory->kind);
    refuse_during_capture();
    drain(memory->context);
    destroy_idle(memory);
}

API(cuMemAlloc, 3020, CUdeviceptr *pointer, size_t size) {
    refuse_during_capture();
    *pointer = allocate("device memory", size)->handle;
}

API(cuMemFree, 3020, CUdeviceptr pointer) {
    if (pointer) free_memory(pointer, {"device memory", "mapped buffer"}, CUDA_ERROR_INVALID_VALUE);
}

API(cuMemHostAlloc, 2020, void **pointer, size_t size, unsigned flags) {
    require(flags < 8);
    refuse_during_capture();
    auto memory = allocate("pinned memory", size);
    memory->host = true;
    memory->flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
    *pointer = (void *)memory->handle;
}

API(cuMemAllocHost, 3020, void **pointer, size_t size) { do_cuMemHostAlloc(pointer, size, 0); }

API(cuMemFreeHost, 2000, void *pointer) {
    if (pointer) free_memory((uintptr_t)pointer, {"pinned memory"}, CUDA_ERROR_INVALID_VALUE);
}

API(cuMemHostRegister, 6050, void *pointer, size_t size, unsigned flags) {
    Context &context = current();
    auto start = (uintptr_t)pointer;
    require(pointer && size && flags < 16 && !in_arena(start));
    require(!msync((void *)(start & ~4095ul), size + start % 4096, MS_ASYNC));
    auto above = objects.lower_bound(start);
    bool overlaps = memory_at(start) || (above != objects.end() && above->first < start + size);
    require(!overlaps, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    auto memory = add_memory("registered memory", &context, start, size);
    memory->host = true;
    memory->flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
}

API(cuMemHostUnregister, 4000, void *pointer) {
    if (memory_at((uintptr_t)pointer) && msync((void *)((uintptr_t)pointer & ~4095ul), 1, MS_ASYNC))
        journal_violation("the host memory was unmapped while it was registered");
    free_memory((uintptr_t)pointer, {"registered memory"}, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

static Memory &host_memory(void *pointer) {
    current();
    auto memory = memory_at((uintptr_t)pointer);
    require(memory && memory->host);
    return *memory;
}

API(cuMemHostGetDevicePointer, 3020, CUdeviceptr *device_pointer, void *pointer, unsigned flags) {
    host_memory(pointer);
    require(!flags);
    *device_pointer = (CUdeviceptr)pointer;
}

API(cuMemHostGetFlags, 2030, unsigned *flags, void *pointer) { *flags = host_memory(pointer).flags; }

API(cuMemGetAddressRange, 3020, CUdeviceptr *base, size_t *size, CUdeviceptr pointer) {
    current();
    auto memory = memory_at(pointer);
    require(bool(memory), CUDA_ERROR_NOT_FOUND);
    if (base) *base = memory->handle;
    if (size) *size = memory->size;
}

API(cuMemGetInfo, 3020, size_t *available, size_t *total) {
    CUdevice device = current().device;
    *available = *total = TOTAL_MEMORY;
    for (auto &[handle, object] : objects)
        if (auto memory = std::dynamic_pointer_cast<Memory>(object);
            memory && !memory->host && memory->device == device)
            *available -= std::min(*available, memory->size);
}

// An unknown pointer has the attributes of no memory.
static void pointer_attribute(void *out, CUpointer_attribute attribute, const Memory *memory, CUdeviceptr pointer) {
    auto give = [&](auto value) { *(decltype(value) *)out = value; };
    unsigned type = !memory ? 0 : memory->host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return give(memory ? memory->context : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(memory ? pointer : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return give(type == CU_MEMORYTYPE_DEVICE ? 0 : pointer);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return give(memory ? memory->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(false);
    case CU_POINTER_ATTRIBUTE_MAPPED: return give(memory != nullptr);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(memory ? memory->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(memory ? memory->handle : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(memory ? memory->size : 0);
    default: REJECT(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks pointer attribute %d", attribute);
    }
}

API(cuPointerGetAttribute, 4000, void *out, CUpointer_attribute attribute, CUdeviceptr pointer) {
    auto memory = memory_at(pointer);
    require(memory && (memory->host || attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER));
    pointer_attribute(out, attribute, memory.get(), pointer);
}

API(cuPointerGetAttributes, 7000, unsigned count, CUpointer_attribute *attributes, void **out, CUdeviceptr pointer) {
    for (unsigned i = 0; i < count; i++) pointer_attribute(out[i], attributes[i], memory_at(pointer).get(), pointer);
}
