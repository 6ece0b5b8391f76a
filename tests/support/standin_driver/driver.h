// What the parts of the stand-in share. One lock covers everything: entry points hold it, except while they wait.
#pragma once
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "image.h"
#include "journal.h"
#include "timeline.h"

template <class T> using Ref = std::shared_ptr<T>;

// Streams' threads outlive static destructors, so shared state is never destroyed.
template <class T> T &immortal() { return *new T(); }

inline std::mutex &driver_lock = immortal<std::mutex>();
inline std::condition_variable_any &progress = immortal<std::condition_variable_any>();

// ---- Entry points (calls.cpp)

// Ends the call with an error that a correct caller may meet.
[[noreturn]] inline void fail(CUresult code) { throw code; }
inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) fail(code);
}
// Ends the call with an error that only a faulty caller meets.
#define REJECT(code, ...) (journal_violation(__VA_ARGS__), fail(code))

CUresult run_call(const char *name, const std::function<void()> &body);
bool publish(const char *name, int since, void *address);
void check_sticky();
std::string quoted(const std::string &text);
inline CUresult sticky_error = CUDA_SUCCESS;
inline bool initialised = false;

template <auto body> struct EntryPoint;
template <class... Arguments, void (*body)(Arguments...)> struct EntryPoint<body> {
    static inline const char *name;
    static CUresult call(Arguments... arguments) {
        return run_call(name, [&] { body(arguments...); });
    }
};

// Defines the function that cuGetProcAddress gives for `base` from version `since` on, and exports it as `symbol`.
// The compiler compares the parameters with cuda.h's.
#define DEFINE_ENTRY(base, since, body, symbol, ...)                                                              \
    static void body(__VA_ARGS__);                                                                                \
    static bool published_##body = publish(EntryPoint<body>::name = base, since, (void *)EntryPoint<body>::call); \
    extern "C" decltype(&EntryPoint<body>::call) resolve_##body() { return EntryPoint<body>::call; }              \
    extern "C" EXPORT CUresult symbol(__VA_ARGS__) __attribute__((ifunc("resolve_" #body)));                      \
    static void body(__VA_ARGS__)
#define API(name, since, ...) DEFINE_ENTRY(#name, since, do_##name, name, __VA_ARGS__)
#define API_VERSION(name, suffix, since, ...) DEFINE_ENTRY(#name, since, do_##name##suffix, name##suffix, __VA_ARGS__)
#define CONTROL extern "C" EXPORT

// These names mean different versions in CUDA 12 and 13, and both are offered.
#undef cuCtxCreate
#undef cuDeviceGetUuid
#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo

// ---- Devices and contexts (devices.cpp, contexts.cpp)

struct Stream;

struct Context {
    CUdevice device = 0;
    bool primary = false, active = false;
    unsigned flags = 0;
    int retains = 0;
    unsigned long long id = 0;
    Ref<Stream> legacy;
};

struct Device {
    CUuuid uuid;
    int target;
    Context *primary;
};

constexpr size_t TOTAL_MEMORY = 16ull << 30;
constexpr int DEFAULT_SHARED = 48 << 10, MAX_SHARED = 227 << 10;

Device &device_at(CUdevice ordinal);
int driver_version();
Context *current_or_null();
Context &current();
// Reports a violation unless `owner` is current.
void expect_current(const Context *owner, const char *kind);

// ---- Objects (objects.cpp)

struct Object {
    const char *kind = "";
    uintptr_t handle = 0;
    Context *context = nullptr;  // which takes the object with it; null for those that outlive contexts
    int pending = 0;             // operations in streams that use it
    bool counted = true;
    virtual ~Object() = default;
    virtual void on_destroy() {}
};

inline auto &objects = immortal<std::map<uintptr_t, Ref<Object>>>();

void add_object(const Ref<Object> &object, const char *kind, Context *context, uintptr_t handle = 0);
void destroy(Ref<Object> object);
// Destroys an object of the current context that nothing may be using.
void destroy_idle(const Ref<Object> &object);
Ref<Object> find_object(uintptr_t handle, const char *kind);

template <class T> Ref<T> create(Context *context) {
    auto object = std::make_shared<T>();
    add_object(object, T::KIND, context);
    return object;
}

template <class T, class Handle> Ref<T> lookup(Handle handle) {
    return std::static_pointer_cast<T>(find_object((uintptr_t)handle, T::KIND));
}

// ---- Memory (memory.cpp)

// A range that the device can reach. Its handle is its address.
struct Memory : Object {
    size_t size = 0;
    CUdevice device = 0;
    bool host = false, accessible = true;
    unsigned flags = 0;
    uintptr_t pages = 0;  // the pages that it owns in the arena, if any
    unsigned long long id = 0;
    Ref<Object> source;
    void on_destroy() override;
};

// Exported memory is a file in lavapipe's format, so that each side imports the other's.
struct MemoryFile {
    int descriptor = -1;
    size_t offset = 0, size = 0;
    static MemoryFile create(size_t size);
    static MemoryFile open(int descriptor);
};

uintptr_t reserve_pages(size_t size, size_t alignment = 4096);
void release_pages(uintptr_t pages);
bool in_arena(uintptr_t address);
Ref<Memory> add_memory(const char *kind, Context *context, uintptr_t address, size_t size);
Ref<Memory> allocate(const char *kind, size_t size);
Ref<Memory> memory_at(uintptr_t address);

// ---- Streams (streams.cpp)

// Everything that had been put in a stream at some moment.
struct Mark {
    Ref<Stream> stream;
    uint64_t count = 0;
    bool reached() const;
};

struct Operation {
    std::function<void(const bool *abandoned)> run;  // on the stream's thread, without the lock
    std::vector<Ref<Object>> uses = {};
    std::vector<Mark> after = {};
};

struct Stream : Object {
    static constexpr auto KIND = "stream";
    unsigned long long id = 0;
    unsigned flags = 0;
    int priority = 0;
    std::deque<Operation> queue;
    uint64_t enqueued = 0, finished = 0;
    bool abandoned = false;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    pthread_t capturer = 0;
};

Ref<Stream> new_stream(Context &context, bool counted);
Ref<Stream> stream_of(CUstream handle);
Mark enqueue(const Ref<Stream> &stream, Operation operation);
void wait_for(const Mark &mark);
std::vector<Mark> pending_work(const Context *context);
// Waits for all of a context's streams. With `abandon`, what has not started is dropped and waits give up.
void drain(const Context *context, bool abandon = false);

// ---- Capture (capture.cpp)

void refuse_if_capturing(Stream &stream);
// For calls that may synchronize, which spoil captures in any stream.
void refuse_during_capture();
void refuse_context_capture(const Context *context);
