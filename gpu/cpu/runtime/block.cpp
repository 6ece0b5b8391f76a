// Runs the threads of one block: in a plain loop while that will do, and on fibres once one of them waits.
#include "worker.h"

namespace __vkcuda {

VKCUDA_FAST_TLS uint3 threadIdx, blockIdx, blockDim, gridDim;
VKCUDA_FAST_TLS u32 row_end;
VKCUDA_FAST_TLS SharedWindow shared_window;
VKCUDA_FAST_TLS Worker* worker;
VKCUDA_FAST_TLS Block* block;

void prepare(Block& b, Thread& fibre, void (*entry)()) {
    const size_t number = &fibre - b.fibres;
    fibre.stack = b.stacks + number * b.stack_bytes;
    // Stacks that all began at the same offset in a page would compete for a few sets of the cache.
    fibre.context.prepare(fibre.stack, b.stack_bytes - number * 192 % 4096, entry);
    fibre.polls = {};
    fibre.prepared = true;
    fibre.has_fenced = false;
    fibre.position.depth = 0;
}

static inline void resume(Block& b, Thread& next) {
    Thread& self = *b.current;
    b.current = &next;
    threadIdx = next.index;
    if (&next != &self) self.context.switch_to(next.context);
}

__attribute__((noinline, cold)) static void report_deadlock(Block& b) {
    Warp* warp = b.warps;
    while (warp < b.warps + max_threads / 32 && !warp->exchanging) ++warp;
    if (warp == b.warps + max_threads / 32)
        fail(kernel_error, "a barrier can never complete: the block's threads wait at different ones, or for too many");
    Thread& thread = b.fibres[(warp - b.warps) * 32 + *Lanes{warp->exchanging} - b.first];
    u32 absent = thread.mask & warp->live;
    for (u32 lane : Lanes{warp->exchanging}) {
        Thread& other = b.neighbour(thread, lane);
        if (other.mask == thread.mask && other.op == thread.op) absent &= ~bit_of(other);
    }
    threadIdx = thread.index;
    fail(kernel_error,
         "a barrier can never complete: this thread waits in a warp function with mask 0x%08x, while lanes 0x%08x wait "
         "at __syncthreads, in another warp function or with another mask",
         thread.mask, absent);
}

// Lets the others run until someone puts this thread into `ready` again.
__attribute__((always_inline)) inline void suspend(Block& b) {
    if (__builtin_expect(!b.ready.head, 0)) return report_deadlock(b);
    Thread* next = b.ready.pop();
    // Threads mostly run in order, and a block's stacks do not fit in the nearest cache.
    next[lookahead].context.prefetch();
    __builtin_prefetch(next + 2 * lookahead);
    resume(b, *next);
}

static void open_barrier(Block& b) {
    b.arrived = 0;
    b.ready.append(b.at_barrier);
    b.at_barrier = {};
    b.progressed = true;
    if (b.lock_step)
        for (Warp& warp : b.warps) warp.at_barrier = 0;
    if (b.watch) on_barrier(*b.watch);
}

// Nobody waits for a thread that has returned. The pilot comes back from here when the whole block has ended, any other
// fibre when it has a thread of a later block to run.
static void retire(Block& b) {
    Thread& self = *b.current;
    Warp& warp = b.warp_of(self);
    warp.live &= ~bit_of(self);
    b.progressed = true;
    if (--b.live == 0) return resume(b, b.pilot());
    if (warp.exchanging) finish_exchanges(b, self);
    if (b.arrived == b.live) open_barrier(b);
    if (b.named_in_use) open_named_barriers(b);
    if (warp.parked) step_if_settled(b, self);
    suspend(b);
}

static void run_threads() {
    Block& b = *block;
    const Launch& launch = *b.launch;
    for (;;) {
        launch.job.entry(launch.parameters);
        retire(b);
    }
}

__attribute__((noinline)) static void split(Block& b) {
    const u32 size = b.launch->block_size;
    const uint3 shape = blockDim;
    uint3 index = threadIdx;
    b.split = true;
    row_end = 0;
    b.first = index.x + shape.x * (index.y + shape.y * index.z);
    b.live = size - b.first;
    b.arrived = b.named_in_use = 0;
    b.ready = b.at_barrier = {};
    for (Warp& warp : b.warps) warp = {};
    for (u32 id = b.first; id < size; ++id) {
        Thread& thread = b.fibres[id - b.first];
        if (!thread.prepared) prepare(b, thread, run_threads);
        thread.id = id;
        thread.index = index;
        if (id != b.first) thread.has_fenced = false;
        b.warp_of(thread).live |= bit_of(thread);
        if (id != b.first) b.ready.push(&thread);
        if (b.lock_step) thread.polls.repeats = 0;
        if (++index.x < shape.x) continue;
        index.x = 0;
        if (++index.y < shape.y) continue;
        index.y = 0;
        ++index.z;
    }
}

// The running thread, able to wait.
Thread& own_fibre(Block& b) {
    if (__builtin_expect(!b.split, 0)) split(b);
    return *b.current;
}

// Called on the pilot.
void run_block(Block& b) {
    const Launch& launch = *b.launch;
    b.split = false;
    row_end = blockDim.x;
    for (u32 z = 0; z < blockDim.z; ++z) {
        for (u32 y = 0; y < blockDim.y; ++y) {
            threadIdx = {0, y, z};
            launch.job.entry(launch.parameters);
            if (b.split) return retire(b);
        }
    }
}

__attribute__((noinline)) static void arrive(Block& b) {
    Thread& self = own_fibre(b);
    b.at_barrier.push(&self);
    if (++b.arrived == b.live) {
        open_barrier(b);
    } else if (__builtin_expect(b.lock_step, 0)) {
        self.polls.repeats = 0;
        b.warp_of(self).at_barrier |= bit_of(self);
        step_if_settled(b, self);
    }
    suspend(b);
}

void barrier() {
    Block& b = *block;
    if (__builtin_expect(!b.split || b.lock_step || b.arrived + 1 == b.live, 0)) return arrive(b);
    // Nearly every call comes this way, which needs no frame.
    ++b.arrived;
    b.at_barrier.push(b.current);
    suspend(b);
}

}  // namespace __vkcuda
