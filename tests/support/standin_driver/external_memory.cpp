// Imported memory and what is mapped from it. Arrays, surfaces and textures are checked and logged, and hold no texels.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "external.h"

// An object that must be destroyed before the one it was made from.
struct Derived : Object {
    Ref<Object> source;
};

struct ExternalMemory : Object {
    static constexpr auto KIND = "external memory";
    MemoryFile file;
    void on_destroy() override { close(file.descriptor); }
};

struct Level : Derived {
    static constexpr auto KIND = "array";
    unsigned index = 0;
};

struct Mipmap : Derived {
    static constexpr auto KIND = "mipmapped array";
    CUDA_ARRAY3D_DESCRIPTOR shape;
    std::vector<Ref<Level>> levels;
    void on_destroy() override {
        for (auto &level : levels) destroy(level);
        levels.clear();
    }
};

struct Surface : Derived {
    static constexpr auto KIND = "surface";
};

struct Texture : Derived {
    static constexpr auto KIND = "texture";
};

static void destroy_source(const Ref<Object> &source) {
    for (auto &[handle, object] : objects) {
        auto memory = std::dynamic_pointer_cast<Memory>(object);
        auto derived = std::dynamic_pointer_cast<Derived>(object);
        if ((memory && memory->source == source) || (derived && derived->counted && derived->source == source))
            journal_violation("the %s is destroyed before its %s", source->kind, object->kind);
    }
    destroy_idle(source);
}

template <class T, class Handle> static Ref<T> in_current_context(Handle handle) {
    current();
    auto object = lookup<T>(handle);
    expect_current(object->context, T::KIND);
    return object;
}

API(cuImportExternalMemory, 10000, CUexternalMemory *handle, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *d) {
    Context &context = current();
    expect_zeroed(d->reserved);
    int type = d->type;
    require(type >= CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD &&
            type <= CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D11_RESOURCE_KMT);
    require(d->size && d->flags <= CUDA_EXTERNAL_MEMORY_DEDICATED);
    if (type >= CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE && !d->flags)
        REJECT(CUDA_ERROR_INVALID_VALUE, "a Direct3D resource must be imported as dedicated");
    bool descriptor = type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
    bool kmt = type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32_KMT ||
               type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D11_RESOURCE_KMT;
    journal_log("import memory", R"("type":%d,"size":%llu,"flags":%u,%s)", type, d->size, d->flags,
                describe_handle(d->handle, descriptor, kmt).c_str());

    MemoryFile file = descriptor ? MemoryFile::open(d->handle.fd) : MemoryFile::create(d->size);
    require(d->size <= file.size);
    file.size = d->size;
    if (descriptor) {
        // The caller's number is closed at once, as the real driver's is, so that closing it again shows.
        file.descriptor = fcntl(d->handle.fd, F_DUPFD_CLOEXEC, 512);
        require(file.descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
        close(d->handle.fd);
    }
    auto memory = create<ExternalMemory>(&context);
    memory->file = file;
    *handle = (CUexternalMemory)memory->handle;
}

API(cuDestroyExternalMemory, 10000, CUexternalMemory handle) { destroy_source(lookup<ExternalMemory>(handle)); }

API(cuExternalMemoryGetMappedBuffer, 10000, CUdeviceptr *pointer, CUexternalMemory handle,
    const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *d) {
    auto external = in_current_context<ExternalMemory>(handle);
    const MemoryFile &file = external->file;
    expect_zeroed(d->reserved);
    require(!d->flags && d->size && d->size <= file.size && d->offset <= file.size - d->size);
    size_t start = file.offset + d->offset, lead = start % 4096;
    uintptr_t pages = reserve_pages(lead + d->size);
    if (mmap((void *)pages, lead + d->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.descriptor,
             start - lead) == MAP_FAILED) {
        release_pages(pages);
        fail(CUDA_ERROR_OUT_OF_MEMORY);
    }
    auto memory = add_memory("mapped buffer", external->context, pages + lead, d->size);
    memory->pages = pages;
    memory->source = external;
    journal_log("map buffer", R"("offset":%llu,"size":%llu)", d->offset, d->size);
    *pointer = memory->handle;
}

static size_t channel_size(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: return 1;
    }
}

