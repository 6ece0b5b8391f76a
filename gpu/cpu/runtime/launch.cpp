// Spreads the blocks of a grid over the cores. The caller works too, and no other thread outlives the launch.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <initializer_list>
#include <new>

#include "signals.h"
#include "worker.h"

namespace __vkcuda {

// Starting a thread takes tens of microseconds: a grid gets helpers if it is this large, or has taken this long.
constexpr u64 threads_worth_helpers = 1 << 16;
constexpr i64 nanoseconds_worth_helpers = 200'000;

// Each stack is two mappings, and a process may have 65,530 by default.
constexpr u32 max_fibres_per_launch = 8192;

// The dynamic shared memory of one thread of the host. Pages beyond what the launch asked for fault.
class DynamicShared {
public:
    Guarded memory;

    bool resize(size_t bytes) {
        const size_t page = getpagesize();
        bytes = (bytes + page - 1) / page * page;
        if (!memory.start && !memory.map(usable)) return false;
        if (bytes == usable) return true;
        const int access = bytes > usable ? PROT_READ | PROT_WRITE : PROT_NONE;
        const size_t low = bytes < usable ? bytes : usable, high = bytes < usable ? usable : bytes;
        if (high > memory.size || mprotect(memory.start + low, high - low, access) != 0) return false;
        usable = bytes;
        return true;
    }

private:
    size_t usable = max_dynamic_shared;
};

static thread_local DynamicShared shared;

char* dynamic_shared() {
    if (!shared.resize(worker->launch->request.shared_bytes))
        fail(out_of_memory, "no memory is left for shared memory");
    return shared.memory.start;
}

bool is_beyond_dynamic_shared(const void* address) {
    const Guarded& memory = shared.memory;
    return memory.start && address >= memory.start && address < memory.start + memory.size + Guarded::guard;
}

// Workers are kept between launches for the sake of their stacks. There is no lock for a fork to catch held.
static Worker* idle_workers[max_workers];

static void destroy(Worker* w) {
    w->~Worker();
    munmap(w, sizeof(Worker));
}

static Worker* take_worker() {
    for (Worker*& slot : idle_workers)
        if (Worker* w = __atomic_exchange_n(&slot, nullptr, __ATOMIC_ACQUIRE)) return w;
    void* memory = mmap(nullptr, sizeof(Worker), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    Worker* w = new (memory) Worker();
    if (w->signal_stack.map(256 << 10)) return w;
    destroy(w);
    return nullptr;
}

static void give_back(Worker* w) {
    for (Worker*& slot : idle_workers) {
        Worker* empty = nullptr;
        if (__atomic_compare_exchange_n(&slot, &empty, w, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
    }
    destroy(w);
}

// Drops every fibre where it stands. Device code has nothing to unwind.
void leave(Worker& w) { siglongjmp(w.exit, 1); }

// True for the first to stop the launch.
static bool stop(Launch& launch, Outcome outcome) {
    Outcome running = done;
    return __atomic_compare_exchange_n(&launch.outcome, &running, outcome, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void fail(Outcome outcome, const char* format, ...) {
    Launch& launch = *worker->launch;
    if (stop(launch, outcome)) {
        auto& message = launch.request.message;
        const int used = snprintf(message, sizeof message, "in block (%u, %u, %u), thread (%u, %u, %u): ", blockIdx.x,
                                  blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message + used, sizeof message - used, format, arguments);
        va_end(arguments);
    }
    leave(*worker);
}

void leave_if_stopped(Worker& w) {
    Launch& launch = *w.launch;
    if (launch.request.interruptible && InterruptWatch::fired()) stop(launch, interrupted);
    if (__atomic_load_n(&launch.outcome, __ATOMIC_RELAXED) != done) leave(w);
}

static bool work(Launch& launch);

// The launch gets by with however many of them start.
static void start_helpers(Launch& launch) {
    auto help = [](void* launch) -> void* {
        work(*static_cast<Launch*>(launch));
        return nullptr;
    };
    u32 wanted = launch.helpers_wanted;
    __atomic_store_n(&launch.helpers_wanted, 0, __ATOMIC_RELAXED);
    while (wanted-- && pthread_create(&launch.helpers[launch.helpers_started], nullptr, help, &launch) == 0)
        ++launch.helpers_started;
}

static bool is_worth_helpers(const Launch& launch, u64 blocks_taken) {
    if (!launch.helpers_wanted || blocks_taken >= launch.blocks) return false;
    return launch.blocks >= threads_worth_helpers / launch.block_size ||
           nanoseconds() - launch.start_time > nanoseconds_worth_helpers;
}

// The pilot. Blocks start in order, so one may wait for the result of an earlier one.
static void run_blocks() {
    Worker& w = *worker;
    Launch& launch = *w.launch;
    const u64 even_share = launch.blocks / (launch.request.cores * 16), enough = 16384 / launch.block_size;
    const u64 batch = 1 + (even_share < enough ? even_share : enough);
    for (;;) {
        u64 block = __atomic_fetch_add(&launch.next_block, batch, __ATOMIC_RELAXED);
        if (block >= launch.blocks) leave(w);
        const u64 end = block + batch < launch.blocks ? block + batch : launch.blocks;
        if (is_worth_helpers(launch, end)) start_helpers(launch);
        for (; block < end; ++block) {
            leave_if_stopped(w);
            const u64 row = block / gridDim.x;
            blockIdx = {u32(block % gridDim.x), u32(row % gridDim.y), u32(row / gridDim.y)};
            run_block(w);
        }
    }
}

static void fly(Worker& w) {
    if (sigsetjmp(w.exit, 0)) return;
    // A module may hold on to this thread's dynamic shared memory from an earlier launch.
    if (shared.memory.start) dynamic_shared();
    prepare(w, w.pilot(), run_blocks);
    Context host;
    host.switch_to(w.pilot().context);
}

// A module's __shared__ variables lie on the heap, between two margins of zeros that take what overruns them.
static void check_margins(Launch& launch) {
    Request& request = launch.request;
    for (bool after : {false, true}) {
        char* margin = request.margin(after);
        if (margin[0] == 0 && memcmp(margin, margin + 1, request.margin_bytes - 1) == 0) continue;
        memset(margin, 0, request.margin_bytes);
        if (stop(launch, kernel_error))
            snprintf(request.message, sizeof request.message,
                     "because a thread wrote outside its __shared__ variables");
    }
}

// Runs blocks until none is left. False if there was no memory to begin with.
static bool work(Launch& launch) {
    Worker* w = take_worker();
    if (!w) return false;
    const Request& request = launch.request;
    gridDim = {request.grid[0], request.grid[1], request.grid[2]};
    blockDim = {request.block[0], request.block[1], request.block[2]};
    w->launch = &launch;
    w->current = &w->pilot();
    w->lock_step = request.lock_step;
    w->progressed = true;
    w->stalled = false;
    // Fibres of an earlier launch stand in its code, and may have belonged to another thread of the host.
    for (u32 i = 0; i < launch.block_size; ++i) w->fibres[i].prepared = false;
    {
        SignalStack signal_stack(w->signal_stack);
        __atomic_add_fetch(&launch.working, 1, __ATOMIC_SEQ_CST);
        worker = w;
        fly(*w);
        worker = nullptr;
        if (w->stalled) __atomic_sub_fetch(&launch.stalled, 1, __ATOMIC_SEQ_CST);
        __atomic_sub_fetch(&launch.working, 1, __ATOMIC_SEQ_CST);
    }
    give_back(w);
    if (request.margin) check_margins(launch);
    return true;
}

extern "C" __attribute__((visibility("default"))) Outcome vkcuda_launch(Request* request) {
    const u32 block_size = request->block[0] * request->block[1] * request->block[2];
    const u64 blocks = u64(request->grid[0]) * request->grid[1] * request->grid[2];
    u64 workers = request->cores < max_workers ? request->cores : max_workers;
    if (workers > max_fibres_per_launch / block_size) workers = max_fibres_per_launch / block_size;
    if (workers > blocks) workers = blocks;
    alignas(128) char parameters[max_parameter_bytes];
    memcpy(parameters, request->parameters, request->parameter_bytes);
    Launch launch{*request, parameters, block_size, blocks, nanoseconds(), u32(workers - 1)};

    FaultTrap trap;
    InterruptWatch watch(request->interruptible);
    if (!work(launch)) {
        snprintf(request->message, sizeof request->message, "because no memory is left for a worker");
        return out_of_memory;
    }
    for (u32 i = 0; i < launch.helpers_started; ++i) pthread_join(launch.helpers[i], nullptr);
    return launch.outcome;
}

}  // namespace __vkcuda
