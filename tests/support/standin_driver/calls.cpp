// What happens around every entry point, and how entry points are found.
#include <pthread.h>

#include "driver.h"

static bool forked = false;
static thread_local bool cleaning_up, met_sticky_error;

static auto &entry_points() {
    static auto &table = immortal<std::map<std::string, std::map<int, void *>>>();
    return table;
}

bool publish(const char *name, int since, void *address) {
    entry_points()[name][since] = address;
    return true;
}

static bool mentions(const char *name, std::initializer_list<const char *> words) {
    for (const char *word : words)
        if (strstr(name, word)) return true;
    return false;
}

static int fork_handlers = pthread_atfork([] { driver_lock.lock(); }, [] { driver_lock.unlock(); },
                                          [] {
                                              forked = initialised;
                                              driver_lock.unlock();
                                          });

CUresult run_call(const char *name, const std::function<void()> &body) {
    std::lock_guard<std::mutex> hold(driver_lock);
    bool always_works = mentions(name, {"cuGetError", "cuDriverGetVersion"});
    cleaning_up = mentions(name, {"Destroy", "Free", "Release", "Unload", "Unmap", "Unregister", "PopCurrent",
                                  "ThreadExchange"});
    met_sticky_error = false;
    try {
        if (int code = journal_call(name, !always_works && !cleaning_up)) fail(CUresult(code));
        if (forked && !always_works) REJECT(CUDA_ERROR_NOT_INITIALIZED, "called in a forked child");
        require(initialised || always_works || !strcmp(name, "cuInit"), CUDA_ERROR_NOT_INITIALIZED);
        body();
        return met_sticky_error ? sticky_error : CUDA_SUCCESS;
    } catch (CUresult code) {
        return code;
    }
}

// Cleaning up reports the error too, but still happens, so that tests can go on to count what is left.
void check_sticky() {
    met_sticky_error = true;
    if (sticky_error && !cleaning_up) fail(sticky_error);
}

CONTROL void standin_set_sticky(int code) {
    std::lock_guard<std::mutex> hold(driver_lock);
    sticky_error = CUresult(code);
}

std::string quoted(const std::string &string) {
    Text text{};
    text_add_quoted(&text, string.c_str());
    std::string result = text.data;
    free(text.data);
    return result;
}

extern "C" EXPORT CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t,
                                            CUdriverProcAddressQueryResult *status) {
    auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *address = nullptr;
    if (auto found = entry_points().find(name); found != entry_points().end()) {
        for (auto [since, function] : found->second)
            if (since <= version && since <= driver_version()) *address = function;
        outcome = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (status) *status = outcome;
    return CUDA_SUCCESS;
}
static bool published_itself = publish("cuGetProcAddress", 12000, (void *)cuGetProcAddress);

// NVRTC asks for the driver's private tables, to use its cache, and calls this without checking that it exists.
extern "C" EXPORT CUresult cuGetExportTable(const void **table, const CUuuid *) {
    *table = nullptr;
    return CUDA_ERROR_NOT_SUPPORTED;
}
