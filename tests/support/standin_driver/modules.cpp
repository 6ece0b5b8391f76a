// Modules, their functions and globals, and launches, which a hook in Python may carry out.
#include <sys/mman.h>

#include "driver.h"

// Called without the lock, with a JSON request. Returns 0, or a sticky error.
using Hook = int (*)(const char *request);
static Hook hook;
static int hooks_running;

static void call_hook(const std::string &request) {
    Hook function = hook;
    if (!function) return;
    hooks_running++;
    driver_lock.unlock();
    int code = function(request.c_str());
    driver_lock.lock();
    hooks_running--;
    if (code) sticky_error = CUresult(code);
    progress.notify_all();
}

CONTROL void standin_set_hook(Hook function) {
    std::lock_guard<std::mutex> hold(driver_lock);
    hook = function;
    progress.wait_for(driver_lock, std::chrono::seconds(5), [] { return !hooks_running; });
}

struct Function : Object {
    static constexpr auto KIND = "function";
    uintptr_t module = 0;
    std::string name;
    ImageKernel kernel{};
    bool described = false, prepared = false;
    int max_dynamic_shared = 0;
};

struct Module : Object {
    static constexpr auto KIND = "module";
    Image image{};
    std::string data;
    std::map<std::string, Ref<Function>> functions;
    std::map<std::string, Ref<Memory>> globals;
    ~Module() { image_free(&image); }
    void on_destroy() override {
        for (auto &[name, function] : functions) destroy(function);
        for (auto &[name, memory] : globals) destroy(memory);
    }
};

static int newest_isa() {
    int major = driver_version() / 1000, minor = driver_version() % 1000 / 10;
    return (major - 4) * 10 + (major == 12 && minor == 9 ? 8 : minor);
}

// A log's size arrives in the slot of its value, which then receives the number of bytes used.
static void write_log(const char *text, CUjit_option buffer, CUjit_option size, unsigned count, CUjit_option *options,
                      void **values) {
    char *out = nullptr;
    void **capacity = nullptr;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == buffer) out = (char *)values[i];
        if (options[i] == size) capacity = &values[i];
    }
    if (!out || !capacity || !*capacity) return;
    snprintf(out, (unsigned)(uintptr_t)*capacity, "%s", text);
    *capacity = (void *)strlen(out);
}

