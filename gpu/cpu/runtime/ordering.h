// For the sanitizer: whether an earlier access happens before what the running thread does now, by CUDA's rules.
//
// A sanitized launch has one worker, and one clock that moves at each barrier, __syncwarp and release. So an access
// needs only a stamp of its time and thread, and the time tells its block. Barriers and __syncwarp are followed
// exactly. Atomics and volatile accesses are followed by the channel that their address hashes to, which can hide a race
// and never invents one.
#pragma once

#include <memory>
#include <vector>

#include "worker.h"

namespace __vkcuda {

constexpr Stamp tick = 1ull << time_shift;

inline u32 thread_of(Stamp stamp) { return stamp >> thread_shift & (max_threads - 1); }
inline u32 place_of(Stamp stamp) { return stamp >> place_shift & 0x7fff; }

// Of releases: what came before `time` is published on `channels`. Of acquires: such releases have been seen.
struct Flow {
    Stamp time = 0;
    u64 channels = 0;

    void join(Flow other) {
        time = other.time > time ? other.time : time;
        channels |= other.channels;
    }
};

// The first channels are for shared memory, and mean nothing to another block.
constexpr u32 shared_channels = 16, all_channels = 64;

// What outlives a block: its index, and what it released for all its threads and for each.
struct Trace {
    uint3 index;
    Flow together;
    std::unique_ptr<Flow[]> each;
};

// What the blocks of a launch share.
struct History {
    // A stretch of time in which one block ran.
    struct Turn {
        Stamp start;
        u32 block;
    };

    Stamp now = 0, start = 0;
    std::vector<Turn> turns;
    std::vector<Trace> blocks;
    Flow channels[all_channels];

    u32 block_of(Stamp stamp) const;
};

// What the threads of one block know of each other, and of other blocks.
class Ordering {
public:
    Ordering(History& history, u32 size) : history(history), threads(size) {}

    History& history;
    Stamp block_start = 0, turn_start = 0, last_barrier = 0;
    bool has_acquired = false;

    void start_block(uint3 index);
    void resume_block();
    void pass_barrier();
    void sync_lanes(u32 warp, u32 lanes, bool is_whole_warp);
    void pool_knowledge(u32 warp, u32 lanes);
    void acquire(u32 thread, u32 channel);
    void release(u32 thread, u32 channel);

    bool is_from_this_block(Stamp stamp) const {
        return stamp >= turn_start || (stamp >= block_start && history.block_of(stamp) == number);
    }

    // Whether an access of this launch happens before what `thread` does now.
    __attribute__((always_inline)) bool precedes(Stamp stamp, u32 thread) const {
        const u32 other = thread_of(stamp);
        const bool is_local = is_from_this_block(stamp);
        if (is_local && (other == thread || stamp < last_barrier)) return true;
        if (is_local && other / 32 == thread / 32 && stamp < met(thread, other % 32)) return true;
        return has_acquired && was_handed_over(stamp, thread, is_local);
    }

    // Threads that write the same value do not race, and any of them may then read it. So may whoever waits for one.
    void note_same_value(u32 thread, u32 place);
    bool knows_same_value(u32 thread, u32 place) const;

private:
    // What a thread, a warp or the block has learnt. `same_values` has a bit for each place, by its hash.
    struct Knowledge {
        Flow acquired;
        u64 same_values = 0;

        void join(const Knowledge& other) { acquired.join(other.acquired), same_values |= other.same_values; }
    };

    struct Member {
        Knowledge known;
        Stamp met[32] = {};  // When it last synchronized with each lane of its warp, short of the whole warp.
    };

    std::vector<Member> threads;
    u32 number = 0;
    Stamp warp_synced[max_threads / 32] = {};
    bool has_knowledge = false, has_met = false;
    Knowledge of_any, of_all;  // What any thread knows, and what all did at the last barrier.
    Flow channels[shared_channels];

    Stamp advance() { return history.now += tick; }
    Knowledge knowledge(u32 thread) const;
    void learn(u32 thread, Knowledge more);
    bool was_handed_over(Stamp stamp, u32 thread, bool is_local) const;

    Stamp met(u32 thread, u32 lane) const {
        const Stamp whole = warp_synced[thread / 32];
        return has_met && threads[thread].met[lane] > whole ? threads[thread].met[lane] : whole;
    }
};

}  // namespace __vkcuda
