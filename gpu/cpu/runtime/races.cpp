// For the sanitizer: the checks that a kernel calls before each access.
//
// Each access is held against the earlier ones to its cells. Two race if neither happens before the other, one writes,
// and they are not both atomic or volatile. That does not depend on which of them happened to run first.
#include <string.h>

#include "sanitizer.h"

namespace __vkcuda {

__attribute__((always_inline)) static inline Stamp* plane(Stamp*& slot, Watch& watch, const Shadow& shadow) {
    return __builtin_expect(slot != nullptr, 1) ? slot : slot = watch.sanitizer.planes.take(shadow.cells());
}

// Keeps the first access that this one does not follow, and the one furthest from that.
__attribute__((always_inline)) static inline void add_to(Pair& pair, u64 cell, Stamp stamp, Watch& watch, const Shadow& shadow) {
    const u32 thread = thread_of(stamp);
    Stamp& one = plane(pair.first, watch, shadow)[cell];
    if (one < *shadow.horizon) return void(one = stamp);
    if (one & is_settled && !watch.has_acquired) return;
    if (watch.precedes(one, thread)) return void(one = stamp | (one & has_company));
    Stamp& other = plane(pair.second, watch, shadow)[cell];
    const bool is_local = watch.is_from_this_block(one), is_near = is_local && thread_of(one) / 32 == thread / 32;
    if (!is_near || !(one & has_company) || thread_of(other) / 32 == thread / 32 || other < *shadow.horizon ||
        watch.precedes(other, thread))
        other = stamp;
    one |= has_company | (!is_local || (!is_near && shadow.memory->is_shared) ? is_settled : 0);
}

// An access to the cells of one shadow.
class Check {
public:
    __attribute__((always_inline)) Check(const char* address, Site site, const char* verb)
        : watch(*block->watch), event{u64(address), site, verb}, thread(thread_rank()) {
        bound = &watch.bounds[site.origin];
        if (__builtin_expect(!bound->holds(event.address, site.size), 0) && !(bound = find_bound(watch, Event(event)))) return;
        shadow = bound->shadow;
        const u32 alignment = site.size & -site.size;
        if (event.address & (alignment - 1)) fail_misaligned(*bound, Event(event));
        if (__builtin_expect(alignment >> shadow->shift == 0, 0)) shadow->refine(__builtin_ctz(alignment), watch.sanitizer.planes);
        first = shadow->cell_at(event.address);
        end = first + (site.size >> shadow->shift);
        horizon = *shadow->horizon;
        stamp = watch.history.now | u64(thread) << thread_shift | u64(site.place) << place_shift;
    }

    __attribute__((always_inline)) ~Check() {
        if (shadow) shadow->publish();
    }

    Watch& watch;
    const Event event;
    const u32 thread;
    const Bound* bound;
    Shadow* shadow = nullptr;
    u64 first, end;
    Stamp horizon, stamp;

    __attribute__((always_inline)) bool conflicts_with(Stamp other) const {
        return other >= horizon && !watch.precedes(other, thread);
    }

    __attribute__((always_inline)) void against_writer(u64 cell) const {
        const Stamp writer = shadow->writers ? shadow->writers[cell] : 0;
        if (conflicts_with(writer) && !(writer & has_company && watch.knows_same_value(thread, place_of(writer))))
            fail_race(writer, "wrote it");
    }

    // `excused` are the flags of accesses that this one cannot race with.
    __attribute__((always_inline)) void against(const Pair& pair, u64 cell, const char* did, Stamp excused = 0) const {
        const Stamp one = pair.first ? pair.first[cell] : 0;
        if (one < horizon) return;
        if (!(one & excused) && conflicts_with(one)) fail_race(one, did);
        if (one & has_company && !(pair.second[cell] & excused) && conflicts_with(pair.second[cell])) fail_race(pair.second[cell], did);
    }

    __attribute__((always_inline)) void join(Pair& pair, u64 cell, Stamp flags = 0) const {
        add_to(pair, cell, stamp | flags, watch, *shadow);
    }

    __attribute__((always_inline)) void require_written() const {
        const Memory& memory = *shadow->memory;
        if (memory.poison && !event.site.may_be_padding && !memory.written[event.address - memory.start])
            check_against_poison(*bound, Event(event));
    }

    __attribute__((always_inline)) void note_written() const {
        const Memory& memory = *shadow->memory;
        if (memory.poison) memset(memory.written + (event.address - memory.start), true, event.site.size);
    }

