// Moves the lanes of a warp together, for code that can tell: `volatile` accesses and __activemask.
//
// Such a module is built without optimisation, so that its code lies in source order, and with the compiler's sanitizer
// hooks, which this file defines. A lane parks before each basic block and each volatile access. When no lane of a warp
// can run, those that are furthest behind take one step, so lanes that have diverged meet again as they do on a GPU.
#include <string.h>

#include "worker.h"

namespace __vkcuda {

static u32 steps_in(const Position& position) {
    return position.depth < Position::capacity ? position.depth + 1 : Position::capacity;
}

// Negative if `a` is behind `b`.
static int compare(const Position& a, const Position& b) {
    const u32 shared = steps_in(a.depth < b.depth ? a : b);
    for (u32 i = 0; i < shared; ++i)
        if (a.path[i] != b.path[i]) return a.path[i] < b.path[i] ? -1 : 1;
    return int(b.depth - a.depth);
}

static u32 furthest_behind(Worker& w, const Thread& member, u32 lanes) {
    u32 group = 0;
    const Position* last = nullptr;
    for (u32 lane : Lanes{lanes}) {
        const Position& position = w.neighbour(member, lane).position;
        const int order = last ? compare(position, *last) : -1;
        if (order < 0) {
            group = 0;
            last = &position;
        }
        if (order <= 0) group |= 1u << lane;
    }
    return group;
}

void step_if_settled(Worker& w, const Thread& member) {
    Warp& warp = w.warp_of(member);
    if (!warp.parked || (warp.parked | warp.exchanging | warp.at_barrier) != warp.live) return;
    // A lane that spins may be waiting for one that is ahead of it, so then every group takes a step.
    do {
        const u32 group = furthest_behind(w, member, warp.parked);
        warp.parked &= ~group;
        for (u32 lane : Lanes{group}) {
            Thread& thread = w.neighbour(member, lane);
            thread.result = group;
            w.ready.push(&thread);
        }
    } while (warp.impatient && warp.parked);
    warp.impatient = false;
}

// Returns the lanes that go on together.
static u32 park(const void* address) {
    if (!worker) return 0;  // The module's initialisers run as it loads.
    Worker& w = *worker;
    Thread& self = own_fibre(w);
    self.position.path[steps_in(self.position) - 1] = address;
    w.warp_of(self).parked |= bit_of(self);
    step_if_settled(w, self);
    suspend(w);
    return self.result;
}

static void before_read(const void* code, const void* address, size_t size) {
    if (!park(code)) return;
    u64 value = 0;
    memcpy(&value, address, size < sizeof value ? size : sizeof value);
    poll(address, value);
}

static void before_write(const void* code) {
    if (park(code)) worker->current->polls.repeats = 0;
}

u32 active_lanes() { return park(__builtin_return_address(0)); }

#pragma GCC visibility push(default)
extern "C" {

void __sanitizer_cov_trace_pc() { park(__builtin_return_address(0)); }

void __tsan_func_entry(void* caller) {
    if (!worker) return;
    Position& position = worker->current->position;
    // Only calls within the module count: the pilot and the other fibres enter it from different places.
    position.path[steps_in(position) - 1] = position.depth ? caller : nullptr;
    ++position.depth;
}

void __tsan_func_exit(void*) {
    if (worker) --worker->current->position.depth;
}

#define HOOKS(kind, size)                                                                                   \
    void __tsan_##kind##volatile_read##size(void* p) { before_read(__builtin_return_address(0), p, size); } \
    void __tsan_##kind##volatile_write##size(void*) { before_write(__builtin_return_address(0)); }          \
    void __tsan_##kind##read##size(void*) {}                                                                \
    void __tsan_##kind##write##size(void*) {}
#define HOOKS_OF_SIZE(size) HOOKS(, size) HOOKS(unaligned_, size)
HOOKS_OF_SIZE(1)
HOOKS_OF_SIZE(2)
HOOKS_OF_SIZE(4)
HOOKS_OF_SIZE(8)
HOOKS_OF_SIZE(16)

void __tsan_init() {}
void __tsan_read_range(void*, long) {}
void __tsan_write_range(void*, long) {}
void __tsan_vptr_read(void*) {}
void __tsan_vptr_update(void*, void*) {}
void* __tsan_memcpy(void* to, const void* from, size_t size) { return memcpy(to, from, size); }
void* __tsan_memmove(void* to, const void* from, size_t size) { return memmove(to, from, size); }
void* __tsan_memset(void* to, int value, size_t size) { return memset(to, value, size); }
}
#pragma GCC visibility pop

}  // namespace __vkcuda
