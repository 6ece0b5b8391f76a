// Runs the threads of one block: in a plain loop while that will do, and on fibres once one of them waits.
#include "worker.h"

VKCUDA_FAST_TLS uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace __vkcuda {

VKCUDA_FAST_TLS u32 row_end;
VKCUDA_FAST_TLS Worker* worker;

// A GPU gives a thread up to 512 KiB. The odd page spreads the stacks over the sets of the TLB.
constexpr size_t stack_bytes = (640 + 4) << 10;

void prepare(Worker& w, Thread& fibre, void (*entry)()) {
    if (!fibre.stack.start && !fibre.stack.map(stack_bytes)) fail(out_of_memory, "no memory is left for its stack");
    // Stacks that all began at the same offset in a page would compete for a few sets of the cache.
    size_t stagger = (&fibre - w.fibres) * 192 % 4096;
    fibre.context.prepare(fibre.stack.start, stack_bytes - stagger, entry);
    fibre.prepared = true;
    fibre.position.depth = 0;
}

static inline void resume(Worker& w, Thread& next) {
    Thread& self = *w.current;
    w.current = &next;
    threadIdx = next.index;
    if (&next != &self) self.context.switch_to(next.context);
}

__attribute__((noinline, cold)) static void report_deadlock(Worker& w) {
    Warp* warp = w.warps;
    while (!warp->exchanging) ++warp;
    Thread& thread = w.fibres[(warp - w.warps) * 32 + *Lanes{warp->exchanging} - w.first];
    u32 absent = thread.mask & warp->live;
    for (u32 lane : Lanes{warp->exchanging}) {
        Thread& other = w.neighbour(thread, lane);
        if (other.mask == thread.mask && other.op == thread.op) absent &= ~bit_of(other);
    }
    threadIdx = thread.index;
    fail(kernel_error,
         "a barrier can never complete: this thread waits in a warp function with mask 0x%08x, while lanes 0x%08x wait "
         "at __syncthreads, in another warp function or with another mask",
         thread.mask, absent);
}

// Lets the others run until someone puts this thread into `ready` again.
__attribute__((always_inline)) inline void suspend(Worker& w) {
    if (__builtin_expect(!w.ready.head, 0)) return report_deadlock(w);
    Thread* next = w.ready.pop();
    // Threads mostly run in order, and a block's stacks do not fit in the nearest cache.
    next[lookahead].context.prefetch();
    __builtin_prefetch(next + 2 * lookahead);
    resume(w, *next);
}

static void open_barrier(Worker& w) {
    w.votes = {w.yes_votes, w.arrived - w.yes_votes};
    w.arrived = w.yes_votes = 0;
    w.ready.append(w.at_barrier);
    w.at_barrier = {};
    w.progressed = true;
    if (w.lock_step)
        for (Warp& warp : w.warps) warp.at_barrier = 0;
}

// Nobody waits for a thread that has returned. The pilot comes back from here when the whole block has ended, any other
// fibre when it has a thread of a later block to run.
static void retire(Worker& w) {
    Thread& self = *w.current;
    Warp& warp = w.warp_of(self);
    warp.live &= ~bit_of(self);
    w.progressed = true;
    if (--w.live == 0) return resume(w, w.pilot());
    if (warp.exchanging) finish_exchanges(w, self);
    if (w.arrived == w.live) open_barrier(w);
    if (warp.parked) step_if_settled(w, self);
    suspend(w);
}

static void run_threads() {
    Worker& w = *worker;
    const Launch& launch = *w.launch;
    for (;;) {
        launch.request.entry(launch.parameters);
        retire(w);
    }
}

__attribute__((noinline)) static void split(Worker& w) {
    const u32 size = w.launch->block_size;
    const uint3 shape = blockDim;
    uint3 index = threadIdx;
    w.split = true;
    row_end = 0;
    w.first = index.x + shape.x * (index.y + shape.y * index.z);
    w.live = size - w.first;
    w.arrived = w.yes_votes = 0;
    w.ready = w.at_barrier = {};
    for (Warp& warp : w.warps) warp = {};
    for (u32 id = w.first; id < size; ++id) {
        Thread& thread = w.fibres[id - w.first];
        if (!thread.prepared) prepare(w, thread, run_threads);
        thread.id = id;
        thread.index = index;
        w.warp_of(thread).live |= bit_of(thread);
        if (id != w.first) w.ready.push(&thread);
        if (w.lock_step) thread.polls.repeats = 0;
        if (++index.x < shape.x) continue;
        index.x = 0;
        if (++index.y < shape.y) continue;
        index.y = 0;
        ++index.z;
    }
}

// The running thread, able to wait.
Thread& own_fibre(Worker& w) {
    if (__builtin_expect(!w.split, 0)) split(w);
    return *w.current;
}

// Called on the pilot.
void run_block(Worker& w) {
    const Launch& launch = *w.launch;
    w.split = false;
    row_end = blockDim.x;
    for (u32 z = 0; z < blockDim.z; ++z) {
        for (u32 y = 0; y < blockDim.y; ++y) {
            threadIdx = {0, y, z};
            launch.request.entry(launch.parameters);
            if (w.split) return retire(w);
        }
    }
    w.progressed = true;
}

__attribute__((noinline)) static void arrive(Worker& w) {
    Thread& self = own_fibre(w);
    w.at_barrier.push(&self);
    if (++w.arrived == w.live) {
        open_barrier(w);
    } else if (__builtin_expect(w.lock_step, 0)) {
        self.polls.repeats = 0;
        w.warp_of(self).at_barrier |= bit_of(self);
        step_if_settled(w, self);
    }
    suspend(w);
}

void barrier() {
    Worker& w = *worker;
    if (__builtin_expect(!w.split || w.lock_step || w.arrived + 1 == w.live, 0)) return arrive(w);
    // Nearly every call comes this way, which needs no frame.
    ++w.arrived;
    w.at_barrier.push(w.current);
    suspend(w);
}

Votes vote(bool predicate) {
    Worker& w = *worker;
    own_fibre(w);
    w.yes_votes += predicate;
    barrier();
    return w.votes;
}

}  // namespace __vkcuda
