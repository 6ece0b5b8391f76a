// Streams. Each runs its operations in order on a thread that lasts while it has any.
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "driver.h"

static auto &busy_streams = immortal<std::set<Ref<Stream>>>();  // destroyed ones too: their work still runs
static unsigned delay_microseconds = 0;

bool Mark::reached() const { return !stream || stream->finished >= count; }

static void run_stream(Ref<Stream> stream) {
    sigset_t signals;  // Ctrl-C must reach the program's own threads
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    std::lock_guard<std::mutex> hold(driver_lock);
    while (!stream->queue.empty()) {
        Operation &operation = stream->queue.front();
        for (Mark &mark : operation.after)
            progress.wait(driver_lock, [&] { return mark.reached() || stream->abandoned; });
        if (operation.run && !stream->abandoned) {
            unsigned delay = delay_microseconds;
            driver_lock.unlock();
            if (delay) usleep(delay);
            operation.run(&stream->abandoned);
            driver_lock.lock();
        }
        for (auto &object : operation.uses)
            if (object) object->pending--;
        stream->queue.pop_front();
        stream->finished++;
        progress.notify_all();
    }
    busy_streams.erase(stream);
}

// The legacy stream and the blocking streams of its context wait for each other.
static std::vector<Mark> implicit_waits(const Ref<Stream> &stream) {
    std::vector<Mark> marks;
    auto &legacy = stream->context->legacy;
    for (auto &other : busy_streams) {
        bool blocking = !((other->flags | stream->flags) & CU_STREAM_NON_BLOCKING);
        if (blocking && other->context == stream->context && (other == legacy) != (stream == legacy))
            marks.push_back({other, other->enqueued});
    }
    return marks;
}

Mark enqueue(const Ref<Stream> &stream, Operation operation) {
    require(stream->capture != CU_STREAM_CAPTURE_STATUS_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream->capture) return {};
    refuse_if_capturing(*stream);
    for (Mark &mark : implicit_waits(stream)) operation.after.push_back(mark);
    for (auto &object : operation.uses)
        if (object) object->pending++;
    stream->queue.push_back(std::move(operation));
    if (busy_streams.insert(stream).second) std::thread(run_stream, stream).detach();
    return {stream, ++stream->enqueued};
}

void wait_for(const Mark &mark) {
    progress.wait(driver_lock, [&] { return mark.reached(); });
    check_sticky();
}

std::vector<Mark> pending_work(const Context *context) {
    std::vector<Mark> marks;
    for (auto &stream : busy_streams)
        if (stream->context == context) marks.push_back({stream, stream->enqueued});
    return marks;
}

void drain(const Context *context, bool abandon) {
    auto marks = pending_work(context);
    for (Mark &mark : marks)
        if (abandon) __atomic_store_n(&mark.stream->abandoned, true, __ATOMIC_SEQ_CST);
    progress.notify_all();
    for (Mark &mark : marks) progress.wait(driver_lock, [&] { return mark.reached(); });
}

Ref<Stream> new_stream(Context &context, bool counted) {
    static unsigned long long last_id = 0;
    auto stream = std::make_shared<Stream>();
    stream->id = ++last_id;
    stream->counted = counted;
    add_object(stream, Stream::KIND, &context);
    return stream;
}

Ref<Stream> stream_of(CUstream handle) {
    static thread_local std::map<unsigned long long, Ref<Stream>> per_thread;
    if (!handle || handle == CU_STREAM_LEGACY) return current().legacy;
    if (handle == CU_STREAM_PER_THREAD) {
        auto &stream = per_thread[current().id];
        return stream ? stream : stream = new_stream(current(), false);
    }
    check_sticky();
    return lookup<Stream>(handle);
}

API(cuStreamCreateWithPriority, 5050, CUstream *handle, unsigned flags, int priority) {
    require(flags <= CU_STREAM_NON_BLOCKING);
    auto stream = new_stream(current(), true);
    stream->flags = flags;
    stream->priority = std::clamp(priority, -5, 0);
    *handle = (CUstream)stream->handle;
}

API(cuStreamCreate, 2000, CUstream *handle, unsigned flags) { do_cuStreamCreateWithPriority(handle, flags, 0); }

API(cuStreamDestroy, 4000, CUstream handle) {
    check_sticky();
    destroy(lookup<Stream>(handle));
}

