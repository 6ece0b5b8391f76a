/* Counts, a log, violations and injected failures, read from Python by native.Journal. Any thread may call. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EXPORT __attribute__((visibility("default")))
#define PRINTF(position) __attribute__((format(printf, position, position + 1)))

/* Text that grows. Start it at {0}, and free `data`. */
typedef struct {
    char *data;
    size_t size, capacity;
} Text;

void text_add(Text *text, const char *format, ...) PRINTF(2);
void text_add_hex(Text *text, const void *bytes, size_t size);
void text_add_quoted(Text *text, const char *string);

/* Counts a call, and returns the code that it must fail with, or 0. `name` must live for ever.
   Only calls that are `fallible` count towards "the Nth call"; any can be failed by name. */
int journal_call(const char *name, bool fallible);
/* Reports a rule broken by this thread's latest call. */
void journal_violation(const char *format, ...) PRINTF(1);
void journal_live(const char *kind, int change);
/* `format` gives the other members of a JSON object. */
void journal_log(const char *event, const char *format, ...) PRINTF(2);

#ifdef __cplusplus
}
#endif