    bool leaves_unchanged(u64 cell, const void* value) const {
        const u64 offset = (cell - first) << shadow->shift;
        const char* now = reinterpret_cast<char*>(event.address);
        return value && memcmp(now + offset, static_cast<const char*>(value) + offset, 1 << shadow->shift) == 0;
    }

    __attribute__((always_inline)) void fail_race(Stamp other, const char* did) const {
        report_race(watch, *bound, Event(event), other, did);
    }

private:
    [[noreturn]] __attribute__((noinline, cold)) static void report_race(Watch& watch, const Bound& bound, const Event& event,
                                                                      Stamp other, const char* did) {
        const uint3 index = watch.history.blocks[watch.history.block_of(other)].index;
        const u32 rank = thread_of(other), row = rank / blockDim.x;
        const char* remedy = watch.is_from_this_block(other) ? "No barrier lies between the two" : "Nothing orders two blocks";
        watch.block.launch->has_deferred = false;
        fail(kernel_error,
             "%s: a race on %s: it %s %u bytes at offset %llu, and thread (%u, %u, %u) of block (%u, %u, %u) %s at %s. %s",
             line_at(event.site.place), bound.name, event.verb, event.site.size, event.address - bound.start,
             rank % blockDim.x, row % blockDim.y, row / blockDim.y, index.x, index.y, index.z, did, line_at(place_of(other)), remedy);
    }
};

void check_any_read(const char* address, Site site) {
    const Check check(address, site, "reads");
    if (!check.shadow) return;
    for (u64 cell = check.first; cell < check.end && !check.shadow->memory->is_only_read; ++cell) {
        check.against_writer(cell);
        check.against(check.shadow->atomics, cell, "changed it atomically");
        check.join(check.shadow->readers, cell);
    }
    check.require_written();
}

// It can be out of bounds or misaligned, and races with nothing.
void check_unused_read(const char* address, Site site) { const Check check(address, site, "reads"); }

void check_any_write(const char* address, Site site, const void* value) {
    const Check check(address, site, "writes");
    if (!check.shadow) return;
    for (u64 cell = check.first; cell < check.end; ++cell) {
        Stamp& writer = plane(check.shadow->writers, check.watch, *check.shadow)[cell];
        if (__builtin_expect(check.conflicts_with(writer), 0)) {
            if (!check.leaves_unchanged(cell, value)) check.fail_race(writer, "wrote another value there");
            if (check.watch.is_from_this_block(writer)) check.watch.note_same_value(thread_of(writer), site.place);
            check.watch.note_same_value(check.thread, site.place);
            writer = check.stamp | has_company;
        } else if (writer >= check.horizon && writer & has_company && check.leaves_unchanged(cell, value)) {
            check.watch.note_same_value(check.thread, site.place);
            writer = check.stamp | has_company;
        } else {
            check.against(check.shadow->readers, cell, "read it");
            if (check.shadow->atomics.first && !check.leaves_unchanged(cell, value))
                check.against(check.shadow->atomics, cell, "changed it atomically");
            writer = check.stamp;
        }
    }
    check.note_written();
}

void add_reader(const char* address, u32 origin, Stamp stamp) {
    Watch& watch = *block->watch;
    Shadow& shadow = *watch.bounds[origin].shadow;
    add_to(shadow.readers, shadow.cell_at(u64(address)), stamp, watch, shadow);
}

static u32 channel_for(u64 address) {
    const u32 hash = (address >> 2) * 0x9e3779b97f4a7c15 >> 40;
    return space_of(address) == Space::shared ? hash % shared_channels : shared_channels + hash % (all_channels - shared_channels);
}

void check_atomic(const char* address, Site site, Access access, const void* value) {
    const bool reads = access != Access::release, writes = access >= Access::release;
    const Check check(address, site, !writes ? "reads" : reads ? "atomically changes" : "writes");
    if (check.shadow && reads) check.require_written();
    for (u64 cell = check.first; check.shadow && cell < check.end; ++cell) {
        if (!check.leaves_unchanged(cell, value)) {
            check.against_writer(cell);
            if (writes) check.against(check.shadow->readers, cell, "read it", is_atomic);
        }
        check.join(writes ? check.shadow->atomics : check.shadow->readers, cell, is_atomic);
    }
    if (check.shadow && writes) check.note_written();
    if (!worker->launch.job.acquires) return;
    const u32 channel = channel_for(u64(address));
    if (access == Access::acquire || access == Access::update_and_acquire) check.watch.acquire(check.thread, channel);
    if (writes) check.watch.release(check.thread, channel);
}

}  // namespace __vkcuda
