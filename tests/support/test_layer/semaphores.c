/* Semaphores. Lavapipe exports none, so a shared one is a real timeline that is kept equal to a counter in shared
   memory (timeline.h): one thread carries values in, another carries them out, and host calls do both at once.
   The validation layer loses track of a timeline that two threads use together, so they take turns, and waits poll. */
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "layer.h"
#include "timeline.h"

typedef struct {
    Device *device;
    VkSemaphore handle;
    bool is_timeline, exportable, stopping;
    uint64_t signalled, awaited; /* the highest values submitted through this device */
    Timeline *shared;
    int descriptor;
    pthread_t carries_in, carries_out;
    pthread_cond_t submitted;
} Semaphore;

/* The layers below take their state apart at exit, so the threads must stop calling them first. */
static pthread_rwlock_t running = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pid_t process;

static void stop_threads_at_exit(void) {
    if (getpid() == process) pthread_rwlock_wrlock(&running);
}

void lock_timelines(Device *device) {
    if (device->shares_semaphores) pthread_mutex_lock(&device->timeline_lock);
}

void unlock_timelines(Device *device) {
    if (device->shares_semaphores) pthread_mutex_unlock(&device->timeline_lock);
}

static Semaphore *semaphore_of(Device *device, VkSemaphore handle) {
    Object *object = find_object(device, "VkSemaphore", ID(handle));
    if (!object) journal_violation("the VkSemaphore is used after it was destroyed");
    return object ? object->details : NULL;
}

static uint64_t real_value(Semaphore *s) {
    uint64_t value = 0;
    s->device->next.GetSemaphoreCounterValue(s->device->handle, s->handle, &value);
    return value;
}

static void signal_real(Semaphore *s, uint64_t value) {
    VkSemaphoreSignalInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, s->handle, value};
    s->device->next.SignalSemaphore(s->device->handle, &info);
}

/* Returns the value, which a shared semaphore now has on both sides. */
static uint64_t equalise(Semaphore *s) {
    lock_timelines(s->device);
    uint64_t outside = s->shared ? timeline_value(s->shared) : 0, inside = real_value(s);
    if (outside > inside) signal_real(s, outside);
    else if (s->shared && (!s->device->lost || inside <= s->signalled)) timeline_signal(s->shared, inside);
    unlock_timelines(s->device);
    return outside > inside ? outside : inside;
}

static void *carry_in(void *semaphore) {
    Semaphore *s = semaphore;
    for (uint64_t seen = 0; seen < UINT64_MAX && timeline_wait(s->shared, seen + 1, &s->stopping);) {
        pthread_rwlock_rdlock(&running);
        seen = equalise(s);
        pthread_rwlock_unlock(&running);
    }
    return NULL;
}

static void pause_for(int *polls) { usleep(++*polls < 50 ? 20 : 500); }

static void *carry_out(void *semaphore) {
    Semaphore *s = semaphore;
    for (int polls = 0;; pause_for(&polls)) {
        lock_timelines(s->device);
        for (; !s->stopping && s->signalled <= timeline_value(s->shared); polls = 0)
            pthread_cond_wait(&s->submitted, &s->device->timeline_lock);
        bool stopping = s->stopping;
        unlock_timelines(s->device);
        if (stopping) return NULL;
        pthread_rwlock_rdlock(&running);
        equalise(s);
        pthread_rwlock_unlock(&running);
    }
}

