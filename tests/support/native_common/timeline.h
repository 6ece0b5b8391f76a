/* What a semaphore's descriptor names on the simulated machine: a counter in shared memory, in any process. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    uint64_t magic;
    uint64_t value;     /* for a binary semaphore, the number of signals that have run */
    uint64_t submitted; /* the highest value that anybody has promised */
    uint64_t waits;     /* for a binary semaphore, the number of waits submitted */
    uint32_t changes;   /* the futex */
    uint32_t binary;
} Timeline;

/* Returns a new descriptor, or -1. */
int timeline_create(uint64_t value, bool binary);
/* Returns null if the descriptor names something else. The descriptor stays the caller's. */
Timeline *timeline_open(int descriptor);
void timeline_close(Timeline *timeline);

uint64_t timeline_value(const Timeline *timeline);
void timeline_promise(Timeline *timeline, uint64_t value);
/* Returns false, and changes nothing, if the value was already reached. */
bool timeline_signal(Timeline *timeline, uint64_t value);
/* Returns true when the value is reached, or false when `*stop` is set; follow setting it with timeline_wake. */
bool timeline_wait(Timeline *timeline, uint64_t value, const bool *stop);
void timeline_wake(Timeline *timeline);

#ifdef __cplusplus
}
#endif
