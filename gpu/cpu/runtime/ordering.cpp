#include "ordering.h"

namespace __vkcuda {

constexpr u64 global_channels = ~0ull << shared_channels;

u32 History::block_of(Stamp stamp) const {
    size_t low = 0, high = turns.size();
    while (high - low > 1) (turns[(low + high) / 2].start <= stamp ? low : high) = (low + high) / 2;
    return turns[low].block;
}

// Times from earlier blocks can stay where they are, since they come before all that this block does.
void Ordering::start_block(uint3 index) {
    number = history.blocks.size();
    history.blocks.push_back({index, {}, nullptr});
    resume_block();
    block_start = last_barrier = turn_start;
    if (has_knowledge)
        for (Member& member : threads) member.known = {};
    for (Flow& channel : channels) channel = {};
    of_any = of_all = {};
    has_knowledge = has_acquired = has_met = false;
}

void Ordering::resume_block() { history.turns.push_back({turn_start = advance(), number}); }

void Ordering::pass_barrier() {
    last_barrier = advance();
    of_all = of_any;
}

// One lane may take a lock or a ticket for its warp, and tell the others by a shuffle.
void Ordering::pool_knowledge(u32 warp, u32 lanes) {
    if (!has_knowledge) return;
    Knowledge pooled;
    for (u32 lane : Lanes{lanes}) pooled.join(threads[32 * warp + lane].known);
    for (u32 lane : Lanes{lanes}) threads[32 * warp + lane].known = pooled;
}

void Ordering::sync_lanes(u32 warp, u32 lanes, bool is_whole_warp) {
    Member* members = &threads[32 * warp];
    pool_knowledge(warp, lanes);
    if (is_whole_warp) {
        warp_synced[warp] = advance();
    } else if (lanes & (lanes - 1)) {
        Stamp pooled[32] = {};
        for (u32 lane : Lanes{lanes})
            for (u32 other = 0; other < 32; ++other) pooled[other] = std::max(pooled[other], members[lane].met[other]);
        advance();
        for (u32 lane : Lanes{lanes}) pooled[lane] = history.now;
        for (u32 lane : Lanes{lanes}) __builtin_memcpy(members[lane].met, pooled, sizeof pooled);
        has_met = true;
    }
}

Ordering::Knowledge Ordering::knowledge(u32 thread) const {
    Knowledge known = of_all;
    known.join(threads[thread].known);
    return known;
}

void Ordering::learn(u32 thread, Knowledge more) {
    threads[thread].known.join(more);
    of_any.join(more);
    has_knowledge = true;
}

void Ordering::acquire(u32 thread, u32 channel) {
    const Flow flow = channel < shared_channels ? channels[channel] : history.channels[channel];
    if (!flow.time) return;
    learn(thread, {flow, 0});
    has_acquired = true;
}

// A release publishes what the thread did, and all that it knows its block to have done.
void Ordering::release(u32 thread, u32 channel) {
    const u64 bit = 1ull << channel;
    const Flow acquired = knowledge(thread).acquired;
    Trace& trace = history.blocks[number];
    if (!trace.each) trace.each.reset(new Flow[threads.size()]);
    trace.each[thread].join({advance(), bit});
    trace.together.join({last_barrier, bit});
    if (has_met || warp_synced[thread / 32] > last_barrier)
        for (u32 other = thread & ~31u; other < threads.size() && other <= (thread | 31); ++other)
            if (const Stamp when = met(thread, other % 32); when > last_barrier) trace.each[other].join({when, bit});
    // Whoever has released to this thread through shared memory is passed on too.
    if (channel >= shared_channels && acquired.channels & ~global_channels) trace.together.join({acquired.time, bit});
    (channel < shared_channels ? channels[channel] : history.channels[channel]).join({history.now, bit | acquired.channels});
}

bool Ordering::was_handed_over(Stamp stamp, u32 thread, bool is_local) const {
    const Flow acquired = knowledge(thread).acquired;
    const u64 heard = is_local ? acquired.channels : acquired.channels & global_channels;
    if (stamp >= acquired.time || !heard) return false;
    const Trace& trace = history.blocks[is_local ? number : history.block_of(stamp)];
    const auto carries = [&](Flow released) { return stamp < released.time && released.channels & heard; };
    return trace.each && (carries(trace.together) || carries(trace.each[thread_of(stamp)]));
}

void Ordering::note_same_value(u32 thread, u32 place) { learn(thread, {{}, 1ull << place % 64}); }
bool Ordering::knows_same_value(u32 thread, u32 place) const { return knowledge(thread).same_values >> place % 64 & 1; }

}  // namespace __vkcuda
