#include "timeline.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAGIC 0x656e696c656d6974 /* "timeline" */
#define LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)

int timeline_create(uint64_t value, bool binary) {
    Timeline initial = {.magic = MAGIC, .value = value, .submitted = value, .binary = binary};
    int descriptor = memfd_create("semaphore", MFD_CLOEXEC);
    if (descriptor < 0 || write(descriptor, &initial, sizeof initial) == sizeof initial) return descriptor;
    close(descriptor);
    return -1;
}

Timeline *timeline_open(int descriptor) {
    uint64_t magic;
    if (pread(descriptor, &magic, sizeof magic, 0) != sizeof magic || magic != MAGIC) return NULL;
    void *page = mmap(NULL, sizeof(Timeline), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return page == MAP_FAILED ? NULL : page;
}

void timeline_close(Timeline *timeline) { munmap(timeline, sizeof *timeline); }

static bool raise_to(uint64_t *counter, uint64_t value) {
    uint64_t old = LOAD(counter);
    while (old < value)
        if (__atomic_compare_exchange_n(counter, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) return true;
    return false;
}

uint64_t timeline_value(const Timeline *timeline) { return LOAD(&timeline->value); }

void timeline_promise(Timeline *timeline, uint64_t value) { raise_to(&timeline->submitted, value); }

bool timeline_signal(Timeline *timeline, uint64_t value) {
    timeline_promise(timeline, value);
    if (!raise_to(&timeline->value, value)) return false;
    timeline_wake(timeline);
    return true;
}

void timeline_wake(Timeline *timeline) {
    __atomic_add_fetch(&timeline->changes, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &timeline->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

bool timeline_wait(Timeline *timeline, uint64_t value, const bool *stop) {
    const struct timespec patience = {0, 100000000}; /* for a `stop` that is set without knowing who waits */
    for (;;) {
        uint32_t seen = LOAD(&timeline->changes);
        if (timeline_value(timeline) >= value) return true;
        if (LOAD(stop)) return false;
        syscall(SYS_futex, &timeline->changes, FUTEX_WAIT, seen, &patience, NULL, 0);
    }
}
