// Textures and surfaces. Texture coordinates run from 0 to 1, as they do for a bridge's images on a GPU.
#include "../include/floats.h"
#include "../include/memory.h"
#include "worker.h"

namespace __vkcuda {

static const char* const shape_names[] = {
    "1D", "2D", "3D", "layered 1D", "layered 2D", "cubemap", "layered cubemap",
};

// One mip level of one layer.
struct Level {
    char* texels;
    i32 width, height, depth;
};

// A blend of floats, or the bits of integers.
union Channels {
    float values[4];
    Texel texel;
};

static i32 clamped(i32 x, i32 size) { return x < 0 ? 0 : x < size ? x : size - 1; }
static u32 texel_bytes(const Image& image) { return image.channels * image.channel_bytes; }

static bool fits(const Image& image, Shape shape) {
    if (image.height == 1 && (shape == Shape::line || shape == Shape::lines))
        shape = shape == Shape::line ? Shape::plane : Shape::planes;
    const bool has_faces = image.shape == Shape::cube || image.shape == Shape::cubes;
    return shape == image.shape || (!image.is_texture && has_faces && shape == Shape::planes);
}

static const Image& find_image(u64 handle, Shape shape, bool as_texture, u32 place) {
    const Job& job = worker->launch.job;
    const char* use = as_texture ? "texture" : "surface";
    for (const Image* image = job.images; image < job.images + job.image_count; ++image) {
        if (image->handle != handle) continue;
        if (image->is_texture != as_texture)
            fail(kernel_error, "%s: it needs a %s: pass %s", line_at(place), use,
                 as_texture ? "image.texture(), not the image" : "the image, not its texture()");
        if (!fits(*image, shape))
            fail(kernel_error, "%s: it uses a %s image as a %s %s", line_at(place), shape_names[u32(image->shape)],
                 shape_names[u32(shape)], use);
        return *image;
    }
    fail(kernel_error, "%s: 0x%llx is not a %s that this launch was given", line_at(place), handle, use);
}

static Level level_of(const Image& image, u32 level, u32 layer) {
    char* start = image.texels;
    for (u32 i = 0;; ++i) {
        const auto halved = [i](u32 size) { return i32(size >> i ? size >> i : 1); };
        const Level found{start, halved(image.width), halved(image.height), halved(image.depth)};
        const u64 bytes = u64(found.width) * found.height * found.depth * texel_bytes(image);
        if (i == level) return {start + layer * bytes, found.width, found.height, found.depth};
        start += image.layers * bytes;
    }
}

// Negative for the border.
static i32 addressed(const Image& image, i32 x, i32 size) {
    if (x >= 0 && x < size) return x;
    if (image.address == Image::clamp || image.shape >= Shape::cube) return clamped(x, size);
    if (image.address == Image::border) return -1;
    const i32 period = image.address == Image::mirror ? 2 * size : size, within = (x % period + period) % period;
    return within < size ? within : period - 1 - within;
}

static float from_srgb(float x) { return x <= 0.04045f ? x / 12.92f : __builtin_powf((x + 0.055f) / 1.055f, 2.4f); }

static Channels read_texel(const Image& image, const Level& level, i32 x, i32 y, i32 z) {
    Channels read{};
    x = addressed(image, x, level.width), y = addressed(image, y, level.height), z = addressed(image, z, level.depth);
    if ((x | y | z) < 0) return read;
    const char* texel = level.texels + ((u64(z) * level.height + y) * level.width + x) * texel_bytes(image);
    const u32 bits = 8 * image.channel_bytes;
    read.texel.bits[3] = image.normalized || image.kind == 'f' ? __builtin_bit_cast(u32, 1.f) : 1;
    for (u32 i = 0; i < image.channels; ++i, texel += image.channel_bytes) {
        u32& raw = read.texel.bits[i];
        raw = bits == 8 ? load<u8, 1>(texel)[0] : bits == 16 ? load<u16, 1>(texel)[0] : load<u32, 1>(texel)[0];
        if (image.kind == 'i') raw = extract_bits(i32(raw), 0, bits);
        if (image.kind == 'f' && bits == 16) read.values[i] = widen<10>(raw);
        if (image.kind == 'f' || !image.normalized) continue;
        const float value = greater(i32(raw) / float((1 << (bits - (image.kind == 'i'))) - 1), -1.f);
        read.values[i] = image.srgb && i < 3 ? from_srgb(value) : value;
    }
    return read;
}

// The texel before a position, and the weight of the one after it, which has 8 bits as on a GPU.
struct Between {
    i32 before;
    float weight;

    explicit Between(float position) {
        const float rounded = whole(position * 256, Rounding::rn) / 256;
        before = to_integer<i32>(lesser(rounded, 1e9f), Rounding::rd);
        weight = clamped_to_unit(rounded - before);
    }

