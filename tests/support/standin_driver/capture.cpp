// Stream capture: its status, and the calls that spoil it. Captured work is dropped; graphs cannot be launched.
#include <algorithm>

#include "driver.h"

struct Graph : Object {
    static constexpr auto KIND = "graph";
};

static auto &captures = immortal<std::vector<Ref<Stream>>>();
static thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Condition> static Stream *find_capture(Condition matches) {
    for (auto &stream : captures)
        if (objects.count(stream->handle) && matches(*stream)) return stream.get();
    return nullptr;
}

static void spoil(Stream *capture, CUresult code) {
    if (!capture) return;
    capture->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    REJECT(code, "the call invalidates a stream capture");
}

static Stream *capture_blocking(const Stream &stream) {
    if (&stream != stream.context->legacy.get()) return nullptr;
    return find_capture([&](Stream &s) { return s.context == stream.context && !(s.flags & CU_STREAM_NON_BLOCKING); });
}

void refuse_if_capturing(Stream &stream) {
    if (stream.capture) spoil(&stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    spoil(capture_blocking(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void refuse_during_capture() {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    auto forbids = [](Stream &s) {
        if (s.capturer == pthread_self()) return s.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return s.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    };
    spoil(find_capture(forbids), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void refuse_context_capture(const Context *context) {
    spoil(find_capture([&](Stream &s) { return s.context == context; }), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

API(cuStreamBeginCapture, 10010, CUstream handle, CUstreamCaptureMode mode) {
    auto stream = stream_of(handle);
    require(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    captures.push_back(stream);
}

API(cuStreamEndCapture, 10000, CUstream handle, CUgraph *graph) {
    auto stream = stream_of(handle);
    require(stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    bool valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    captures.erase(std::find(captures.begin(), captures.end(), stream));
    *graph = valid ? (CUgraph)create<Graph>(nullptr)->handle : nullptr;
    require(valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

API(cuStreamIsCapturing, 10000, CUstream handle, CUstreamCaptureStatus *status) {
    auto stream = stream_of(handle);
    require(!capture_blocking(*stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = stream->capture;
}

API(cuThreadExchangeStreamCaptureMode, 10010, CUstreamCaptureMode *mode) { std::swap(*mode, thread_mode); }
API(cuGraphDestroy, 10000, CUgraph graph) { destroy(lookup<Graph>(graph)); }
