// What a kernel says to the outside: printf, assertions and traps.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "worker.h"

namespace __vkcuda {

void trap(u32 place) { fail(kernel_error, "it called __trap, at %s", line_at(place)); }
void fail_call(u32 place) { fail(kernel_error, "%s: it calls through a pointer that is not such a function", line_at(place)); }

void fail_assertion(u64 condition, u64 file, u32 line) {
    fail(kernel_error, "%s:%u: assertion `%s` failed", reinterpret_cast<char*>(file), line, reinterpret_cast<char*>(condition));
}

// printf's arguments lie one after another, each aligned to its size.
struct Arguments {
    u64 address;
    int count = 0;

    template <class T> T next() {
        ++count;
        address = (address + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
        return reinterpret_cast<T*>(address)[-1];
    }
};

// Prints the conversion that `format` begins with, and returns what follows it.
static const char* print_conversion(FILE* out, const char* format, Arguments& arguments) {
    const char* end = format + 1 + strspn(format + 1, "-+ #0123456789.*hlzjt");
    char spec[128];
    size_t used = 0;
    for (const char* at = format; at <= end && used < sizeof spec - 16; ++at) {
        if (*at == '*')
            used += snprintf(spec + used, 16, "%d", arguments.next<i32>());
        else
            spec[used++] = *at;
    }
    spec[used] = 0;
    if (!*end) return fputs(spec, out), end;
    if (strchr("eEfFgGaA", *end))
        fprintf(out, spec, arguments.next<double>());
    else if (strchr("sp", *end) || (strchr("diouxX", *end) && strpbrk(spec, "lzjt")))
        fprintf(out, spec, arguments.next<u64>());
    else if (strchr("diouxXc", *end))
        fprintf(out, spec, arguments.next<i32>());
    else
        fputs(*end == '%' ? "%" : spec, out);
    return end + 1;
}

// One write a call keeps lines whole, and a bad %s cannot fault while the lock of stdout is held.
int print(u64 format, u64 address) {
    char* text;
    size_t size;
    FILE* out = format ? open_memstream(&text, &size) : nullptr;
    if (!out) return -1;
    Arguments arguments{address};
    for (const char* at = reinterpret_cast<char*>(format); *at;) {
        if (*at == '%')
            at = print_conversion(out, at, arguments);
        else
            fputc(*at++, out);
    }
    fclose(out);
    for (size_t written = 0; written < size;) {
        const ssize_t more = write(STDOUT_FILENO, text + written, size - written);
        if (more < 0 && errno != EINTR) break;
        if (more > 0) written += more;
    }
    free(text);
    return arguments.count;
}

i64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000ll + now.tv_nsec;
}

}  // namespace __vkcuda
