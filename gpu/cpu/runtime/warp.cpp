// Shuffles, votes, matches and reductions within a warp.
#include "worker.h"

namespace __vkcuda {

static u64 fold(WarpOp op, u64 a, u64 b) {
    switch (op) {
        case WarpOp::min: return i64(a) < i64(b) ? a : b;
        case WarpOp::max: return i64(a) > i64(b) ? a : b;
        case WarpOp::bit_and: return a & b;
        case WarpOp::bit_or: return a | b;
        case WarpOp::bit_xor: return a ^ b;
        default: return a + b;
    }
}

static u32 lanes_holding(Block& b, const Thread& member, u32 group, u64 value) {
    u32 found = 0;
    for (u32 lane : Lanes{group}) found |= u32(b.neighbour(member, lane).value == value) << lane;
    return found;
}

// Does what an operation does once for all lanes, and gives the result that they have in common.
static u64 common_result(Block& b, const Thread& member, u32 group) {
    switch (member.op) {
        case WarpOp::shuffle: return absent_lane;
        case WarpOp::product: return multiply_for_warp(b, member, group), 0;
        case WarpOp::rows: return load_rows_for_warp(b, member, group), 0;
        case WarpOp::sync:
        case WarpOp::match: return 0;
        case WarpOp::ballot: return lanes_holding(b, member, group, 1);
        case WarpOp::all_equal: return lanes_holding(b, member, group, member.value) == group ? group : 0;
        default: break;
    }
    u64 total = member.value;
    for (u32 lane : Lanes{group & ~bit_of(member)}) total = fold(member.op, total, b.neighbour(member, lane).value);
    return total;
}

static void finish_if_complete(Block& b, const Thread& member) {
    Warp& warp = b.warp_of(member);
    const u32 group = member.mask & warp.live;
    if (group & ~warp.exchanging) return;
    for (u32 lane : Lanes{group}) {
        const Thread& other = b.neighbour(member, lane);
        if ((other.mask & warp.live) != group || other.op != member.op) return;
    }
    const u64 common = common_result(b, member, group);
    bool all_have_fenced = true;
    for (u32 lane : Lanes{group}) {
        Thread& thread = b.neighbour(member, lane);
        thread.result = common;
        if (thread.op == WarpOp::shuffle && group >> thread.source & 1)
            thread.result = b.neighbour(member, thread.source).value;
        if (thread.op == WarpOp::match) thread.result = lanes_holding(b, member, group, thread.value);
        all_have_fenced &= thread.has_fenced;
        thread.has_fenced = false;
        b.ready.push(&thread);
    }
    warp.exchanging &= ~group;
    if (!b.watch) return;
    // A vote or a shuffle orders no memory by itself. After a fence, it tells the lanes that all have passed that fence.
    if (member.op <= WarpOp::sync || all_have_fenced)
        on_warp_sync(*b.watch, member.id / 32, group, group == warp.live);
    else
        on_warp_exchange(*b.watch, member.id / 32, group);
}

// `member` has returned, and may have been the last one that others were waiting for.
void finish_exchanges(Block& b, const Thread& member) {
    const Warp& warp = b.warp_of(member);
    for (u32 lane : Lanes{warp.exchanging})
        if (warp.exchanging >> lane & 1) finish_if_complete(b, b.neighbour(member, lane));
}

u64 exchange(WarpOp op, u32 mask, u64 value, u32 source) {
    Block& b = *block;
    Thread& self = own_fibre(b);
    if (!(mask & bit_of(self)))
        fail(kernel_error, "lane %u called a warp function with mask 0x%08x, which leaves it out", self.id % 32, mask);
    self.op = op;
    self.mask = mask;
    self.value = value;
    self.source = source;
    b.warp_of(self).exchanging |= bit_of(self);
    finish_if_complete(b, self);
    if (b.lock_step) step_if_settled(b, self);
    suspend(b);
    return self.result;
}

}  // namespace __vkcuda
