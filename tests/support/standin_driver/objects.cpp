// The table of live objects. Handles other than addresses are never reused, so stale ones are always recognised.
#include "driver.h"

constexpr uintptr_t FIRST_HANDLE = 0x10000, HANDLE_STEP = 16;
static uintptr_t next_handle = FIRST_HANDLE;

void add_object(const Ref<Object> &object, const char *kind, Context *context, uintptr_t handle) {
    object->kind = kind;
    object->context = context;
    object->handle = handle ? handle : next_handle += HANDLE_STEP;
    objects[object->handle] = object;
    if (object->counted) journal_live(kind, 1);
}

void destroy(Ref<Object> object) {
    auto found = objects.find(object->handle);
    if (found == objects.end() || found->second != object) return;
    objects.erase(found);
    if (object->counted) journal_live(object->kind, -1);
    object->on_destroy();
}

void destroy_idle(const Ref<Object> &object) {
    check_sticky();
    if (object->context) expect_current(object->context, object->kind);
    if (object->pending) {
        journal_violation("the %s is destroyed while work that uses it is pending", object->kind);
        // Its pages must stay until then, or the report would be a crash.
        if (std::dynamic_pointer_cast<Memory>(object)) progress.wait(driver_lock, [&] { return !object->pending; });
    }
    destroy(object);
}

Ref<Object> find_object(uintptr_t handle, const char *kind) {
    auto found = objects.find(handle);
    if (found != objects.end() && !strcmp(found->second->kind, kind)) return found->second;
    if (found == objects.end() && handle > FIRST_HANDLE && handle <= next_handle && handle % HANDLE_STEP == 0)
        REJECT(CUDA_ERROR_INVALID_HANDLE, "the %s is used after it was destroyed", kind);
    REJECT(CUDA_ERROR_INVALID_HANDLE, "%#lx is no %s", handle, kind);
}
