// The floor's cases. It speaks the protocol of ../contender.py, and its sizes are those of ../cases/__init__.py.
//
// Nothing is validated, nothing is signalled unless the other side waits for it, and ownership is transferred in the
// timed parts only where memory changes sides.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>

#include "resources.hpp"

constexpr unsigned WORDS = 256;
constexpr int ROUNDS = 1000;
constexpr int HANDOFFS = 200;
constexpr int COPIES = 20;
constexpr size_t COPY_BYTES = size_t{1} << 30;
constexpr auto REPLAYABLE = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;

static void reply(double figure) { std::cout << "\n=> " << figure << std::endl; }

// Answers each request for a figure, until the case is ended.
template <class Sample> static void serve(Sample sample) {
    reply(0);
    for (std::string request; std::getline(std::cin, request) && request == "next";) reply(sample());
}

template <class Work> static double microseconds(Work work) {
    auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// A kernel and a shader on the same words, both in the queue.
struct InQueue {
    const Gpu &gpu;
    SharedBuffer x{gpu, WORDS * sizeof(int)};
    VkCuFunctionNVX add = gpu.queue_kernel("add");

    void round(VkCommandBuffer commands, int amount = 1) const {
        gpu.launch(commands, add, 1, x.address, amount, WORDS);
        compute_barrier(commands);
        gpu.add_two(commands, x.address, WORDS);
        compute_barrier(commands);
    }

    // Microseconds a round, given what submits all of them and the total that they must leave.
    template <class Submit> double time(int total, Submit submit) const {
        x.fill(0);
        x.move_to_vulkan();
        double elapsed = microseconds([&] {
            submit();
            gpu.wait_for_queue();
        });
        x.move_to_cuda();
        x.expect(total);
        return elapsed / ROUNDS;
    }
};

static void recorded(const Gpu &gpu) {
    InQueue job{gpu};
    Commands pool(gpu);
    VkCommandBuffer all = pool.record(0, [&](VkCommandBuffer commands) {
        for (int i = 0; i < ROUNDS; i++) job.round(commands);
    });
    serve([&] { return job.time(3 * ROUNDS, [&] { gpu.submit(all); }); });
}

// Simultaneous use may cost the driver something, so a command buffer for each round is tried too.
static void submitted(const Gpu &gpu) {
    InQueue job{gpu};
    Commands pool(gpu, ROUNDS + 1);
    auto round = [&](VkCommandBuffer commands) { job.round(commands); };
    std::vector<VkCommandBuffer> same(ROUNDS, pool.record(REPLAYABLE, round)), separate(ROUNDS);
    for (VkCommandBuffer &commands : separate) commands = pool.record(0, round);
    auto time = [&](const std::vector<VkCommandBuffer> &rounds) {
        return job.time(3 * ROUNDS, [&] {
            for (VkCommandBuffer commands : rounds) gpu.submit(commands);
        });
    };
    serve([&] { return std::min(time(same), time(separate)); });
}

// Two pools take turns, so that only one submit in a batch needs a fence.
static void rerecorded(const Gpu &gpu) {
    constexpr int BATCH = 50;
    static_assert(ROUNDS % BATCH == 0);
    InQueue job{gpu};
    Commands pools[] = {Commands(gpu, BATCH), Commands(gpu, BATCH)};
    VkFence fences[2];
    VkFenceCreateInfo info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, nullptr, VK_FENCE_CREATE_SIGNALED_BIT};
    for (VkFence &fence : fences) CHECK(vkCreateFence(gpu.device, &info, nullptr, &fence));
    auto submit_all = [&] {
        for (int i = 0; i < ROUNDS; i++) {
            int turn = i / BATCH % 2;
            if (i % BATCH == 0) {
                CHECK(vkWaitForFences(gpu.device, 1, &fences[turn], VK_TRUE, UINT64_MAX));
                CHECK(vkResetFences(gpu.device, 1, &fences[turn]));
                pools[turn].reset();
            }
            auto round = [&](VkCommandBuffer commands) { job.round(commands, i); };
            VkFence fence = i % BATCH == BATCH - 1 ? fences[turn] : VK_NULL_HANDLE;
            gpu.submit(pools[turn].record(VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, round), fence);
        }
    };
    serve([&] { return job.time(ROUNDS * (ROUNDS - 1) / 2 + 2 * ROUNDS, submit_all); });
    for (VkFence fence : fences) vkDestroyFence(gpu.device, fence, nullptr);
}

// A kernel on the stream, then a Vulkan command, on the same words.
struct Handoff {
    const Gpu &gpu;
    SharedBuffer x{gpu, WORDS * sizeof(int)};
    CUfunction add = gpu.stream_kernel("add");
    Turns turns{gpu};
    Commands pool{gpu};

    template <class Body> VkCommandBuffer record(Body body) {
        return pool.record(REPLAYABLE, [&](VkCommandBuffer commands) {
            x.acquire(commands);
            body(commands);
            x.release(commands);
        });
    }