API(cuStreamGetPriority, 5050, CUstream handle, int *priority) { *priority = stream_of(handle)->priority; }
API(cuStreamGetFlags, 5050, CUstream handle, unsigned *flags) { *flags = stream_of(handle)->flags; }
API(cuStreamGetCtx, 9020, CUstream handle, CUcontext *context) { *context = (CUcontext)stream_of(handle)->context; }
API(cuStreamGetDevice, 12080, CUstream handle, CUdevice *device) { *device = stream_of(handle)->context->device; }
API(cuStreamGetId, 12000, CUstream handle, unsigned long long *id) { *id = stream_of(handle)->id; }

API_VERSION(cuStreamGetCtx, _v2, 12050, CUstream handle, CUcontext *context, CUgreenCtx *green) {
    if (context) do_cuStreamGetCtx(handle, context);
    if (green) *green = nullptr;
}

static std::vector<Mark> work_before(CUstream handle) {
    auto stream = stream_of(handle);
    refuse_if_capturing(*stream);
    refuse_during_capture();
    auto marks = stream == stream->context->legacy ? implicit_waits(stream) : std::vector<Mark>();
    marks.push_back({stream, stream->enqueued});
    return marks;
}

API(cuStreamQuery, 2000, CUstream handle) {
    for (Mark &mark : work_before(handle)) require(mark.reached(), CUDA_ERROR_NOT_READY);
}

API(cuStreamSynchronize, 2000, CUstream handle) {
    for (Mark &mark : work_before(handle)) wait_for(mark);
}

API(cuLaunchHostFunc, 10000, CUstream handle, CUhostFn function, void *data) {
    enqueue(stream_of(handle), {[=](auto) { function(data); }});
}

template <class Condition> static void poll(const bool *abandoned, Condition done) {
    while (!done() && !__atomic_load_n(abandoned, __ATOMIC_SEQ_CST)) usleep(200);
}

static Ref<Memory> word_at(CUdeviceptr address, size_t size) {
    auto memory = memory_at(address);
    require(memory && memory->accessible && address % size == 0);
    return memory;
}

template <class T> static void write_value(CUstream handle, CUdeviceptr address, T value) {
    auto write = [=](auto) { __atomic_store_n((T *)address, value, __ATOMIC_SEQ_CST); };
    enqueue(stream_of(handle), {write, {word_at(address, sizeof(T))}});
}

template <class T> static void wait_value(CUstream handle, CUdeviceptr address, T value, unsigned flags) {
    auto satisfied = [=] {
        T now = __atomic_load_n((T *)address, __ATOMIC_SEQ_CST);
        switch (flags & 3) {
        case CU_STREAM_WAIT_VALUE_GEQ: return std::make_signed_t<T>(now - value) >= 0;
        case CU_STREAM_WAIT_VALUE_EQ: return now == value;
        case CU_STREAM_WAIT_VALUE_AND: return (now & value) != 0;
        default: return T(~(now | value)) != 0;
        }
    };
    enqueue(stream_of(handle), {[=](auto abandoned) { poll(abandoned, satisfied); }, {word_at(address, sizeof(T))}});
}

API(cuStreamWriteValue32, 11070, CUstream s, CUdeviceptr at, cuuint32_t value, unsigned) { write_value(s, at, value); }
API(cuStreamWriteValue64, 11070, CUstream s, CUdeviceptr at, cuuint64_t value, unsigned) { write_value(s, at, value); }
API(cuStreamWaitValue32, 11070, CUstream s, CUdeviceptr at, cuuint32_t v, unsigned how) { wait_value(s, at, v, how); }
API(cuStreamWaitValue64, 11070, CUstream s, CUdeviceptr at, cuuint64_t v, unsigned how) { wait_value(s, at, v, how); }

static auto &latches = immortal<std::deque<bool>>();

// Stops a stream at its present end. Returns the latch to open, or null if there is no such stream.
CONTROL bool *standin_hold(CUstream handle, CUdevice device) try {
    std::lock_guard<std::mutex> hold(driver_lock);
    auto stream = handle && handle != CU_STREAM_LEGACY ? lookup<Stream>(handle) : device_at(device).primary->legacy;
    require(bool(stream));
    bool *open = &latches.emplace_back(false);
    enqueue(stream,
            {[=](auto abandoned) { poll(abandoned, [=] { return __atomic_load_n(open, __ATOMIC_SEQ_CST); }); }});
    return open;
} catch (CUresult) {
    return nullptr;
}

CONTROL void standin_set_delay(unsigned microseconds) {
    std::lock_guard<std::mutex> hold(driver_lock);
    delay_microseconds = microseconds;
}
