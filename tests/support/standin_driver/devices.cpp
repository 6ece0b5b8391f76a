// The machine, as standin.environment() describes it.
#include <sstream>

#include "driver.h"

static auto &devices = immortal<std::vector<Device>>();

static std::vector<std::string> listed(const char *text) {
    std::vector<std::string> items;
    std::istringstream stream(text ? text : "");
    for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
    return items;
}

// `description` is like "6f1c...-...:90".
static void add_device(const std::string &description) {
    Device device{{}, atoi(description.c_str() + description.find(':') + 1), new Context};
    const char *digits = description.c_str();
    for (char &byte : device.uuid.bytes) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", (unsigned char *)&byte);
        digits += 2;
    }
    device.primary->device = devices.size();
    device.primary->primary = true;
    devices.push_back(device);
}

static void find_devices() {
    auto installed = listed(getenv("VKCUDA_STANDIN_DEVICES"));
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible)
        for (auto &description : installed) add_device(description);
    for (auto &name : listed(visible)) {
        size_t i = 0;
        while (i < installed.size() && name != std::to_string(i) && ("GPU-" + installed[i]).find(name) != 0) i++;
        if (i == installed.size()) break;
        add_device(installed[i]);
    }
}

int driver_version() {
    const char *version = getenv("VKCUDA_STANDIN_VERSION");
    return version ? atoi(version) : 13000;
}

Device &device_at(CUdevice ordinal) {
    require(ordinal >= 0 && size_t(ordinal) < devices.size(), CUDA_ERROR_INVALID_DEVICE);
    return devices[ordinal];
}

API(cuInit, 2000, unsigned flags) {
    require(!flags);
    if (!initialised) find_devices();
    require(!devices.empty(), CUDA_ERROR_NO_DEVICE);
    initialised = true;
}

API(cuDriverGetVersion, 2020, int *version) { *version = driver_version(); }
API(cuDeviceGetCount, 2000, int *count) { *count = devices.size(); }
API(cuDeviceGet, 2000, CUdevice *device, int ordinal) { *device = device_at(ordinal).primary->device; }
// As under MIG, the first version names the whole card, which is not the device.
API(cuDeviceGetUuid, 9020, CUuuid *uuid, CUdevice device) {
    *uuid = device_at(device).uuid;
    uuid->bytes[15] ^= 0x80;
}
API_VERSION(cuDeviceGetUuid, _v2, 11040, CUuuid *uuid, CUdevice device) { *uuid = device_at(device).uuid; }

API(cuDeviceGetName, 2000, char *name, int size, CUdevice device) {
    snprintf(name, size, "NVIDIA Stand-in %02X", (unsigned char)device_at(device).uuid.bytes[0]);
}

API(cuDeviceTotalMem, 3020, size_t *bytes, CUdevice device) {
    device_at(device);
    *bytes = TOTAL_MEMORY;
}

API(cuDeviceGetPCIBusId, 4010, char *id, int size, CUdevice device) {
    snprintf(id, size, "0000:%02X:00.0", (unsigned char)device_at(device).uuid.bytes[0]);
}

// It starts with a zero byte, at which cuda.bindings truncates.
API(cuDeviceGetLuid, 10000, char *luid, unsigned *node_mask, CUdevice device) {
    memcpy(luid, device_at(device).uuid.bytes, 8);
    luid[0] = 0;
    *node_mask = 1;
}

// Every Direct3D device is on the last CUDA device, so that assuming the first shows.
API(cuD3D11GetDevices, 3020, unsigned *count, CUdevice *found, unsigned capacity, void *d3d_device, int list) {
    require(d3d_device && capacity);
    journal_log("d3d11 device", R"("pointer":%lu,"list":%d)", (uintptr_t)d3d_device, list);
    *count = 1;
    *found = devices.size() - 1;
}

API(cuDeviceGetAttribute, 2000, int *value, CUdevice_attribute attribute, CUdevice device) {
    int target = device_at(device).target;
#define ATTRIBUTE(name, result) \
    case CU_DEVICE_ATTRIBUTE_##name: *value = result; break
    switch (attribute) {
        ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, target / 10);
        ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, target % 10);
        ATTRIBUTE(MAX_THREADS_PER_BLOCK, 1024);
        ATTRIBUTE(MAX_BLOCK_DIM_X, 1024);
        ATTRIBUTE(MAX_BLOCK_DIM_Y, 1024);
        ATTRIBUTE(MAX_BLOCK_DIM_Z, 64);
        ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX);
        ATTRIBUTE(MAX_GRID_DIM_Y, 65535);
        ATTRIBUTE(MAX_GRID_DIM_Z, 65535);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_SHARED);
        ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, RESERVED_SHARED);
        ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 65536);
        ATTRIBUTE(WARP_SIZE, 32);
        ATTRIBUTE(MULTIPROCESSOR_COUNT, 132);
        ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, 2048);
        ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, 32);
        ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, MAX_SHARED + RESERVED_SHARED);
        ATTRIBUTE(MAX_PITCH, INT32_MAX);
        ATTRIBUTE(TEXTURE_ALIGNMENT, 512);
        ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1);
        ATTRIBUTE(UNIFIED_ADDRESSING, 1);
        ATTRIBUTE(CONCURRENT_KERNELS, 1);
        ATTRIBUTE(COOPERATIVE_LAUNCH, 1);
        ATTRIBUTE(STREAM_PRIORITIES_SUPPORTED, 1);
        ATTRIBUTE(HOST_REGISTER_SUPPORTED, 1);
        ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1);
        ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS, 1);
        ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1);
        ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1);
        ATTRIBUTE(TIMELINE_SEMAPHORE_INTEROP_SUPPORTED, 1);
    default: require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX); *value = 0;
    }
#undef ATTRIBUTE
}
