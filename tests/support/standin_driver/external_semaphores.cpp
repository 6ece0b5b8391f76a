// Imported semaphores. Win32 and Direct3D kinds get a counter of their own, which nothing else signals.
#include <unistd.h>

#include "external.h"

#define SEMAPHORE_TYPE(name) CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_##name

static bool early_waits_allowed = false;

struct Semaphore : Object {
    static constexpr auto KIND = "external semaphore";
    Timeline *timeline = nullptr;
    bool foreign = false;  // signalled by something that is not simulated, so never waited for
    ~Semaphore() { timeline_close(timeline); }
};

API(cuImportExternalSemaphore, 10000, CUexternalSemaphore *handle, const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *d) {
    Context &context = current();
    expect_zeroed(d->reserved);
    int type = d->type;
    require(type >= SEMAPHORE_TYPE(OPAQUE_FD) && type <= SEMAPHORE_TYPE(TIMELINE_SEMAPHORE_WIN32) && !d->flags);
    bool descriptor = type == SEMAPHORE_TYPE(OPAQUE_FD) || type == SEMAPHORE_TYPE(TIMELINE_SEMAPHORE_FD);
    bool kmt = type == SEMAPHORE_TYPE(OPAQUE_WIN32_KMT) || type == SEMAPHORE_TYPE(D3D11_KEYED_MUTEX_KMT);
    bool binary = type <= SEMAPHORE_TYPE(OPAQUE_WIN32_KMT);
    journal_log("import semaphore", R"("type":%d,%s)", type, describe_handle(d->handle, descriptor, kmt).c_str());

    int file = descriptor ? d->handle.fd : timeline_create(0, binary);
    Timeline *timeline = timeline_open(file);
    require(timeline, CUDA_ERROR_UNKNOWN);
    if (bool(timeline->binary) != binary) {
        timeline_close(timeline);
        REJECT(CUDA_ERROR_INVALID_VALUE, "the handle type confuses a binary semaphore with a timeline");
    }
    close(file);
    auto semaphore = create<Semaphore>(&context);
    semaphore->timeline = timeline;
    semaphore->foreign = !descriptor;
    *handle = (CUexternalSemaphore)semaphore->handle;
}

API(cuDestroyExternalSemaphore, 10000, CUexternalSemaphore handle) { destroy_idle(lookup<Semaphore>(handle)); }

template <class Parameters>
static Ref<Semaphore> begin_operation(const char *event, CUexternalSemaphore handle, const Parameters &p,
                                      Stream &stream) {
    auto semaphore = lookup<Semaphore>(handle);
    expect_current(semaphore->context, Semaphore::KIND);
    expect_zeroed(p.reserved);
    require(!p.flags);
    if (stream.capture) journal_violation("a captured semaphore operation would replay a stale value");
    journal_log(event, R"("semaphore":%lu,"value":%llu,"key":%llu,"stream":%llu)", semaphore->handle,
                p.params.fence.value, p.params.keyedMutex.key, stream.id);
    return semaphore;
}

API(cuSignalExternalSemaphoresAsync, 10000, const CUexternalSemaphore *handles,
    const CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS *parameters, unsigned count, CUstream stream_handle) {
    auto stream = stream_of(stream_handle);
    for (unsigned i = 0; i < count; i++) {
        auto semaphore = begin_operation("signal", handles[i], parameters[i], *stream);
        if (semaphore->foreign || stream->capture) continue;
        Timeline *timeline = semaphore->timeline;
        if (timeline->binary && timeline->submitted > timeline->waits)
            journal_violation("a binary semaphore is signalled twice with no wait between");
        uint64_t value = timeline->binary ? timeline->submitted + 1 : parameters[i].params.fence.value;
        // Nothing is left pending once the value shows: whoever sees it may destroy the semaphore.
        auto signal = [semaphore, timeline, value](auto) {
            std::lock_guard<std::mutex> hold(driver_lock);
            semaphore->pending--;
            if (timeline_signal(timeline, value)) return;
            journal_call("a stream's semaphore signal", false);
            journal_violation("the value %lu does not exceed the current %lu", value, timeline_value(timeline));
        };
        enqueue(stream, {signal});
        semaphore->pending++;
        timeline_promise(timeline, value);
    }
}

API(cuWaitExternalSemaphoresAsync, 10000, const CUexternalSemaphore *handles,
    const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *parameters, unsigned count, CUstream stream_handle) {
    auto stream = stream_of(stream_handle);
    for (unsigned i = 0; i < count; i++) {
        auto semaphore = begin_operation("wait", handles[i], parameters[i], *stream);
        if (semaphore->foreign || stream->capture) continue;
        Timeline *timeline = semaphore->timeline;
        uint64_t value = timeline->binary ? ++timeline->waits : parameters[i].params.fence.value;
        if (value > timeline->submitted && (timeline->binary || !early_waits_allowed))
            journal_violation("the wait for %lu comes before its signal was submitted", value);
        enqueue(stream, {[=](auto abandoned) { timeline_wait(timeline, value, abandoned); }, {semaphore}});
    }
}

CONTROL int standin_semaphore_descriptor(uint64_t value, int binary) { return timeline_create(value, binary); }

// Raises the semaphore to at least `value`, and returns where it stands, or -1 for some other descriptor.
CONTROL int64_t standin_semaphore_raise(int descriptor, uint64_t value) {
    Timeline *timeline = timeline_open(descriptor);
    if (!timeline) return -1;
    timeline_signal(timeline, value);
    value = timeline_value(timeline);
    timeline_close(timeline);
    return value;
}

CONTROL void standin_allow_early_waits(int allowed) { early_waits_allowed = allowed; }