static void check_shape(const CUDA_ARRAY3D_DESCRIPTOR &shape, unsigned levels) {
    bool layered = shape.Flags & CUDA_ARRAY3D_LAYERED, cube = shape.Flags & CUDA_ARRAY3D_CUBEMAP;
    require(shape.Format && shape.Width &&
            (shape.NumChannels == 1 || shape.NumChannels == 2 || shape.NumChannels == 4));
    require(layered ? shape.Depth > 0 : shape.Height || !shape.Depth);
    require(!cube || (shape.Width == shape.Height && (layered ? shape.Depth % 6 == 0 : shape.Depth == 6)));
    size_t longest = std::max(std::max(shape.Width, shape.Height), layered || cube ? 0 : shape.Depth);
    require(levels && levels <= 32 && longest >> (levels - 1));
}

API(cuExternalMemoryGetMappedMipmappedArray, 10000, CUmipmappedArray *handle, CUexternalMemory memory,
    const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *d) {
    auto external = in_current_context<ExternalMemory>(memory);
    const CUDA_ARRAY3D_DESCRIPTOR &shape = d->arrayDesc;
    expect_zeroed(d->reserved);
    check_shape(shape, d->numLevels);
    size_t texels = shape.Width * std::max<size_t>(shape.Height, 1) * std::max<size_t>(shape.Depth, 1);
    require(d->offset + texels * shape.NumChannels * channel_size(shape.Format) <= external->file.size);
    journal_log(
        "map image",
        R"("offset":%llu,"width":%zu,"height":%zu,"depth":%zu,"format":%d,"channels":%u,"flags":%u,"levels":%u)",
        d->offset, shape.Width, shape.Height, shape.Depth, shape.Format, shape.NumChannels, shape.Flags, d->numLevels);
    auto mipmap = create<Mipmap>(external->context);
    mipmap->source = external;
    mipmap->shape = shape;
    for (unsigned i = 0; i < d->numLevels; i++) {
        auto level = mipmap->levels.emplace_back(std::make_shared<Level>());
        level->counted = false;
        level->source = mipmap;
        level->index = i;
        add_object(level, Level::KIND, mipmap->context);
    }
    *handle = (CUmipmappedArray)mipmap->handle;
}

API(cuMipmappedArrayGetLevel, 5000, CUarray *array, CUmipmappedArray handle, unsigned index) {
    auto mipmap = in_current_context<Mipmap>(handle);
    require(index < mipmap->levels.size());
    *array = (CUarray)mipmap->levels[index]->handle;
}

API(cuMipmappedArrayDestroy, 5000, CUmipmappedArray handle) { destroy_source(lookup<Mipmap>(handle)); }

API(cuSurfObjectCreate, 5000, CUsurfObject *handle, const CUDA_RESOURCE_DESC *resource) {
    require(resource->resType == CU_RESOURCE_TYPE_ARRAY && !resource->flags);
    auto level = in_current_context<Level>(resource->res.array.hArray);
    require(static_cast<Mipmap &>(*level->source).shape.Flags & CUDA_ARRAY3D_SURFACE_LDST);
    auto surface = create<Surface>(level->context);
    surface->source = level->source;
    journal_log("surface", R"("handle":%lu,"level":%u)", surface->handle, level->index);
    *handle = surface->handle;
}

API(cuTexObjectCreate, 5000, CUtexObject *handle, const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *d,
    const CUDA_RESOURCE_VIEW_DESC *view) {
    bool whole = resource->resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
    require((whole || resource->resType == CU_RESOURCE_TYPE_ARRAY) && !resource->flags);
    auto mipmap = whole
                      ? in_current_context<Mipmap>(resource->res.mipmap.hMipmappedArray)
                      : std::static_pointer_cast<Mipmap>(in_current_context<Level>(resource->res.array.hArray)->source);
    CUarray_format format = mipmap->shape.Format;
    bool integers = format < CU_AD_FORMAT_HALF && (d->flags & CU_TRSF_READ_AS_INTEGER || channel_size(format) == 4);
    require(!integers || d->filterMode == CU_TR_FILTER_MODE_POINT);
    require(!view ||
            (view->firstMipmapLevel <= view->lastMipmapLevel && view->lastMipmapLevel < mipmap->levels.size()));
    auto texture = create<Texture>(mipmap->context);
    texture->source = mipmap;
    journal_log("texture", R"("handle":%lu,"filter":%d,"address":%d,"flags":%u,"min_level":%g,"max_level":%g)",
                texture->handle, d->filterMode, d->addressMode[0], d->flags, d->minMipmapLevelClamp,
                d->maxMipmapLevelClamp);
    *handle = texture->handle;
}

API(cuSurfObjectDestroy, 5000, CUsurfObject handle) { destroy_idle(lookup<Surface>(handle)); }
API(cuTexObjectDestroy, 5000, CUtexObject handle) { destroy_idle(lookup<Texture>(handle)); }
