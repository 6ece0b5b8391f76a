// Asynchronous copies to shared memory, whose destination is undefined until a wait covers them.
//
// The source is read at once. Without the sanitizer, the destination has all its bits set in the meantime, so a kernel
// that does not wait fails every time. With the sanitizer, it is marked, and both ends of the copy count as writes.
#include <string.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "../include/memory.h"
#include "sanitizer.h"

namespace __vkcuda {

struct Copy {
    char data[16];
    char* to;
    Site site;
    u64 number, group;  // Each counts up within its thread.
};

// The copies that a block's threads have begun, and that nobody has waited for.
class Copies {
public:
    struct OfThread {
        std::vector<Copy> copies;
        u64 begun = 0, committed = 0;
    };

    // The copies that a thread had begun when it told an mbarrier to wait for them.
    struct Arrival {
        u32 thread, phase;
        u64 begun;
    };

    std::vector<OfThread> threads;
    std::unordered_map<const char*, std::vector<Arrival>> arrivals;
};

static Copies& copies_of(Block& b) {
    if (!b.copies) b.copies = new Copies{std::vector<Copies::OfThread>(b.launch->block_size), {}};
    return *b.copies;
}

void drop_copies(Block& b) {
    delete b.copies;
    b.copies = nullptr;
}

// Ends a thread's oldest copies, for as long as `is_due` holds.
template <class Test> static void finish(Block& b, std::vector<Copy>& copies, Test is_due) {
    const auto end = std::find_if_not(copies.begin(), copies.end(), is_due);
    for (auto copy = copies.begin(); copy != end; ++copy) {
        memcpy(copy->to, copy->data, copy->site.size);
        if (b.watch) set_marks(b.marks, copy->to, copy->site.size, 0);
    }
    copies.erase(copies.begin(), end);
}

void begin_copy(char* to, Site site, const char* from, u32 count) {
    Block& b = *block;
    Copies::OfThread& own = copies_of(b).threads[thread_rank()];
    Copy& copy = own.copies.emplace_back(Copy{{}, to, site, own.begun++, own.committed});
    if (count) memcpy(copy.data, from, std::min<u32>(count, site.size));
    if (!b.watch) return void(memset(to, 0xff, site.size));
    check_any_write(to, site, copy.data);
    memcpy(to, copy.data, site.size);  // so that threads which copy the same bytes do not race
    set_marks(b.marks, to, site.size, mark_of_copy(site.place));
}

void commit_copies() { ++copies_of(*block).threads[thread_rank()].committed; }

void wait_for_copies(u32 groups_left, u32 place) {
    Block& b = *block;
    Copies::OfThread& own = copies_of(b).threads[thread_rank()];
    finish(b, own.copies, [&](const Copy& copy) {
        if (copy.group + groups_left >= own.committed) return false;
        // Only the thread that waited knows that the copy has ended, so the others need a barrier after the wait.
        if (b.watch) check_any_write(copy.to, {copy.site.size, copy.site.origin, u16(place), 0}, copy.data);
        return true;
    });
}

void tie_copies_to(const char* barrier) {
    Copies& all = copies_of(*block);
    const u32 thread = thread_rank(), phase = reinterpret_cast<const MemoryBarrier*>(barrier)->phase;
    all.arrivals[barrier].push_back({thread, phase, all.threads[thread].begun});
}

void finish_copies_of(const char* barrier) {
    Block& b = *block;
    if (!b.copies) return;
    auto& arrivals = b.copies->arrivals[barrier];
    auto arrival = arrivals.begin();
    for (; arrival != arrivals.end() && has_passed(barrier, arrival->phase); ++arrival)
        finish(b, b.copies->threads[arrival->thread].copies, [&](const Copy& copy) { return copy.number < arrival->begun; });
    arrivals.erase(arrivals.begin(), arrival);
}

}  // namespace __vkcuda