API(cuModuleLoadDataEx, 2010, CUmodule *handle, const void *data, unsigned count, CUjit_option *options,
    void **values) {
    Context &context = current();
    require(data);
    auto module = std::make_shared<Module>();
    Image &image = module->image;
    ImageVerdict verdict = image_read(&image, data, SIZE_MAX, device_at(context.device).target, newest_isa());

    std::string given;
    for (unsigned i = 0; i < count; i++) {
        require(options[i] >= 0 && options[i] < CU_JIT_NUM_OPTIONS);
        given += (i ? ",[" : "[") + std::to_string(options[i]) + "," + std::to_string((uintptr_t)values[i]) + "]";
    }
    journal_log("module", R"("device":%d,"format":"%s","options":[%s])", context.device, image_format_name(&image),
                given.c_str());
    write_log("", CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, count, options, values);
    write_log(image.log, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, count, options, values);
    require(verdict != IMAGE_DAMAGED, CUDA_ERROR_INVALID_IMAGE);
    require(verdict != IMAGE_BAD_PTX, CUDA_ERROR_INVALID_PTX);
    require(verdict != IMAGE_NEWER_ISA, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    require(verdict != IMAGE_WRONG_TARGET, CUDA_ERROR_NO_BINARY_FOR_GPU);

    module->data.assign((const char *)data, image.size);
    for (ImageGlobal *global = image.globals; global < image.globals + image.global_count; global++) {
        if (!global->size) continue;
        auto memory = module->globals[global->name] = allocate("module global", global->size);
        memcpy((void *)memory->handle, global->initial, global->size);
    }
    add_object(module, Module::KIND, &context);
    *handle = (CUmodule)module->handle;
}

API(cuModuleLoadData, 2000, CUmodule *handle, const void *data) { do_cuModuleLoadDataEx(handle, data, 0, 0, 0); }
API(cuModuleLoadFatBinary, 2000, CUmodule *handle, const void *data) { do_cuModuleLoadData(handle, data); }

API(cuModuleUnload, 2000, CUmodule handle) {
    auto module = lookup<Module>(handle);
    refuse_during_capture();
    if (module->pending) journal_violation("the module is destroyed while work that uses it is pending");
    drain(module->context);
    destroy_idle(module);
    call_hook(R"({"do":"unload","module":)" + std::to_string(module->handle) + "}");
}

static Ref<Module> module_of(CUmodule handle) {
    current();
    auto module = lookup<Module>(handle);
    expect_current(module->context, Module::KIND);
    return module;
}

API(cuModuleGetFunction, 2000, CUfunction *handle, CUmodule module_handle, const char *name) {
    auto module = module_of(module_handle);
    const ImageKernel *kernel = image_kernel(&module->image, name);
    require(kernel || module->image.format == IMAGE_FATBIN, CUDA_ERROR_NOT_FOUND);
    auto &function = module->functions[name];
    if (!function) {
        function = std::make_shared<Function>();
        function->counted = false;
        function->module = module->handle;
        function->name = name;
        function->described = kernel;
        function->kernel.max_threads = 1024;
        if (kernel) function->kernel = *kernel;
        function->max_dynamic_shared = DEFAULT_SHARED - function->kernel.static_shared;
        add_object(function, Function::KIND, module->context);
    }
    *handle = (CUfunction)function->handle;
}

API(cuModuleGetGlobal, 3020, CUdeviceptr *pointer, size_t *size, CUmodule handle, const char *name) {
    auto module = module_of(handle);
    require(module->globals.count(name), CUDA_ERROR_NOT_FOUND);
    if (pointer) *pointer = module->globals[name]->handle;
    if (size) *size = module->globals[name]->size;
}

API(cuFuncGetAttribute, 2020, int *value, CUfunction_attribute attribute, CUfunction handle) {
    auto function = lookup<Function>(handle);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->kernel.max_threads; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->kernel.static_shared; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function->max_dynamic_shared; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 32; break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = device_at(function->context->device).target; break;
    default: *value = 0;
    }
}

API(cuFuncSetAttribute, 9000, CUfunction handle, CUfunction_attribute attribute, int value) {
    auto function = lookup<Function>(handle);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    require(value >= 0 && value + function->kernel.static_shared <= MAX_SHARED);
    function->max_dynamic_shared = value;
}

API(cuFuncGetParamInfo, 12040, CUfunction handle, size_t index, size_t *offset, size_t *size) {
    const ImageKernel &kernel = lookup<Function>(handle)->kernel;
    require(index < kernel.parameter_count);
    *offset = kernel.parameters[index].offset;
    if (size) *size = kernel.parameters[index].size;
}

static std::string parameter_block(const Function &function, void **parameters, void **extra) {
    const ImageKernel &kernel = function.kernel;
    if (parameters && extra) REJECT(CUDA_ERROR_INVALID_VALUE, "parameters are given in both ways");
    if (!extra) {
        if (kernel.size && !parameters) REJECT(CUDA_ERROR_INVALID_VALUE, "the kernel's parameters are missing");
        std::string block(kernel.size, 0);
        for (unsigned i = 0; i < kernel.parameter_count; i++)
            memcpy(&block[kernel.parameters[i].offset], parameters[i], kernel.parameters[i].size);
        return block;
    }
    const char *buffer = nullptr;
    size_t size = 0;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = (const char *)extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *(size_t *)extra[1];
        else REJECT(CUDA_ERROR_INVALID_VALUE, "unknown key among the extra options");
    }
    if (function.described && size != kernel.size)
        REJECT(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "%zu bytes of parameters for a kernel that takes %u", size,
               kernel.size);
    return size ? std::string(buffer, size) : "";
}

