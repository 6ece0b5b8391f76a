#include "shadow.h"

#include <stdlib.h>

namespace __vkcuda {

// Fresh pages cost more than all the checks that are made on them.
constexpr u64 max_idle_stamps = (512 << 20) / sizeof(Stamp);

Planes::~Planes() {
    for (auto& plane : idle) free(plane.second);
}

Stamp* Planes::take(u64 count) {
    if (auto found = idle.lower_bound(count); found != idle.end() && found->first / 4 <= count)
        return taken.insert(idle.extract(found))->second;
    auto* plane = static_cast<Stamp*>(calloc(count, sizeof(Stamp)));
    if (!plane) fail(out_of_memory, "no memory is left for the sanitizer");
    return taken.emplace(count, plane)->second;
}

// Keeps those of the last launch, as far as they fit.
void Planes::take_all_back() {
    for (auto& plane : idle) free(plane.second);
    idle.clear();
    u64 total = 0;
    for (auto& plane : taken) {
        if ((total += plane.first) <= max_idle_stamps)
            idle.insert(plane);
        else
            free(plane.second);
    }
    taken.clear();
}

void Shadow::refine(u32 finer, Planes& planes) {
    const Shadow coarse = *this;
    shift = finer;
    for (Stamp** plane : {&writers, &readers.first, &readers.second, &atomics.first, &atomics.second}) {
        const Stamp* old = *plane;
        if (!old) continue;
        *plane = planes.take(cells());
        for (u64 cell = 0; cell < cells(); ++cell)
            if (const Stamp stamp = old[coarse.cell_at(start + (cell << shift))]; stamp >= *horizon) (*plane)[cell] = stamp;
    }
}

}  // namespace __vkcuda
