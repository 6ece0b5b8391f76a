// Spreads the blocks of a grid over the cores. The caller works too, and no other thread outlives the launch.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <memory>

#include "signals.h"
#include "worker.h"

namespace __vkcuda {

// Starting a thread takes tens of microseconds: a grid gets helpers if it is this large, or has taken this long.
constexpr u64 threads_worth_helpers = 1 << 16;
constexpr i64 nanoseconds_worth_helpers = 200'000;

// Drops every fibre where it stands. Device code has nothing to unwind.
void leave(Worker& w) { siglongjmp(w.exit, 1); }

// True for the first to stop the launch.
static bool stop(Launch& launch, Outcome outcome) {
    Outcome running = done;
    return __atomic_compare_exchange_n(&launch.outcome, &running, outcome, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void describe(Launch& launch, const char* format, va_list arguments) {
    auto& message = launch.job.message;
    const int used = snprintf(message, sizeof message, "in block (%u, %u, %u), thread (%u, %u, %u): ", blockIdx.x,
                              blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    vsnprintf(message + used, sizeof message - used, format, arguments);
}

void fail(Outcome outcome, const char* format, ...) {
    Launch& launch = worker->launch;
    if (stop(launch, launch.has_deferred ? kernel_error : outcome) && !launch.has_deferred) {
        va_list arguments;
        va_start(arguments, format);
        describe(launch, format, arguments);
        va_end(arguments);
    }
    leave(*worker);
}

// The next `fail` reports this, whatever it is told.
void defer_failure(const char* format, ...) {
    Launch& launch = worker->launch;
    if (launch.has_deferred) return;
    launch.has_deferred = true;
    va_list arguments;
    va_start(arguments, format);
    describe(launch, format, arguments);
    va_end(arguments);
}

void leave_if_stopped(Worker& w) {
    Launch& launch = w.launch;
    if (launch.job.interruptible && InterruptWatch::fired()) stop(launch, interrupted);
    if (__atomic_load_n(&launch.outcome, __ATOMIC_RELAXED) != done) leave(w);
}

static void work(Launch& launch);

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

// The next block for this worker, if any is left. Blocks are claimed in order, several at a time.
bool claim_block(Worker& w, uint3& index) {
    Launch& launch = w.launch;
    if (w.next == w.end) {
        const u64 even_share = launch.blocks / (launch.job.cores * 16), enough = 16384 / launch.block_size;
        const u64 batch = 1 + (even_share < enough ? even_share : enough);
        const u64 first = __atomic_fetch_add(&launch.next_block, batch, __ATOMIC_RELAXED);
        if (first >= launch.blocks) return false;
        w.next = first;
        w.end = first + batch < launch.blocks ? first + batch : launch.blocks;
        if (is_worth_helpers(launch, w.end)) start_helpers(launch);
    }
    leave_if_stopped(w);
    const u64 number = w.next++, row = number / gridDim.x;
    index = {u32(number % gridDim.x), u32(row % gridDim.y), u32(row / gridDim.y)};
    return true;
}

static void fly(Worker& w) {
    if (!sigsetjmp(w.exit, 0)) run_first_block(w);
}

// Runs blocks until none is left.
static void work(Launch& launch) {
    const Job& job = launch.job;
    gridDim = {job.grid[0], job.grid[1], job.grid[2]};
    blockDim = {job.block[0], job.block[1], job.block[2]};
    const auto signal_stack = std::make_unique<SignalStack>();
    Worker w{launch};
    __atomic_add_fetch(&launch.working, 1, __ATOMIC_SEQ_CST);
    worker = &w;
    fly(w);
    worker = nullptr;
    block = nullptr;
    if (w.stalled) __atomic_sub_fetch(&launch.stalled, 1, __ATOMIC_SEQ_CST);
    __atomic_sub_fetch(&launch.working, 1, __ATOMIC_SEQ_CST);
    give_back_blocks(w);
}

VKCUDA_EXPORT Outcome vkcuda_launch(Job* job) {
    const u32 block_size = job->block[0] * job->block[1] * job->block[2];
    const u64 blocks = u64(job->grid[0]) * job->grid[1] * job->grid[2];
    u64 workers = job->cores < max_workers ? job->cores : max_workers;
    if (job->sanitize) workers = 1;
    if (workers > blocks) workers = blocks;
    alignas(128) char parameters[max_parameter_bytes];
    memcpy(parameters, job->parameters, job->parameter_bytes);
    Launch launch{*job, parameters, block_size, blocks, nanoseconds(), u32(workers - 1)};

    FaultTrap trap;
    InterruptWatch watch(job->interruptible);
    if (job->sanitize) launch.sanitizer = start_sanitizer(launch);
    work(launch);
    if (job->sanitize) stop_sanitizer(launch.sanitizer);
    for (u32 i = 0; i < launch.helpers_started; ++i) pthread_join(launch.helpers[i], nullptr);
    return launch.outcome;
}

}  // namespace __vkcuda