    double time(VkCommandBuffer commands) {
        x.fill(0);
        double elapsed = microseconds([&] {
            for (int i = 0; i < HANDOFFS; i++) {
                turns.stream_waits_for_queue();
                gpu.launch(add, 1, x.pointer, 1, WORDS);
                turns.submit_after_stream(commands);
            }
            gpu.wait_for_queue();
        });
        return elapsed / HANDOFFS;
    }
};

static void stream_then_shader(const Gpu &gpu) {
    Handoff job{gpu};
    VkCommandBuffer shade = job.record([&](VkCommandBuffer commands) { gpu.add_two(commands, job.x.address, WORDS); });
    serve([&] {
        double figure = job.time(shade);
        job.x.expect(3 * HANDOFFS);
        return figure;
    });
}

static void stream_then_copy(const Gpu &gpu) {
    Handoff job{gpu};
    SharedBuffer target(gpu, WORDS * sizeof(int));
    VkCommandBuffer copy = job.record([&](VkCommandBuffer commands) {
        VkBufferCopy all{0, 0, WORDS * sizeof(int)};
        vkCmdCopyBuffer(commands, job.x.buffer, target.buffer, 1, &all);
    });
    serve([&] {
        target.fill(0);
        target.move_to_vulkan();
        double figure = job.time(copy);
        target.move_to_cuda();
        target.expect(HANDOFFS);
        return figure;
    });
}

// The copy kernel on fresh random data.
struct Bandwidth {
    static constexpr unsigned QUADS = COPY_BYTES / 16, WORD_BLOCKS = COPY_BYTES / sizeof(int) / BLOCK;
    const Gpu &gpu;
    SharedBuffer source{gpu, COPY_BYTES}, target{gpu, COPY_BYTES}, intact{gpu, sizeof(int)};
    unsigned seed = 0;

    // GB/s read and written, given what makes the copies and returns its microseconds.
    template <class Copy> double measure(Copy copy) {
        gpu.launch(gpu.stream_kernel("write_noise"), WORD_BLOCKS, source.pointer, ++seed);
        intact.fill(0);
        double elapsed = copy();
        gpu.launch(gpu.stream_kernel("count_intact_blocks"), WORD_BLOCKS, target.pointer, seed, intact.pointer);
        intact.expect(WORD_BLOCKS);
        return 2.0 * COPY_BYTES * COPIES / elapsed / 1e3;
    }
};

static void bandwidth_in_queue(const Gpu &gpu) {
    Bandwidth job{gpu};
    VkCuFunctionNVX kernel = gpu.queue_kernel("copy");
    Commands pool(gpu);
    VkCommandBuffer copies = pool.record(0, [&](VkCommandBuffer commands) {
        for (int i = 0; i < COPIES; i++) {
            gpu.launch(commands, kernel, job.QUADS / BLOCK, job.source.address, job.target.address, job.QUADS);
            compute_barrier(commands);
        }
    });
    auto copy = [&] {
        job.source.move_to_vulkan();
        job.target.move_to_vulkan();
        double elapsed = microseconds([&] {
            gpu.submit(copies);
            gpu.wait_for_queue();
        });
        job.source.move_to_cuda();
        job.target.move_to_cuda();
        return elapsed;
    };
    serve([&] { return job.measure(copy); });
}

static void bandwidth_on_stream(const Gpu &gpu) {
    Bandwidth job{gpu};
    CUfunction kernel = gpu.stream_kernel("copy");
    auto copies = [&] {
        for (int i = 0; i < COPIES; i++)
            gpu.launch(kernel, job.QUADS / BLOCK, job.source.pointer, job.target.pointer, job.QUADS);
        gpu.wait_for_stream();
    };
    serve([&] { return job.measure([&] { return microseconds(copies); }); });
}

static void share_and_free(const Gpu &gpu) {
    constexpr int TIMES = 20;
    serve([&] {
        double elapsed = microseconds([&] {
            for (int i = 0; i < TIMES; i++) SharedBuffer buffer(gpu, 4096);
        });
        SharedBuffer buffer(gpu, 4096);
        buffer.fill(7);
        buffer.expect(7);
        return elapsed / TIMES;
    });
}

int main(int count, char **arguments) {
    if (count != 2) fail("usage: floor graphics|compute|transfer");
    const std::map<std::string, void (*)(const Gpu &)> cases{
        {"recorded", recorded},
        {"submitted", submitted},
        {"rerecorded", rerecorded},
        {"stream_then_shader", stream_then_shader},
        {"stream_then_copy", stream_then_copy},
        {"bandwidth_in_queue", bandwidth_in_queue},
        {"bandwidth_on_stream", bandwidth_on_stream},
        {"share_and_free", share_and_free},
    };
    const Gpu gpu(arguments[1]);
    reply(0);
    for (std::string name; std::getline(std::cin, name); reply(0)) {
        if (!cases.count(name)) fail("there is no case " + name);
        cases.at(name)(gpu);
    }
    std::_Exit(0);
}
