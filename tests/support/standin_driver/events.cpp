// Events: marks in streams, with the time at which they were reached.
#include <chrono>

#include "driver.h"

using Clock = std::chrono::steady_clock;

struct Event : Object {
    static constexpr auto KIND = "event";
    unsigned flags = 0;
    Mark mark;
    Ref<Clock::time_point> time;  // a new one for each record, since an earlier one may still be pending
};

static Ref<Event> event_of(CUevent handle) {
    check_sticky();
    return lookup<Event>(handle);
}

API(cuEventCreate, 2000, CUevent *handle, unsigned flags) {
    require(flags < 8);
    auto event = create<Event>(&current());
    event->flags = flags;
    journal_log("event", R"("flags":%u)", flags);
    *handle = (CUevent)event->handle;
}

API(cuEventDestroy, 4000, CUevent handle) { destroy(event_of(handle)); }

API(cuEventRecord, 2000, CUevent handle, CUstream stream_handle) {
    auto event = event_of(handle);
    auto stream = stream_of(stream_handle);
    if (event->context != stream->context)
        REJECT(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts");
    auto time = std::make_shared<Clock::time_point>();
    event->mark = enqueue(stream, {[time](auto) { *time = Clock::now(); }});
    event->time = time;
}

API(cuEventRecordWithFlags, 11010, CUevent event, CUstream stream, unsigned) { do_cuEventRecord(event, stream); }

API(cuEventQuery, 2000, CUevent handle) {
    refuse_during_capture();
    require(event_of(handle)->mark.reached(), CUDA_ERROR_NOT_READY);
}

API(cuEventSynchronize, 2000, CUevent handle) {
    refuse_during_capture();
    wait_for(Mark(event_of(handle)->mark));
}

API(cuEventElapsedTime, 2000, float *milliseconds, CUevent first, CUevent last) {
    auto start = event_of(first), end = event_of(last);
    require(start->time && end->time, CUDA_ERROR_INVALID_HANDLE);
    require(!((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_HANDLE);
    require(start->mark.reached() && end->mark.reached(), CUDA_ERROR_NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
}

API_VERSION(cuEventElapsedTime, _v2, 12080, float *milliseconds, CUevent first, CUevent last) {
    do_cuEventElapsedTime(milliseconds, first, last);
}

API(cuStreamWaitEvent, 3020, CUstream stream, CUevent event, unsigned flags) {
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    enqueue(stream_of(stream), {nullptr, {}, {event_of(event)->mark}});
}

API(cuCtxRecordEvent, 12050, CUcontext context_handle, CUevent handle) {
    auto event = event_of(handle);
    Context *context = context_handle ? (Context *)context_handle : &current();
    if (event->context != context) REJECT(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
    refuse_context_capture(context);
    // A stream that nobody else sees gathers the others' work without holding any of them up.
    auto gatherer = new_stream(*context, false);
    gatherer->flags = CU_STREAM_NON_BLOCKING;
    auto time = event->time = std::make_shared<Clock::time_point>();
    event->mark = enqueue(gatherer, {[time](auto) { *time = Clock::now(); }, {}, pending_work(context)});
    destroy(gatherer);
}
