// Threads that wait for each other through memory: locks, flags and hand-written barriers.
#include "worker.h"

namespace __vkcuda {

// A thread that has seen nothing new this many times in a row is taken to be spinning.
constexpr u32 patience = 64;

static bool is_new(Polls& polls, const void* address, u64 value) {
    const u64 sight = reinterpret_cast<u64>(address) + value * 0x9e3779b97f4a7c15;
    for (u64 seen : polls.seen)
        if (seen == sight) return false;
    polls.seen[polls.oldest++ % 4] = sight;
    return true;
}

// No rule tells a wait that will end from one that will not, so this gives up when nothing has moved for a long time.
static void check_for_stall(Worker& w) {
    Launch& launch = w.launch;
    const i64 now = nanoseconds();
    if (w.progressed) w.quiet_since = now;
    w.progressed = false;
    const bool stalled = now - w.quiet_since > launch.job.stall_seconds * 1e9;
    if (stalled != w.stalled) __atomic_add_fetch(&launch.stalled, stalled ? 1 : -1, __ATOMIC_SEQ_CST);
    w.stalled = stalled;
    if (stalled &&
        __atomic_load_n(&launch.stalled, __ATOMIC_SEQ_CST) == __atomic_load_n(&launch.working, __ATOMIC_SEQ_CST))
        fail(
            kernel_error,
            "a wait can never complete: for %g seconds every running thread has waited for memory that nobody changes. "
            "Only so many blocks run at once, as on a GPU, so a block of a large grid cannot wait for a later one",
            launch.job.stall_seconds);
}

void poll(const void* address, u64 value) {
    Worker& w = *worker;
    Block& b = *block;
    Polls& polls = b.current->polls;
    b.current->has_fenced |= !address;
    if (is_new(polls, address, value)) {
        polls.repeats = 0;
        b.progressed = true;
    } else {
        ++polls.repeats;
    }
    w.progressed |= b.progressed;
    b.progressed = false;
    const bool turn_is_over = ++w.poll_count % 4096 == 0, spinning = polls.repeats > patience;
    if (turn_is_over) {
        leave_if_stopped(w);
        check_for_stall(w);
    }
    if (!spinning && !turn_is_over) return;
    Thread& self = own_fibre(b);
    // Once every thread that can run has had its turn, what they wait for may lie with another block.
    if (turn_is_over || ++b.spins >= b.live - b.arrived) {
        b.spins = 0;
        let_another_block_run(w, spinning);
    }
    if (b.lock_step) {
        b.warp_of(self).impatient |= spinning;
    } else {
        b.ready.push(&self);
        suspend(b);
    }
}

}  // namespace __vkcuda
