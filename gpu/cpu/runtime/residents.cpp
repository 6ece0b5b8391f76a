// The blocks that a worker holds: their memory, and their turns when one waits for another, as in a grid sync.
#include <string.h>

#include <initializer_list>
#include <new>

#include "worker.h"

namespace __vkcuda {

// A GPU gives a thread up to 512 KiB. The runtime's own functions, such as printf, need stack too.
constexpr size_t recursion_bytes = 640 << 10, runtime_stack_bytes = 48 << 10;

// On either side of shared memory, for what a generic pointer overruns.
constexpr size_t margin_bytes = 64 << 10;

// A GPU forgives a read just beyond a block's variables, and compilers make some that the source does not.
constexpr u32 slack_bytes = 16 << 10;

// So many threads may wait in blocks that are held besides the first. A cooperative launch has them all.
constexpr u32 max_waiting_threads = 1 << 16;

// A block that waits for a moment is waiting for one on another core.
constexpr i64 nanoseconds_before_adding = 2'000'000;

static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// Kept between launches for the sake of their stacks. There is no lock for a fork to catch held.
static Block* idle_blocks[max_workers];

static Block* take_block(size_t bytes) {
    for (Block*& slot : idle_blocks) {
        Block* idle = __atomic_exchange_n(&slot, nullptr, __ATOMIC_ACQUIRE);
        if (idle && idle->mapped_bytes >= bytes) return idle;
        if (idle) munmap(idle, idle->mapped_bytes);
    }
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    madvise(memory, bytes, MADV_NOHUGEPAGE);  // or every stack would be backed in full
    Block* b = new (memory) Block;
    b->mapped_bytes = bytes;
    return b;
}

static void give_back(Block* b) {
    for (Block*& slot : idle_blocks) {
        Block* empty = nullptr;
        if (__atomic_compare_exchange_n(&slot, &empty, b, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
    }
    munmap(b, b->mapped_bytes);
}

void give_back_blocks(Worker& w) {
    for (Block* list : {w.blocks, w.finished})
        while (Block* b = list) list = b->later, drop_copies(*b), give_back(b);
}

static u32 shared_end(const Job& job) {
    return job.dynamic_start ? job.dynamic_start + job.shared_bytes : job.static_end;
}

// All ones are a NaN or -1, so that a block which counts on what an earlier one left fails every time.
static void wipe_shared(Block& b, u32 end) {
    memset(b.shared.start, 0, reserved_shared);
    memset(b.shared.start + reserved_shared, 0xff, end - reserved_shared);
    if (!b.watch) return;
    memset(b.marks.of(b.shared.start), 0, reserved_shared);
    memset(b.marks.of(b.shared.start) + reserved_shared, never_written, end - reserved_shared);
}

static void switch_block(Block& to, Context& from) {
    block = &to;
    blockIdx = to.index;
    threadIdx = to.current->index;
    shared_window = to.shared;
    row_end = 0;
    if (to.watch) on_block_resumed(*to.watch);
    from.switch_to(to.current->context);
}

// The pilot. Blocks start in order, so one may wait for the result of an earlier one.
static void run_blocks() {
    Worker& w = *worker;
    Block& b = *block;
    const u32 end = shared_end(w.launch.job);
    while (claim_block(w, b.index)) {
        blockIdx = b.index;
        if (end > reserved_shared) wipe_shared(b, end);
        if (b.watch) on_block_start(*b.watch);
        run_block(b);
        if (b.watch) on_block_end(*b.watch);
        if (b.copies) drop_copies(b);
        w.progressed = true;
        w.waiting_since = 0;
    }
    if (--w.held == 0) leave(w);
    Block** link = &w.blocks;
    while (*link != &b) link = &(*link)->later;
    *link = b.later;
    b.later = w.finished;
    w.finished = &b;
    switch_block(*link ? **link : *w.blocks, b.pilot().context);
}

static Block& new_block(Worker& w) {
    Launch& launch = w.launch;
    const Job& job = launch.job;
    const u32 end = shared_end(job), writable = job.dynamic_start ? round_up(end, 4096) + reserved_shared : end;
    const u32 readable = job.dynamic_start ? writable : end + slack_bytes;
    // The odd page spreads the stacks over the sets of the TLB.
    const size_t stack = round_up(job.stack_bytes + runtime_stack_bytes + job.is_recursive * recursion_bytes, 64 << 10) + 4096;
    const size_t shared_at = round_up(sizeof(Block) + margin_bytes, 4096), stacks_at = shared_at + (256 << 10) + margin_bytes;
    const size_t stacks_end = stacks_at + stack * launch.block_size, marked = launch.sanitizer ? stacks_end - shared_at : 0;
    Block* b = take_block(stacks_end + marked);
    if (!b) fail(out_of_memory, "no memory is left for its stack");
    b->launch = &launch;
    b->current = &b->pilot();
    b->lock_step = job.lock_step;
    b->later = nullptr;
    b->spins = 0;
    b->stack_bytes = stack;
    b->shared = {reinterpret_cast<char*>(b) + shared_at, readable, writable};
    b->stacks = reinterpret_cast<char*>(b) + stacks_at;
    b->marks = {u64(b->shared.start), u64(b->stacks), marked, reinterpret_cast<Mark*>(b) + stacks_end};
    b->copies = nullptr;
    b->watch = launch.sanitizer ? new_watch(*b) : nullptr;
    wipe_shared(*b, end > reserved_shared || job.dynamic_start ? readable : end);
    // Fibres of an earlier launch stand in its code, and may have belonged to another thread of the host.
    for (u32 i = 0; i < launch.block_size; ++i) b->fibres[i].prepared = false;
    prepare(*b, b->pilot(), run_blocks);
    ++w.held;
    return *b;
}

void run_first_block(Worker& w) {
    Context host;
    switch_block(*(w.blocks = &new_block(w)), host);
}

static bool make_room(Worker& w) {
    Launch& launch = w.launch;
    if (w.next == w.end && __atomic_load_n(&launch.next_block, __ATOMIC_RELAXED) >= launch.blocks) return false;
    if (launch.job.cooperative) return true;
    return __atomic_load_n(&launch.waiting_threads, __ATOMIC_RELAXED) < max_waiting_threads &&
           __atomic_add_fetch(&launch.waiting_threads, round_up(launch.block_size, 32), __ATOMIC_RELAXED);
}

static bool has_waited_long(Worker& w) {
    if (w.launch.job.cooperative || w.launch.sanitizer) return true;
    if (!w.waiting_since) w.waiting_since = nanoseconds();
    return nanoseconds() - w.waiting_since > nanoseconds_before_adding;
}

// The blocks take turns. After each round in which the last still waits, their number may double.
void let_another_block_run(Worker& w, bool is_waiting) {
    Block& b = *block;
    if (!b.later && is_waiting) {
        if (w.may_add && make_room(w)) {
            --w.may_add;
            b.later = &new_block(w);
        } else {
            w.may_add = has_waited_long(w) ? w.held : 0;
        }
    }
    Block& next = b.later ? *b.later : *w.blocks;
    if (&next != &b) switch_block(next, b.current->context);
}

void check_stack() {
    const Job& job = worker->launch.job;
    if (__builtin_frame_address(0) < block->current->stack + job.stack_bytes + runtime_stack_bytes / 2)
        fail(kernel_error, "its stack overflowed");
}

}  // namespace __vkcuda
