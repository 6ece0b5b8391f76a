// Where things lie: a launch's variables, the heap behind `malloc`, and the launches that a kernel leaves for later.
#include <stdlib.h>

#include <map>

#include "worker.h"

namespace __vkcuda {

u64 variable_address(u32 index) { return worker->launch.job.variables[index]; }
u32 dynamic_shared_bytes() { return worker->launch.job.shared_bytes; }

// Cooperative groups count the blocks that have reached a grid sync here.
u64 grid_workspace() { return worker->launch.job.cooperative ? u64(worker->launch.grid_workspace) : 0; }

Space space_of(u64 address) {
    const Block& b = *block;
    if (address - u64(b.shared.start) < u64(b.stacks - b.shared.start)) return Space::shared;
    if (address - u64(b.stacks) < b.stack_bytes * b.launch->block_size) return Space::local;
    return address - u64(b.launch->parameters) < max_parameter_bytes ? Space::param : Space::global;
}

void fail_alignment(u32 size, u32 place) {
    fail(kernel_error, "%s: a misaligned access: the address of %u bytes is not a multiple of %u", line_at(place), size, size);
}

void fail_shared(u32 offset, bool writes, u32 place) {
    const Job& job = worker->launch.job;
    if (job.dynamic_start && i32(offset) >= i32(job.dynamic_start))
        fail(kernel_error, "%s: byte %u is outside the %u bytes of dynamic shared memory: raise shared_bytes=",
             line_at(place), offset - job.dynamic_start, job.shared_bytes);
    fail(kernel_error, "%s: it %s outside its __shared__ variables", line_at(place), writes ? "wrote" : "read");
}

// The size of each allocation. As on a GPU, one lasts from launch to launch.
class Heap {
public:
    Heap() { pthread_mutex_lock(&lock); }
    ~Heap() { pthread_mutex_unlock(&lock); }
    static inline auto& sizes = *new std::map<u64, u64>;

private:
    static inline pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
};

u64 allocate(u64 size, u64 alignment) {
    void* start;
    if (posix_memalign(&start, alignment < 16 ? 16 : alignment, size ? size : 1) != 0) return 0;
    Heap heap;
    heap.sizes[u64(start)] = size;
    return u64(start);
}

static bool forget(u64 address) {
    Heap heap;
    return heap.sizes.erase(address);
}

int deallocate(u64 address, u32 place) {
    if (address && !forget(address))
        fail(kernel_error, "%s: it frees 0x%llx, which malloc did not give or which is free already", line_at(place), address);
    free(reinterpret_cast<void*>(address));
    return 0;
}

u64 find_on_heap(u64 address, u64& start) {
    Heap heap;
    auto after = heap.sizes.upper_bound(address);
    if (after == heap.sizes.begin()) return start = 0;
    start = (--after)->first;
    return after->second;
}

u64 new_child(u64 kernel, uint3 grid, uint3 shape, u32 shared_bytes) {
    auto* child = static_cast<Child*>(aligned_alloc(alignof(Child), sizeof(Child)));
    if (!child) fail(out_of_memory, "no memory is left for the launch that it makes");
    *child = {nullptr, kernel, 0, {grid.x, grid.y, grid.z, shape.x, shape.y, shape.z, shared_bytes}, {}};
    Heap heap;  // so that the sanitizer lets the kernel fill them in
    heap.sizes[u64(child->parameters)] = sizeof child->parameters;
    return u64(child->parameters);
}

// CUDA does not promise that a child begins before its parent has ended, so Python runs it then.
int launch_child(u64 parameters, u64 stream) {
    auto* child = reinterpret_cast<Child*>(parameters - offsetof(Child, parameters));
    forget(parameters);
    child->stream = stream;
    child->earlier = __atomic_exchange_n(&worker->launch.job.last_child, child, __ATOMIC_ACQ_REL);
    return 0;
}

VKCUDA_EXPORT void vkcuda_free_child(Child* child) { free(child); }

}  // namespace __vkcuda
