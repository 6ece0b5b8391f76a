// Copies and memsets. Each is a box of slices and rows; a plain range is a box of one row.
#include "driver.h"

struct Box {
    size_t width, height = 1, depth = 1;
};

struct Side {
    uintptr_t address;
    CUmemorytype type;
    size_t pitch = 0, slice = 0;
    char *row(size_t y, size_t z) const { return (char *)address + z * slice + y * pitch; }
};

static Side on_device(CUdeviceptr pointer) { return {pointer, CU_MEMORYTYPE_DEVICE}; }
static Side on_host(const void *pointer) { return {(uintptr_t)pointer, CU_MEMORYTYPE_HOST}; }
static Side anywhere(CUdeviceptr pointer) { return {pointer, CU_MEMORYTYPE_UNIFIED}; }

// Returns null for pageable host memory.
static Ref<Memory> reach(const Side &side, Box box) {
    auto memory = memory_at(side.address);
    if (!memory && (side.type == CU_MEMORYTYPE_DEVICE || !side.address || in_arena(side.address)))
        REJECT(CUDA_ERROR_INVALID_VALUE, "%#lx is freed, or is not device memory", side.address);
    if (!memory) return nullptr;
    if (!memory->accessible) REJECT(CUDA_ERROR_INVALID_VALUE, "the %s is not accessible", memory->kind);
    if (side.type == CU_MEMORYTYPE_HOST && !memory->host)
        REJECT(CUDA_ERROR_INVALID_VALUE, "%s is given as host memory", memory->kind);
    if ((uintptr_t)side.row(box.height - 1, box.depth - 1) + box.width > memory->handle + memory->size)
        REJECT(CUDA_ERROR_INVALID_VALUE, "the range runs past the end of the %s", memory->kind);
    return memory;
}

static void copy_box(Side to, Side from, Box box) {
    for (size_t z = 0; z < box.depth; z++)
        for (size_t y = 0; y < box.height; y++) memmove(to.row(y, z), from.row(y, z), box.width);
}

// Returns as early as CUDA's rules allow: a pageable source is staged, and only copies to the host must finish.
static void copy(Side to, Side from, Box box, CUstream handle, bool asynchronous) {
    current();
    auto stream = stream_of(handle);
    if (!box.width || !box.height || !box.depth) return;
    auto target = reach(to, box), source = reach(from, box);
    Ref<std::vector<char>> staging;
    if (!source) {
        staging = std::make_shared<std::vector<char>>(box.width * box.height * box.depth);
        Side staged{(uintptr_t)staging->data(), CU_MEMORYTYPE_HOST, box.width, box.width * box.height};
        copy_box(staged, from, box);
        from = staged;
    }
    journal_log("copy", R"("stream":%llu,"dst":%lu,"nbytes":%zu)", stream->id, to.address,
                box.width * box.height * box.depth);
    Mark done = enqueue(stream, {[to, from, box, staging](auto) { copy_box(to, from, box); }, {target, source}});
    if (!target || (!asynchronous && (target->host || (source && source->host)))) wait_for(done);
}

template <class Descriptor> static std::pair<Side, Side> sides_of(const Descriptor &d) {
    require(d.srcMemoryType != CU_MEMORYTYPE_ARRAY && d.dstMemoryType != CU_MEMORYTYPE_ARRAY, CUDA_ERROR_NOT_SUPPORTED);
    require(d.Height <= 1 || (d.srcPitch >= d.WidthInBytes && d.dstPitch >= d.WidthInBytes));
    require(d.srcPitch <= INT32_MAX && d.dstPitch <= INT32_MAX);
    uintptr_t to = d.dstMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)d.dstHost : d.dstDevice;
    uintptr_t from = d.srcMemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)d.srcHost : d.srcDevice;
    return {{to + d.dstY * d.dstPitch + d.dstXInBytes, d.dstMemoryType, d.dstPitch},
            {from + d.srcY * d.srcPitch + d.srcXInBytes, d.srcMemoryType, d.srcPitch}};
}

static void copy_2d(const CUDA_MEMCPY2D &d, CUstream stream, bool asynchronous) {
    auto [to, from] = sides_of(d);
    copy(to, from, {d.WidthInBytes, d.Height}, stream, asynchronous);
}

static void copy_3d(const CUDA_MEMCPY3D &d, CUstream stream, bool asynchronous) {
    auto [to, from] = sides_of(d);
    require(d.Depth <= 1 || (d.srcHeight >= d.Height && d.dstHeight >= d.Height));
    to.slice = d.dstPitch * d.dstHeight;
    from.slice = d.srcPitch * d.srcHeight;
    to.address += d.dstZ * to.slice;
    from.address += d.srcZ * from.slice;
    copy(to, from, {d.WidthInBytes, d.Height, d.Depth}, stream, asynchronous);
}

#define COPY(name, since, To, From, to_side, from_side)                                              \
    DEFINE_ENTRY(#name, since, do_##name, name, To to, From from, size_t size) {                     \
        copy(to_side(to), from_side(from), {size}, nullptr, false);                                  \
    }                                                                                                \
    DEFINE_ENTRY(#name "Async", since, do_##name##Async, name##Async, To to, From from, size_t size, \
                 CUstream stream) {                                                                  \
        copy(to_side(to), from_side(from), {size}, stream, true);                                    \
    }

COPY(cuMemcpy, 4000, CUdeviceptr, CUdeviceptr, anywhere, anywhere)
COPY(cuMemcpyHtoD, 3020, CUdeviceptr, const void *, on_device, on_host)
COPY(cuMemcpyDtoH, 3020, void *, CUdeviceptr, on_host, on_device)
COPY(cuMemcpyDtoD, 3020, CUdeviceptr, CUdeviceptr, on_device, on_device)
API(cuMemcpy2D, 3020, const CUDA_MEMCPY2D *d) { copy_2d(*d, nullptr, false); }
API(cuMemcpy2DUnaligned, 3020, const CUDA_MEMCPY2D *d) { copy_2d(*d, nullptr, false); }
API(cuMemcpy2DAsync, 3020, const CUDA_MEMCPY2D *d, CUstream stream) { copy_2d(*d, stream, true); }
API(cuMemcpy3D, 3020, const CUDA_MEMCPY3D *d) { copy_3d(*d, nullptr, false); }
API(cuMemcpy3DAsync, 3020, const CUDA_MEMCPY3D *d, CUstream stream) { copy_3d(*d, stream, true); }

template <class T> static void fill(CUdeviceptr pointer, T value, size_t count, CUstream handle, bool asynchronous) {
    current();
    auto stream = stream_of(handle);
    if (!count) return;
    require(pointer % sizeof(T) == 0);
    auto memory = reach(on_device(pointer), {count * sizeof(T)});
    Mark done = enqueue(stream, {[=](auto) { std::fill_n((T *)pointer, count, value); }, {memory}});
    if (!asynchronous && memory->host) wait_for(done);
}

#define MEMSET(name, T)                                                                                     \
    DEFINE_ENTRY(#name, 3020, do_##name, name, CUdeviceptr to, T value, size_t count) {                     \
        fill(to, value, count, nullptr, false);                                                             \
    }                                                                                                       \
    DEFINE_ENTRY(#name "Async", 3020, do_##name##Async, name##Async, CUdeviceptr to, T value, size_t count, \
                 CUstream stream) {                                                                         \
        fill(to, value, count, stream, true);                                                               \
    }

MEMSET(cuMemsetD8, unsigned char)
MEMSET(cuMemsetD16, unsigned short)
MEMSET(cuMemsetD32, unsigned)