    float weight_of(i32 step) const { return step ? weight : 1 - weight; }
};

static Channels filtered(const Image& image, const Level& level, Point<float> at) {
    const auto texel_at = [](float position) { return to_integer<i32>(position, Rounding::rd); };
    const Point<float> scaled{at.x * level.width, at.y * level.height, at.z * level.depth};
    if (!image.linear) return read_texel(image, level, texel_at(scaled.x), texel_at(scaled.y), texel_at(scaled.z));
    const Between x(scaled.x - 0.5f), y(scaled.y - 0.5f), z(scaled.z - 0.5f);
    Channels sum{};
    for (i32 corner = 0; corner < 8; ++corner) {
        const i32 i = corner & 1, j = corner >> 1 & 1, k = corner >> 2;
        const float weight = x.weight_of(i) * y.weight_of(j) * z.weight_of(k);
        if (weight == 0) continue;
        const Channels texel = read_texel(image, level, x.before + i, y.before + j, z.before + k);
        for (u32 channel = 0; channel < 4; ++channel) sum.values[channel] += weight * texel.values[channel];
    }
    return sum;
}

// Makes `at` a point within the layer that is returned. An axis that the shape lacks is at its middle.
static u32 locate(const Image& image, Shape shape, u32 layer, Point<float>& at) {
    if (shape < Shape::cube) {
        if (shape != Shape::volume) at.z = 0.5f;
        if (shape == Shape::line || shape == Shape::lines) at.y = 0.5f;
        return clamped(layer, image.layers);
    }
    const float x = magnitude(at.x), y = magnitude(at.y), z = magnitude(at.z);
    const u32 face = z >= x && z >= y ? 4 + (at.z < 0) : y >= x ? 2 + (at.y < 0) : at.x < 0;
    const float across[] = {-at.z, at.z, at.x, at.x, at.x, -at.x}, down[] = {-at.y, -at.y, at.z, -at.z, -at.y, -at.y};
    const float major = greater(x, greater(y, z));
    at = {(across[face] / major + 1) / 2, (down[face] / major + 1) / 2, 0.5f};
    return clamped(layer, image.layers / 6) * 6 + face;
}

Texel sample(u64 handle, Shape shape, u32 place, u32 layer, Point<float> at, float level) {
    const Image& image = find_image(handle, shape, true, place);
    layer = locate(image, shape, layer, at);
    level = lesser(greater(level, 0.f), image.levels - 1.f);
    if (!image.linear) return filtered(image, level_of(image, level + 0.5f, layer), at).texel;
    const Between levels(level);
    Channels blend = filtered(image, level_of(image, levels.before, layer), at);
    if (levels.weight == 0) return blend.texel;
    const Channels coarser = filtered(image, level_of(image, levels.before + 1, layer), at);
    for (u32 i = 0; i < 4; ++i) blend.values[i] += levels.weight * (coarser.values[i] - blend.values[i]);
    return blend.texel;
}

Texel gather(u64 handle, Shape shape, u32 place, u32 layer, Point<float> at, u32 channel) {
    const Image& image = find_image(handle, shape, true, place);
    const Level level = level_of(image, 0, locate(image, shape, layer, at));
    const Between x(at.x * level.width - 0.5f), y(at.y * level.height - 0.5f);
    const auto corner = [&](i32 i, i32 j) { return read_texel(image, level, x.before + i, y.before + j, 0).texel.bits[channel]; };
    return {corner(0, 1), corner(1, 1), corner(1, 0), corner(0, 0)};
}

float level_for(u64 handle, Shape shape, u32 place, Point<float> along_x, Point<float> along_y) {
    const Image& image = find_image(handle, shape, true, place);
    if (shape >= Shape::cube) fail(unsupported, "%s: the cpu route does not cover gradients on a cubemap", line_at(place));
    const auto squared = [&](Point<float> slope) {
        const float x = slope.x * image.width, y = slope.y * image.height, z = slope.z * image.depth;
        return x * x + y * y + z * z;
    };
    return __builtin_log2f(greater(squared(along_x), squared(along_y))) / 2;
}

char* surface_bytes(u64 handle, Shape shape, u32 place, u32 layer, Point<i32> at, u32 size, Beyond beyond) {
    const Image& image = find_image(handle, shape, false, place);
    const i32 row = image.width * texel_bytes(image);
    if (at.x % i32(size) || i32(size) > row)
        fail(kernel_error, "%s: a surface's x counts bytes, and %d is not the place of %u of them", line_at(place), at.x, size);
    const Point<i32> inside{clamped(at.x / i32(size), row / size) * i32(size), clamped(at.y, image.height), clamped(at.z, image.depth)};
    if (beyond != Beyond::clamp && (inside.x != at.x || inside.y != at.y || inside.z != at.z || layer >= image.layers)) {
        if (beyond == Beyond::zero) return nullptr;
        fail(kernel_error, "%s: byte %d of row %d, at depth %d in layer %u, is outside a surface of %u x %u texels",
             line_at(place), at.x, at.y, at.z, layer, image.width, image.height);
    }
    return level_of(image, 0, clamped(layer, image.layers)).texels + (u64(inside.z) * image.height + inside.y) * row + inside.x;
}

}  // namespace __vkcuda
