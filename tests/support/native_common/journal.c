#include "journal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAMES = 512, MAX_LINES = 20000 };

typedef struct {
    struct {
        const char *name;
        long count;
    } items[MAX_NAMES];
    int size;
} Counter;

/* A ring of the newest lines of JSON. */
typedef struct {
    char *items[MAX_LINES];
    size_t added;
} Lines;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Counter calls, live;
static Lines events, violations;
static __thread const char *this_call = "";
static struct {
    char name[96];
    int code, countdown, times;
    const char *fired;
} failure;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor(101))) static void survive_fork(void) { pthread_atfork(lock, unlock, unlock); }

static void text_add_list(Text *text, const char *format, va_list arguments) {
    char *piece;
    int size = vasprintf(&piece, format, arguments);
    if (size < 0) abort();
    if (text->size + size + 1 > text->capacity) {
        text->capacity = 2 * (text->size + size + 1);
        text->data = realloc(text->data, text->capacity);
    }
    memcpy(text->data + text->size, piece, size + 1);
    text->size += size;
    free(piece);
}

void text_add(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

void text_add_hex(Text *text, const void *bytes, size_t size) {
    text_add(text, "\"");
    for (size_t i = 0; i < size; i++) text_add(text, "%02x", ((const unsigned char *)bytes)[i]);
    text_add(text, "\"");
}

void text_add_quoted(Text *text, const char *string) {
    text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++)
        text_add(text, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    text_add(text, "\"");
}

static void count(Counter *counter, const char *name, int change) {
    int i = 0;
    while (i < counter->size && strcmp(counter->items[i].name, name)) i++;
    if (i == counter->size) {
        counter->items[counter->size++].name = name;
        counter->items[i].count = 0;
    }
    counter->items[i].count += change;
}

static void add_line(Lines *lines, char *line) {
    lock();
    char **slot = &lines->items[lines->added++ % MAX_LINES];
    free(*slot);
    *slot = line;
    unlock();
}

int journal_call(const char *name, bool fallible) {
    int code = 0;
    this_call = name;
    lock();
    count(&calls, name, 1);
    bool matches = failure.name[0] ? !strcmp(failure.name, name) : fallible;
    if (failure.times && matches && --failure.countdown <= 0) {
        failure.times--;
        failure.fired = name;
        code = failure.code;
    }
    unlock();
    return code;
}

void journal_violation(const char *format, ...) {
    Text message = {0}, line = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add(&message, "%s: ", this_call);
    text_add_list(&message, format, arguments);
    va_end(arguments);
    text_add_quoted(&line, message.data);
    free(message.data);
    add_line(&violations, line.data);
}

void journal_live(const char *kind, int change) {
    lock();
    count(&live, kind, change);
    unlock();
}

void journal_log(const char *event, const char *format, ...) {
    Text line = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add(&line, "{\"event\":\"%s\",", event);
    text_add_list(&line, format, arguments);
    text_add(&line, "}");
    va_end(arguments);
    add_line(&events, line.data);
}

static void report_counter(Text *text, const Counter *counter) {
    text_add(text, "{");
    for (int i = 0; i < counter->size; i++)
        if (counter->items[i].count)
            text_add(text, "%s\"%s\":%ld", text->size > 1 ? "," : "", counter->items[i].name, counter->items[i].count);
    text_add(text, "}");
}

static void report_lines(Text *text, const Lines *lines) {
    text_add(text, "[");
    for (size_t i = lines->added > MAX_LINES ? lines->added - MAX_LINES : 0; i < lines->added; i++)
        text_add(text, "%s%s", text->size > 1 ? "," : "", lines->items[i % MAX_LINES]);
    text_add(text, "]");
}

EXPORT char *journal_report(const char *part) {
    Text text = {0};
    lock();
    if (!strcmp(part, "live")) report_counter(&text, &live);
    else if (!strcmp(part, "calls")) report_counter(&text, &calls);
    else report_lines(&text, !strcmp(part, "log") ? &events : &violations);
    if (!strcmp(part, "take violations")) violations.added = 0;
    unlock();
    return text.data;
}

EXPORT void journal_release(char *report) { free(report); }

/* A negative `times` never runs out. */
EXPORT void journal_fail(const char *name, int code, int nth, int times) {
    lock();
    snprintf(failure.name, sizeof failure.name, "%s", name);
    failure.code = code;
    failure.countdown = nth;
    failure.times = times;
    failure.fired = NULL;
    unlock();
}

EXPORT void journal_disarm(void) {
    lock();
    failure.times = 0;
    unlock();
}

EXPORT const char *journal_failed_call(void) { return failure.fired ? failure.fired : ""; }

EXPORT void journal_clear(void) {
    lock();
    calls.size = failure.times = 0;
    events.added = violations.added = 0;
    failure.fired = NULL;
    unlock();
}
