// Draws a scene at half size, and doubles it with an exported network in the same command buffer, at two resolutions.
// Usage: engine upscaler.bin picture.ppm
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>

#include "renderer.hpp"
#include "upscaler.h"

static void expect(VkcudaStatus status) {
    if (status.code != VKCUDA_SUCCESS) throw std::runtime_error(status.message);
}

// The first GPU that can run the export, with what it must have enabled.
static VkcudaRequirements choose_gpu(VkcudaVulkan& vulkan, const std::vector<VkPhysicalDevice>& gpus) {
    VkcudaRequirements needs;
    VkcudaStatus status{VKCUDA_ERROR_GPU, "there is no GPU", VK_SUCCESS};
    for (size_t i = 0; i < gpus.size() && status.code != VKCUDA_SUCCESS; i++) {
        vulkan.physical_device = gpus[i];
        status = upscaler_requirements(&vulkan, &needs);
    }
    expect(status);
    return needs;
}

// The root of the mean squared difference from `truth`, for a picture that is `scale` times smaller.
static double error(const Picture& picture, const Picture& truth, int scale) {
    double sum = 0;
    for (int plane = 0; plane < 3; plane++)
        for (int y = 0; y < truth.height; y++)
            for (int x = 0; x < truth.width; x++)
                sum += std::pow(picture.at(plane, y / scale, x / scale) - truth.at(plane, y, x), 2);
    return std::sqrt(sum / (3.0 * truth.width * truth.height));
}

static void save(const Picture& picture, const char* path) {
    std::ofstream file(path, std::ios::binary);
    file << "P6\n" << picture.width << " " << picture.height << "\n255\n";
    for (int y = 0; y < picture.height; y++)
        for (int x = 0; x < picture.width; x++)
            for (int plane = 0; plane < 3; plane++)
                file.put(char(std::lround(255 * std::clamp(picture.at(plane, y, x), 0.f, 1.f))));
    if (!file.flush()) throw std::runtime_error("the picture cannot be written");
}

int main(int count, char** words) try {
    if (count != 3) throw std::runtime_error("usage: engine upscaler.bin picture.ppm");
    std::ifstream file(words[1], std::ios::binary);
    std::vector<char> data(std::istreambuf_iterator<char>(file), {});

    Instance instance;
    UpscalerCreateInfo info{};
    info.vulkan.get_instance_proc_addr = vkGetInstanceProcAddr, info.vulkan.instance = instance.handle;
    VkcudaRequirements needs = choose_gpu(info.vulkan, instance.gpus());
    Renderer renderer(info.vulkan.physical_device, {needs.extensions, needs.extension_count},
                      needs.features.cudaKernelLaunchFeatures ? &needs.features : nullptr);

    info.vulkan.device = renderer.device, info.vulkan.queue = renderer.queue, info.vulkan.queue_family = renderer.family;
    info.data = data.data(), info.data_size = data.size();
    info.max_height = 360, info.max_width = 640;
    Upscaler upscaler;
    expect(upscaler_create(&info, &upscaler));

    bool is_better = true;
    for (int height : {180, 360}) {
        int width = height * 16 / 9;
        Picture low = renderer.picture(width, height);
        Picture high = renderer.picture(2 * width, 2 * height), truth = renderer.picture(2 * width, 2 * height);
        renderer.frame([&](VkCommandBuffer commands) {
            renderer.draw(commands, low, 1);
            UpscalerArguments arguments{.low = low.address, .high = high.address, .height = height, .width = width};
            expect(upscaler_record(upscaler, commands, &arguments));
            renderer.draw(commands, truth, 3);
        });
        double before = error(low, truth, 2), after = error(high, truth, 1);
        std::printf("%d x %d: the error falls from %.3f to %.3f\n", high.width, high.height, before, after);
        is_better &= after < 0.8 * before;
        save(high, words[2]);
    }
    upscaler_destroy(upscaler);
    if (!is_better) throw std::runtime_error("the upscaled picture is not closer to the scene than its input is");
    std::puts("Checked: at both sizes, the upscaled picture is closer to the scene than its input is.");
} catch (const std::exception& failure) {
    std::fprintf(stderr, "engine: %s\n", failure.what());
    return 1;
}
