// The state of a launch, of each thread of the host that works on it, and of the blocks that such a worker holds.
//
// A block's first fibre, the pilot, calls its threads one after another in a plain loop. Only when one of them has to
// wait does the block split: that thread keeps the pilot, each later one gets a fibre of its own, and from then on they
// take turns. A worker holds one block at a time, and more only while those that it holds wait for others.
#pragma once

#include <pthread.h>
#include <setjmp.h>

#include "fibre.h"
#include "job.h"

namespace __vkcuda {

constexpr u32 max_threads = 1024;
constexpr u32 max_workers = 32;
constexpr u32 lookahead = 2;
constexpr size_t max_parameter_bytes = 32 << 10;

class Copies;
class Sanitizer;
class Watch;

struct Launch {
    Job& job;
    const char* parameters;
    u32 block_size;
    u64 blocks;
    i64 start_time;
    u32 helpers_wanted = 0, helpers_started = 0;
    pthread_t helpers[max_workers] = {};
    Sanitizer* sanitizer = nullptr;
    bool has_deferred = false;  // The message holds a finding, which only a race may replace.

    // Shared between the workers.
    u64 next_block = 0;
    Outcome outcome = done;
    u32 working = 0, stalled = 0, waiting_threads = 0;
    u64 grid_workspace[4] = {};
};

// Where a thread is in a kernel that runs in lock-step: the ranks of the calls that it is in, outermost first, then its own.
struct Position {
    static constexpr u32 capacity = 23;
    u32 depth;
    u32 path[capacity];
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
    bool has_fenced;  // Since its last warp function.
    Context context;

    WarpOp op;
    u32 mask, source;
    u64 value, result;

    Polls polls;
    char* stack;
    Position position;
};

struct Queue {
    Thread *head, *tail;

    void push(Thread* thread) { append({thread, thread}); }

    void append(Queue other) {
        if (!other.head) return;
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

struct NamedBarrier {
    Queue waiting;
    u32 threads;  // As `named_barrier` takes them.
    Votes votes;
    u32 lanes[max_threads / 32];
};

// Where the lanes of a warp put together the matrices that they move.
struct Matrices {
    u16 rows[32][8];
    Mark row_marks[32][8];
};

// Room for one product of matrices, which a fibre's stack does not have.
struct alignas(64) Products {
    char raw[4096];
    double left[512], right[512], sums[256];
};

// It begins a mapping, which goes on with its shared memory and its stacks. Nothing is touched until it is needed.
struct Block {
    Launch* launch;
    Thread* current;
    Queue ready, at_barrier;
    bool split, lock_step, progressed;
    u32 first;  // The thread that was running when the block split. Those before it have returned.
    u32 live, arrived, spins;
    u32 named_in_use;  // A bit for each.
    Watch* watch;      // Null without the sanitizer.
    Copies* copies;    // Null until a thread begins one.

    uint3 index;
    Block* later;
    size_t mapped_bytes, stack_bytes;
    SharedWindow shared;
    char* stacks;
    Marks marks;

    Warp warps[max_threads / 32];
    NamedBarrier named[16];
    Thread fibres[max_threads + 2 * lookahead];
    Matrices matrices[max_threads / 32];
    Products products;

    Thread& pilot() { return fibres[0]; }
    Warp& warp_of(const Thread& thread) { return warps[thread.id / 32]; }
    Thread& neighbour(const Thread& thread, u32 lane) { return fibres[thread.id / 32 * 32 + lane - first]; }
};

struct Worker {
    Launch& launch;
    Block* blocks = nullptr;     // In the order in which they began.
    Block* finished = nullptr;   // Whose stacks cannot be given back while one of them runs.
    u64 next = 0, end = 0;       // The blocks that it has claimed and not begun.
    u32 held = 0, may_add = 0;
    bool stalled = false, progressed = true;
    u32 poll_count = 0;
    i64 quiet_since = 0, waiting_since = 0;
    sigjmp_buf exit;
};

// Both are null outside a launch.
extern VKCUDA_FAST_TLS Worker* worker;
extern VKCUDA_FAST_TLS Block* block;

inline u32 bit_of(const Thread& thread) { return 1u << thread.id % 32; }
inline const char* line_at(u32 place) { return worker->launch.job.places[place]; }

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
__attribute__((format(printf, 1, 2))) void defer_failure(const char* format, ...);
void leave_if_stopped(Worker& w);
bool claim_block(Worker& w, uint3& index);

// residents.cpp
void run_first_block(Worker& w);
void let_another_block_run(Worker& w, bool is_waiting);
void give_back_blocks(Worker& w);

// block.cpp
void prepare(Block& b, Thread& fibre, void (*entry)());
void run_block(Block& b);
Thread& own_fibre(Block& b);
void suspend(Block& b);

// barriers.cpp
void open_named_barriers(Block& b);

// warp.cpp
void finish_exchanges(Block& b, const Thread& member);

// products.cpp and matrix_moves.cpp, once all the lanes in `group` have come.
void multiply_for_warp(Block& b, const Thread& member, u32 group);
void load_rows_for_warp(Block& b, const Thread& member, u32 group);

// copies.cpp
void drop_copies(Block& b);

// lock_step.cpp
void step_if_settled(Block& b, const Thread& member);

// memory.cpp: the size of the allocation from `malloc` that is at or before `address`, and its start.
u64 find_on_heap(u64 address, u64& start);

// sanitizer.cpp, which must hear of everything that orders threads.
Sanitizer* start_sanitizer(Launch& launch);
void stop_sanitizer(Sanitizer* sanitizer);
Watch* new_watch(Block& b);
void on_block_start(Watch& watch);
void on_block_resumed(Watch& watch);
void on_barrier(Watch& watch);
void on_warp_sync(Watch& watch, u32 warp, u32 lanes, bool is_whole_warp);
void on_warp_exchange(Watch& watch, u32 warp, u32 lanes);
void on_block_end(Watch& watch);

}  // namespace __vkcuda
