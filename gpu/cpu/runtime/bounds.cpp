// For the sanitizer: which buffer or variable an access is in, and the report if it is in none.
#include "sanitizer.h"

namespace __vkcuda {

// An access this close to something was probably meant for it.
constexpr u64 near_bytes = 1 << 20;

static u64 distance(const Bound& bound, u64 address) {
    return address < bound.start ? bound.start - address : address - std::min(address, bound.start + bound.size);
}

[[noreturn]] static void fail_outside(const Bound& bound, const Event& event, const char* advice = "") {
    fail(kernel_error, "%s: out of bounds: it %s %u bytes at offset %lld, outside %s, which has %llu bytes%s",
         line_at(event.site.place), event.verb, event.site.size, i64(event.address - bound.start), bound.name, bound.size, advice);
}

void fail_misaligned(const Bound& bound, const Event& event) {
    fail(kernel_error, "%s: a misaligned access: it %s %u bytes at offset %llu of %s, which is not a multiple of %u in memory",
         line_at(event.site.place), event.verb, event.site.size, event.address - bound.start, bound.name,
         event.site.size & -event.site.size);
}

void fail_local(u32 place) { fail(kernel_error, "%s: out of bounds: it goes outside its local variables", line_at(place)); }

const Bound* find_bound(Watch& watch, const Event& event) {
    const u64 address = event.address;
    if (const Bound& origin = watch.bounds[event.site.origin]; event.site.origin && origin.shadow) fail_outside(origin, event);
    const Space space = space_of(address);
    if (space == Space::local || space == Space::param) return nullptr;
    if (address - u64(watch.block.shared.start) < reserved_shared) return nullptr;
    if (address - u64(worker->launch.grid_workspace) < sizeof worker->launch.grid_workspace) return nullptr;

    Bound nearest;
    const auto consider = [&](const Bound& bound) {
        if (distance(bound, address) < (nearest.name ? distance(nearest, address) : near_bytes)) nearest = bound;
        return bound.holds(address, event.site.size);
    };
    for (size_t i = 1; i < watch.bounds.size(); ++i)
        if (watch.bounds[i].shadow && consider(watch.bounds[i])) return &(watch.bounds[0] = watch.bounds[i]);
    Bound allocation{{}, nullptr, "an allocation from malloc"};
    allocation.size = find_on_heap(address, allocation.start);
    if (allocation.start && consider(allocation)) {
        if (address & ((event.site.size & -event.site.size) - 1)) fail_misaligned(allocation, event);
        return nullptr;
    }
    const char* advice = space == Space::global ? ". If it follows a stored address to another buffer, name that in uses=" : "";
    if (nearest.name) fail_outside(nearest, event, advice);
    fail(kernel_error, "%s: out of bounds: it %s %u bytes at address 0x%llx, which is in no buffer or variable of this launch%s",
         line_at(event.site.place), event.verb, event.site.size, address, advice);
}

}  // namespace __vkcuda
