// The state of a launch, and of each thread of the host that works on it.
//
// A worker runs one block at a time. Its first fibre, the pilot, calls the block's threads one after another in a plain
// loop. Only when one of them has to wait does the block split: that thread keeps the pilot, each later one gets a
// fibre of its own, and from then on they take turns.
#pragma once

#include <pthread.h>
#include <setjmp.h>

#include "../include/vkcuda/abi.h"
#include "fibre.h"

namespace __vkcuda {

constexpr u32 max_threads = 1024;
constexpr u32 max_workers = 32;
constexpr u32 lookahead = 2;
constexpr size_t max_parameter_bytes = 32 << 10;
constexpr size_t max_dynamic_shared = 256 << 10;

// _runtime.py declares these two as well.
enum Outcome : int { done, kernel_error, unsupported, out_of_memory, interrupted };

struct Request {
    void (*entry)(const char* parameters);
    char* (*margin)(bool after);
    const char* parameters;
    u32 margin_bytes, parameter_bytes, grid[3], block[3], shared_bytes;
    u32 cores, lock_step, interruptible;
    double stall_seconds;
    char message[1024];
};

struct Launch {
    Request& request;
    const char* parameters;
    u32 block_size;
    u64 blocks;
    i64 start_time;
    u32 helpers_wanted = 0, helpers_started = 0;
    pthread_t helpers[max_workers] = {};

    // Shared between the workers.
    u64 next_block = 0;
    Outcome outcome = done;
    u32 working = 0, stalled = 0;
};

// Where a thread is in a module built for lock-step: the calls that it is in, outermost first, then its own address.
struct Position {
    static constexpr u32 capacity = 48;
    u32 depth;
    const void* path[capacity];
};

// What a thread lately saw in memory that others may change.
struct Polls {
    u64 seen[4];
    u32 oldest, repeats;
};

struct alignas(64) Thread {
    Thread* next;
    uint3 index;
    u32 id;
    bool prepared;
    Context context;

    WarpOp op;
    u32 mask, source;
    u64 value, result;

    Polls polls;
    Guarded stack;
    Position position;
};

struct Queue {
    Thread *head, *tail;

    void push(Thread* thread) { append({thread, thread}); }

    void append(Queue other) {
        (head ? tail->next : head) = other.head;
        tail = other.tail;
    }

    Thread* pop() {
        Thread* first = head;
        head = first == tail ? nullptr : first->next;
        return first;
    }
};

// Sets of lanes. The last three fields are for lock-step only.
struct Warp {
    u32 live, exchanging;
    u32 at_barrier, parked;
    bool impatient;
};

struct Worker {
    Launch* launch;
    Thread* current;
    Queue ready, at_barrier;
    bool split, lock_step;
    u32 first;  // The thread that was running when the block split. Those before it have returned.
    u32 live, arrived, yes_votes;
    Votes votes;
    Warp warps[max_threads / 32];

    bool progressed, stalled;
    u32 poll_count;
    i64 quiet_since;

    sigjmp_buf exit;
    Guarded signal_stack;
    Thread fibres[max_threads + 2 * lookahead];

    Thread& pilot() { return fibres[0]; }
    Warp& warp_of(const Thread& thread) { return warps[thread.id / 32]; }
    Thread& neighbour(const Thread& thread, u32 lane) { return fibres[thread.id / 32 * 32 + lane - first]; }
};

// Null outside a launch.
extern VKCUDA_FAST_TLS Worker* worker;

inline u32 bit_of(const Thread& thread) { return 1u << thread.id % 32; }

// The lanes of a set, for a range-based loop.
struct Lanes {
    u32 set;
    Lanes begin() const { return *this; }
    Lanes end() const { return {0}; }
    u32 operator*() const { return __builtin_ctz(set); }
    void operator++() { set &= set - 1; }
    bool operator!=(Lanes other) const { return set != other.set; }
};

// launch.cpp
[[noreturn]] void leave(Worker& w);
[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(Outcome outcome, const char* format, ...);
void leave_if_stopped(Worker& w);
bool is_beyond_dynamic_shared(const void* address);

// block.cpp
void prepare(Worker& w, Thread& fibre, void (*entry)());
void run_block(Worker& w);
Thread& own_fibre(Worker& w);
void suspend(Worker& w);

// warp.cpp
void finish_exchanges(Worker& w, const Thread& member);

// lock_step.cpp
void step_if_settled(Worker& w, const Thread& member);

}  // namespace __vkcuda
