// The sanitizer's life: from launch to launch, and from block to block.
#include "sanitizer.h"

namespace __vkcuda {

// Launches that overlap each get their own.
static Sanitizer* idle_sanitizer;

Sanitizer* start_sanitizer(Launch& launch) {
    Sanitizer* sanitizer = __atomic_exchange_n(&idle_sanitizer, nullptr, __ATOMIC_ACQUIRE);
    if (!sanitizer) sanitizer = new Sanitizer;
    History& history = sanitizer->history;
    history.start = history.now += tick;
    const Job& job = launch.job;
    for (const Memory* memory = job.memories; memory < job.memories + job.memory_count; ++memory)
        sanitizer->shadows.push_back({memory, memory->start, &history.start});
    return sanitizer;
}

void stop_sanitizer(Sanitizer* sanitizer) {
    sanitizer->watches.clear();
    sanitizer->shadows.clear();
    sanitizer->causes.clear();
    sanitizer->marks.clear();
    sanitizer->planes.take_all_back();
    sanitizer->history = {sanitizer->history.now};
    const bool clock_runs_out = sanitizer->history.now >> 63;
    delete (clock_runs_out ? sanitizer : __atomic_exchange_n(&idle_sanitizer, sanitizer, __ATOMIC_ACQ_REL));
}

Watch::Watch(Sanitizer& sanitizer, Block& b)
    : Ordering(sanitizer.history, b.launch->block_size), sanitizer(sanitizer), block(b), bounds(1) {
    for (const Shadow& pattern : sanitizer.shadows)
        if (pattern.memory->is_shared) shared.push_back({pattern.memory, u64(b.shared.start) + pattern.start, &last_barrier});
    const Job& job = b.launch->job;
    for (const View* view = job.views; view < job.views + job.view_count; ++view) {
        if (view->memory < 0)
            bounds.push_back({});
        else if (size_t(view->memory) < shared.size())
            bounds.push_back(bound(u64(b.shared.start) + view->start, view->size, shared[view->memory], view->name));
        else
            bounds.push_back(bound(view->start, view->size, sanitizer.shadows[view->memory], view->name));
    }
}

Bound Watch::bound(u64 start, u64 size, Shadow& shadow, const char* name) const {
    const Memory& memory = *shadow.memory;
    bool* written = memory.poison ? memory.written + (start - memory.start) : nullptr;
    const Window window{start, size, bool(memory.is_only_read), written, &shadow.for_kernel, &history.now, &turn_start, shadow.horizon};
    return {window, &shadow, name};
}

const Window* window(u32 origin) { return &block->watch->bounds[origin]; }

Watch* new_watch(Block& b) {
    Sanitizer& sanitizer = *b.launch->sanitizer;
    return sanitizer.watches.emplace_back(std::make_unique<Watch>(sanitizer, b)).get();
}

static void report_deferred(Watch& watch) {
    if (watch.block.launch->has_deferred) fail(kernel_error, "%s", "");
}

void on_block_start(Watch& watch) {
    watch.start_block(watch.block.index);
    watch.has_begun = true;
}

void on_block_resumed(Watch& watch) {
    if (watch.has_begun) watch.resume_block();
}

void on_barrier(Watch& watch) {
    report_deferred(watch);
    watch.pass_barrier();
}

void on_warp_sync(Watch& watch, u32 warp, u32 lanes, bool is_whole_warp) { watch.sync_lanes(warp, lanes, is_whole_warp); }
void on_warp_exchange(Watch& watch, u32 warp, u32 lanes) { watch.pool_knowledge(warp, lanes); }
void on_block_end(Watch& watch) { report_deferred(watch); }

}  // namespace __vkcuda
