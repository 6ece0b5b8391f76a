// Primary and created contexts, and each thread's stack of them. A context's handle is its address, never freed.
#include <set>

#include "driver.h"

static thread_local std::vector<Context *> context_stack;
static auto &known_contexts = immortal<std::set<Context *>>();

Context *current_or_null() { return context_stack.empty() ? nullptr : context_stack.back(); }

Context &current() {
    Context *context = current_or_null();
    if (!context) REJECT(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (!context->active) REJECT(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was destroyed or reset");
    check_sticky();
    return *context;
}

void expect_current(const Context *owner, const char *kind) {
    if (!current_or_null()) journal_violation("no context is current");
    else if (current_or_null() != owner) journal_violation("the wrong context is current for this %s", kind);
}

static Context &known(CUcontext handle) {
    require(known_contexts.count((Context *)handle), CUDA_ERROR_INVALID_CONTEXT);
    return *(Context *)handle;
}

// Asking about a context is how one learns that it is gone, so these failures are not violations.
static Context &queried(CUcontext handle) {
    Context &context = known(handle ? handle : (CUcontext)current_or_null());
    require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return context;
}

static void check_context_flags(unsigned flags) {
    unsigned scheduling = flags & CU_CTX_SCHED_MASK;
    require(!(flags & ~CU_CTX_FLAGS_MASK) && !(scheduling & (scheduling - 1)));
}

static void activate(Context &context) {
    static unsigned long long last_id = 0;
    known_contexts.insert(&context);
    context.active = true;
    context.id = ++last_id;
    context.legacy = new_stream(context, false);
}

static void deactivate(Context &context) {
    context.active = false;
    drain(&context, true);
    for (auto &[handle, object] : std::map(objects))
        if (object->context == &context) destroy(object);
    context.legacy = nullptr;
    context.flags = 0;
}

API(cuDevicePrimaryCtxRetain, 7000, CUcontext *handle, CUdevice device) {
    Context &context = *device_at(device).primary;
    if (!context.active) activate(context);
    context.retains++;
    journal_live("primary context retain", 1);
    *handle = (CUcontext)&context;
}

API(cuDevicePrimaryCtxRelease, 11000, CUdevice device) {
    Context &context = *device_at(device).primary;
    if (!context.retains) REJECT(CUDA_ERROR_INVALID_CONTEXT, "the primary context is released more than retained");
    journal_live("primary context retain", -1);
    if (!--context.retains) deactivate(context);
}

API(cuDevicePrimaryCtxReset, 11000, CUdevice device) { deactivate(*device_at(device).primary); }

API(cuDevicePrimaryCtxGetState, 7000, CUdevice device, unsigned *flags, int *active) {
    *flags = device_at(device).primary->flags;
    *active = device_at(device).primary->active;
}

API(cuDevicePrimaryCtxSetFlags, 11000, CUdevice device, unsigned flags) {
    check_context_flags(flags);
    device_at(device).primary->flags = flags;
}

API_VERSION(cuCtxCreate, _v2, 3020, CUcontext *handle, unsigned flags, CUdevice device) {
    device_at(device);
    check_context_flags(flags);
    auto *context = new Context;
    context->device = device;
    context->flags = flags;
    activate(*context);
    context_stack.push_back(context);
    journal_live("context", 1);
    journal_log("context", R"("device":%d,"flags":%u)", device, flags);
    *handle = (CUcontext)context;
}

API_VERSION(cuCtxCreate, _v3, 11040, CUcontext *handle, CUexecAffinityParam *, int, unsigned flags, CUdevice device) {
    do_cuCtxCreate_v2(handle, flags, device);
}

API_VERSION(cuCtxCreate, _v4, 12050, CUcontext *handle, CUctxCreateParams *, unsigned flags, CUdevice device) {
    do_cuCtxCreate_v2(handle, flags, device);
}

API(cuCtxDestroy, 4000, CUcontext handle) {
    Context &context = known(handle);
    if (context.primary) REJECT(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released, never destroyed");
    if (!context.active) REJECT(CUDA_ERROR_INVALID_CONTEXT, "the context is destroyed twice");
    deactivate(context);
    journal_live("context", -1);
    if (current_or_null() == &context) context_stack.pop_back();
}

API(cuCtxPushCurrent, 4000, CUcontext handle) {
    Context &context = known(handle);
    if (!context.active && !context.primary)
        REJECT(CUDA_ERROR_INVALID_CONTEXT, "the context is used after it was destroyed");
    context_stack.push_back(&context);
}

API(cuCtxPopCurrent, 4000, CUcontext *handle) {
    if (context_stack.empty()) REJECT(CUDA_ERROR_INVALID_CONTEXT, "this thread's context stack is empty");
    if (handle) *handle = (CUcontext)context_stack.back();
    context_stack.pop_back();
}

API(cuCtxSetCurrent, 4000, CUcontext handle) {
    if (handle) known(handle);
    if (!context_stack.empty()) context_stack.pop_back();
    if (handle) do_cuCtxPushCurrent(handle);
}

API(cuCtxGetCurrent, 4000, CUcontext *handle) { *handle = (CUcontext)current_or_null(); }
API(cuCtxGetId, 12000, CUcontext handle, unsigned long long *id) { *id = queried(handle).id; }
API(cuCtxGetDevice, 2000, CUdevice *device) { *device = queried(nullptr).device; }
API_VERSION(cuCtxGetDevice, _v2, 13000, CUdevice *device, CUcontext handle) { *device = queried(handle).device; }
API(cuCtxGetFlags, 7000, unsigned *flags) { *flags = queried(nullptr).flags; }

API(cuCtxGetApiVersion, 3020, CUcontext handle, unsigned *version) {
    queried(handle);
    *version = 3020;
}

API(cuCtxGetStreamPriorityRange, 5050, int *least, int *greatest) {
    current();
    if (least) *least = 0;
    if (greatest) *greatest = -5;
}

API_VERSION(cuCtxSynchronize, _v2, 13000, CUcontext handle) {
    Context &context = handle ? queried(handle) : current();
    refuse_context_capture(&context);
    drain(&context);
    check_sticky();
}

API(cuCtxSynchronize, 2000, void) { do_cuCtxSynchronize_v2(nullptr); }

CONTROL int standin_stack_depth() { return context_stack.size(); }
