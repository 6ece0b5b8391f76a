// Moves the lanes of a warp together, for code that can tell: `volatile` accesses and __activemask.
//
// A lane parks around each such access, and at the end of each turn of a loop that has one. When no lane of a warp can
// run, those that are furthest behind take one step, so lanes that have diverged meet again as they do on a GPU.
// translate/_order.py says which place is behind which.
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

static u32 furthest_behind(Block& b, const Thread& member, u32 lanes) {
    u32 group = 0;
    const Position* last = nullptr;
    for (u32 lane : Lanes{lanes}) {
        const Position& position = b.neighbour(member, lane).position;
        const int order = last ? compare(position, *last) : -1;
        if (order < 0) {
            group = 0;
            last = &position;
        }
        if (order <= 0) group |= 1u << lane;
    }
    return group;
}

void step_if_settled(Block& b, const Thread& member) {
    Warp& warp = b.warp_of(member);
    if (!warp.parked || (warp.parked | warp.exchanging | warp.at_barrier) != warp.live) return;
    // A lane that spins may be waiting for one that is ahead of it, so then every group takes a step.
    do {
        const u32 group = furthest_behind(b, member, warp.parked);
        warp.parked &= ~group;
        if (b.watch && b.launch->job.has_volatile) on_warp_sync(*b.watch, member.id / 32, group, group == warp.live);
        for (u32 lane : Lanes{group}) {
            Thread& thread = b.neighbour(member, lane);
            thread.result = group;
            b.ready.push(&thread);
        }
    } while (warp.impatient && warp.parked);
    warp.impatient = false;
}

u32 park(u32 rank) {
    Block& b = *block;
    Thread& self = own_fibre(b);
    self.position.path[steps_in(self.position) - 1] = rank;
    b.warp_of(self).parked |= bit_of(self);
    step_if_settled(b, self);
    suspend(b);
    return self.result;
}

void enter_call(u32 rank) {
    Position& position = block->current->position;
    position.path[steps_in(position) - 1] = rank;
    ++position.depth;
}

void leave_call() { --block->current->position.depth; }

}  // namespace __vkcuda