// Adds the memory that parameters point into. A Vulkan address or a host pointer would work here, and not on a GPU.
static void add_pointees(const ImageKernel &kernel, const std::string &block, std::vector<Ref<Object>> &uses) {
    for (unsigned i = 0; i < kernel.parameter_count; i++) {
        uintptr_t value;
        if (kernel.parameters[i].size != sizeof value) continue;
        memcpy(&value, &block[kernel.parameters[i].offset], sizeof value);
        auto memory = memory_at(value) ? memory_at(value) : memory_at(value - 1);
        if (memory && memory->accessible) uses.push_back(memory);
        else if (value >> 40 && !msync((void *)(value & ~4095ul), 1, MS_ASYNC))
            REJECT(CUDA_ERROR_INVALID_VALUE, "parameter %u points to memory that is freed or is not CUDA's", i);
    }
}

static void prepare(const Module &module, Function &function) {
    if (function.prepared || !hook) return;
    std::string globals;
    for (ImageGlobal *global = module.image.globals; global < module.image.globals + module.image.global_count;
         global++)
        if (global->size)
            globals += (globals.empty() ? "[" : ",[") + quoted(global->name) + "," +
                       std::to_string(module.globals.at(global->name)->handle) + "," + std::to_string(global->size) +
                       "," + std::to_string((uintptr_t)global->initial) + "]";
    call_hook(R"({"do":"prepare","module":)" + std::to_string(module.handle) + R"(,"name":)" + quoted(function.name) +
              R"(,"image":)" + std::to_string((uintptr_t)module.data.data()) + R"(,"size":)" +
              std::to_string(module.data.size()) + R"(,"variables":[)" + globals + "]}");
    function.prepared = true;
}

API(cuLaunchKernel, 4000, CUfunction handle, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
    unsigned bz, unsigned shared, CUstream stream_handle, void **parameters, void **extra) {
    Context &context = current();
    auto function = lookup<Function>(handle);
    auto module = lookup<Module>(function->module);
    std::string block = parameter_block(*function, parameters, extra);
    prepare(*module, *function);
    auto stream = stream_of(stream_handle);
    if (function->context != &context || stream->context != &context)
        REJECT(CUDA_ERROR_INVALID_HANDLE, "the wrong context is current for this function or stream");
    require(gx && gy && gz && gx <= INT32_MAX && gy <= 65535 && gz <= 65535);
    require(bx && by && bz && bx <= 1024 && by <= 1024 && bz <= 64 && bx * by * bz <= function->kernel.max_threads);
    require(shared <= unsigned(function->max_dynamic_shared));
    std::vector<Ref<Object>> uses{module};
    add_pointees(function->kernel, block, uses);

    Text text{};
    text_add(&text, R"("module":%lu,"name":%s,"stream":%llu,"geometry":[%u,%u,%u,%u,%u,%u,%u],"parameters":)",
             module->handle, quoted(function->name).c_str(), stream->id, gx, gy, gz, bx, by, bz, shared);
    text_add_hex(&text, block.data(), block.size());
    std::string launch = text.data;
    free(text.data);
    auto run = [launch](auto) {
        std::lock_guard<std::mutex> hold(driver_lock);
        if (!sticky_error) call_hook(R"({"do":"launch",)" + launch + "}");
    };
    enqueue(stream, {run, uses});
    journal_log("launch", "%s", launch.c_str());
}

API(cuLaunchCooperativeKernel, 9000, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
    unsigned by, unsigned bz, unsigned shared, CUstream stream, void **parameters) {
    do_cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, nullptr);
}

API(cuLaunchKernelEx, 11060, const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra) {
    do_cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                      c->sharedMemBytes, c->hStream, parameters, extra);
}
