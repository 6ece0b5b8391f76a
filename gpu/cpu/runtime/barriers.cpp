// The barriers that count votes, that only some warps take part in, or that a thread may pass without waiting.
#include "worker.h"

namespace __vkcuda {

// A warp counts as 32 threads once all its lanes that have not returned are there.
static bool is_complete(Block& b, const NamedBarrier& barrier) {
    u32 present = 0, absent = 0;
    for (u32 i = 0; i * 32 < b.launch->block_size; ++i) {
        if (b.warps[i].live & ~barrier.lanes[i])
            ++absent;
        else if (barrier.lanes[i])
            present += 32;
    }
    return !absent || (barrier.threads && present >= barrier.threads);
}

static void open_if_complete(Block& b, u32 number) {
    NamedBarrier& barrier = b.named[number];
    if (!is_complete(b, barrier)) return;
    while (barrier.waiting.head) {
        Thread* thread = barrier.waiting.pop();
        thread->result = __builtin_bit_cast(u64, barrier.votes);
        b.warp_of(*thread).at_barrier &= ~bit_of(*thread);
        b.ready.push(thread);
    }
    b.named_in_use &= ~(1u << number);
    b.progressed = true;
    if (b.watch) on_barrier(*b.watch);
}

// A thread has returned, and may have been the last one that others were waiting for.
void open_named_barriers(Block& b) {
    for (u32 number : Lanes{b.named_in_use}) open_if_complete(b, number);
}

Votes named_barrier(u32 number, u32 threads, bool waits, bool predicate) {
    Block& b = *block;
    Thread& self = own_fibre(b);
    NamedBarrier& barrier = b.named[number %= 16];
    if (!(b.named_in_use >> number & 1)) barrier = {{}, threads, {}, {}};
    b.named_in_use |= 1u << number;
    barrier.lanes[self.id / 32] |= bit_of(self);
    ++(predicate ? barrier.votes.yes : barrier.votes.no);
    if (waits) {
        barrier.waiting.push(&self);
        b.warp_of(self).at_barrier |= bit_of(self);
    }
    if (!(b.warp_of(self).live & ~barrier.lanes[self.id / 32])) open_if_complete(b, number);
    if (!waits) return {};
    if (b.lock_step) step_if_settled(b, self);
    suspend(b);
    return __builtin_bit_cast(Votes, self.result);
}

}  // namespace __vkcuda