/* Takes the descriptor if it succeeds. */
static bool start_sharing(Semaphore *s, int descriptor) {
    Timeline *shared = timeline_open(descriptor);
    if (shared && shared->binary) timeline_close(shared), shared = NULL;
    if (!shared) return false;
    s->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 512);
    close(descriptor);
    s->shared = shared;
    timeline_promise(shared, s->signalled);
    equalise(s);
    if (!__atomic_exchange_n(&process, getpid(), __ATOMIC_SEQ_CST)) atexit(stop_threads_at_exit);

    sigset_t all, before; /* Ctrl-C must reach the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_create(&s->carries_in, NULL, carry_in, s);
    pthread_create(&s->carries_out, NULL, carry_out, s);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return true;
}

void stop_sharing(Object *semaphore) {
    Semaphore *s = semaphore->details;
    if (!s->shared) return;
    lock_timelines(s->device);
    __atomic_store_n(&s->stopping, true, __ATOMIC_SEQ_CST);
    pthread_cond_signal(&s->submitted);
    unlock_timelines(s->device);
    timeline_wake(s->shared);
    pthread_join(s->carries_in, NULL);
    pthread_join(s->carries_out, NULL);
    if (equalise(s) < s->signalled) journal_violation("the VkSemaphore is destroyed while a signal is pending");
    timeline_close(s->shared);
    close(s->descriptor);
    s->shared = NULL;
    s->stopping = false;
}

bool note_submitted(Device *device, Point point, bool signal) {
    Semaphore *s = semaphore_of(device, point.semaphore);
    if (!s || !s->is_timeline) return false;
    lock_timelines(s->device);
    uint64_t *highest = signal ? &s->signalled : &s->awaited;
    if (point.value > *highest) *highest = point.value;
    if (s->shared) timeline_promise(s->shared, s->signalled);
    pthread_cond_signal(&s->submitted);
    unlock_timelines(s->device);
    return true;
}

bool is_pending(Device *device, Point point) {
    Object *object = find_object(device, "VkSemaphore", ID(point.semaphore));
    if (!object || device->lost) return false;
    Semaphore *s = object->details;
    return s->signalled >= point.value && equalise(s) < point.value;
}

static void release_wait(Object *object, void *unused) {
    if (strcmp(object->kind, "VkSemaphore")) return;
    Semaphore *s = object->details;
    lock_timelines(s->device);
    if (s->awaited > s->signalled && s->awaited > real_value(s)) signal_real(s, s->awaited);
    unlock_timelines(s->device);
}

void release_waits(Device *device) { each_object(device, release_wait, NULL); }

VkResult CreateSemaphore(VkDevice handle, const VkSemaphoreCreateInfo *info, const VkAllocationCallbacks *allocator,
                         VkSemaphore *out) {
    ENTER(handle, "vkCreateSemaphore", FALLIBLE);
    VkSemaphoreCreateInfo below = *info;
    Hidden export = {0};
    if (device->shares_semaphores) export = hide_struct(&below, VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO);
    result = device->next.CreateSemaphore(handle, &below, allocator, out);
    restore_struct(export);
    if (result) return result;
    const VkSemaphoreTypeCreateInfo *type = find_struct(info, VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO);
    *(Semaphore *)track(device, "VkSemaphore", ID(*out), sizeof(Semaphore))->details = (Semaphore){
        .device = device,
        .handle = *out,
        .is_timeline = type && type->semaphoreType == VK_SEMAPHORE_TYPE_TIMELINE,
        .exportable = export.found && ((VkExportSemaphoreCreateInfo *)export.found)->handleTypes,
        .submitted = PTHREAD_COND_INITIALIZER,
    };
    return VK_SUCCESS;
}

void DestroySemaphore(VkDevice handle, VkSemaphore semaphore, const VkAllocationCallbacks *allocator) {
    ENTER_VOID(handle, "vkDestroySemaphore");
    Object *object = find_object(device, "VkSemaphore", ID(semaphore));
    if (object) stop_sharing(object);
    if (untrack(device, "VkSemaphore", ID(semaphore))) device->next.DestroySemaphore(handle, semaphore, allocator);
}

VkResult GetSemaphoreCounterValue(VkDevice handle, VkSemaphore semaphore, uint64_t *out) {
    ENTER(handle, "vkGetSemaphoreCounterValue", NOTICES_LOSS);
    Semaphore *s = semaphore_of(device, semaphore);
    if (!s) return VK_ERROR_UNKNOWN;
    if (!device->shares_semaphores) return device->next.GetSemaphoreCounterValue(handle, semaphore, out);
    *out = equalise(s);
    return VK_SUCCESS;
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

static VkResult poll_semaphores(Device *device, const VkSemaphoreWaitInfo *info) {
    uint32_t reached = 0;
    for (uint32_t i = 0; i < info->semaphoreCount; i++) {
        Semaphore *s = semaphore_of(device, info->pSemaphores[i]);
        if (!s) return VK_ERROR_UNKNOWN;
        reached += equalise(s) >= info->pValues[i];
    }
    return reached >= (info->flags & VK_SEMAPHORE_WAIT_ANY_BIT ? 1 : info->semaphoreCount) ? VK_SUCCESS : VK_TIMEOUT;
}

VkResult WaitSemaphores(VkDevice handle, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    ENTER(handle, "vkWaitSemaphores", FALLIBLE | NOTICES_LOSS);
    uint64_t start = nanoseconds();
    int polls = 0;
    if (!device->shares_semaphores) result = device->next.WaitSemaphores(handle, info, timeout);
    else
        while ((result = poll_semaphores(device, info)) == VK_TIMEOUT && !device->lost &&
               nanoseconds() - start < timeout)
            pause_for(&polls);
    return device->lost ? VK_ERROR_DEVICE_LOST : result;
}

VkResult SignalSemaphore(VkDevice handle, const VkSemaphoreSignalInfo *info) {
    ENTER(handle, "vkSignalSemaphore", FALLIBLE);
    Semaphore *s = semaphore_of(device, info->semaphore);
    if (!s) return VK_ERROR_UNKNOWN;
    if (device->lost && info->value <= equalise(s)) return VK_SUCCESS; /* release_waits got there first */
    if (s->shared && info->value <= equalise(s)) {
        journal_violation("the value %lu does not exceed the current one", info->value);
        return VK_ERROR_UNKNOWN;
    }
    lock_timelines(device);
    result = device->next.SignalSemaphore(handle, info);
    unlock_timelines(device);
    if (s->shared) equalise(s);
    return result;
}

VkResult GetSemaphoreFdKHR(VkDevice handle, const VkSemaphoreGetFdInfoKHR *info, int *out) {
    ENTER(handle, "vkGetSemaphoreFdKHR", FALLIBLE);
    if (!device->shares_semaphores) return device->next.GetSemaphoreFdKHR(handle, info, out);
    Semaphore *s = semaphore_of(device, info->semaphore);
    if (!s || !s->is_timeline) return VK_ERROR_FEATURE_NOT_PRESENT;
    if (!s->exportable || info->handleType != VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT) {
        journal_violation("the semaphore was not created for export as this handle type");
        return VK_ERROR_UNKNOWN;
    }
    lock_layer();
    bool shared = s->shared || start_sharing(s, timeline_create(0, false));
    unlock_layer();
    *out = shared ? fcntl(s->descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    return *out < 0 ? VK_ERROR_TOO_MANY_OBJECTS : VK_SUCCESS;
}

VkResult ImportSemaphoreFdKHR(VkDevice handle, const VkImportSemaphoreFdInfoKHR *info) {
    ENTER(handle, "vkImportSemaphoreFdKHR", FALLIBLE);
    if (!device->shares_semaphores) return device->next.ImportSemaphoreFdKHR(handle, info);
    Semaphore *s = semaphore_of(device, info->semaphore);
    if (!s || !s->is_timeline || s->shared) return VK_ERROR_INVALID_EXTERNAL_HANDLE;
    if (info->flags & VK_SEMAPHORE_IMPORT_TEMPORARY_BIT) journal_violation("a timeline cannot be imported temporarily");
    return start_sharing(s, info->fd) ? VK_SUCCESS : VK_ERROR_INVALID_EXTERNAL_HANDLE;
}
