#version 460
// Gathers the elements of a strided array into a contiguous one of five axes, a word for each invocation.
// It ships compiled, so that it needs no compiler. After a change, run this in its folder:
//   glslangValidator -g --target-env vulkan1.2 repack.comp -o repack.spv
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 256) in;

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Source { uint words[]; };
layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Target { uint words[]; };

// COPY keeps an element's bits. The others read it as a number, and write a byte from black to white.
const uint COPY = 0, UNSIGNED = 1, SIGNED = 2, HALF = 3, BFLOAT = 4, FLOAT = 5;

layout(push_constant) uniform Push {
    Source source;
    Target target;
    uint words;
    uint sizes[5];
    int strides[5];     // in bytes, as are the next three
    uint first, end;    // what lies from `end` on reads as zero
    uint itemsize;
    uint channels;      // how much of the last axis the source has
    uint fill;          // the rest of it
    uint kind;
    float black, scale;
};

// An element of up to four bytes, or the low half of a larger one.
uint bits(uint at) {
    uint word = source.words[at / 4];
    return itemsize < 4 ? bitfieldExtract(word, int(at % 4 * 8), int(itemsize * 8)) : word;
}

float wide(uint low, uint high) {
    if (kind == UNSIGNED) return float(high) * 4294967296.0 + float(low);
    if (kind == SIGNED) return float(int(high) + int(low >> 31)) * 4294967296.0 + float(int(low));
    int exponent = int(bitfieldExtract(high, 20, 11)) - 1023 + 127;
    uint fraction = bitfieldExtract(high, 0, 20) << 3 | low >> 29;
    if (exponent == 2047 - 1023 + 127) return uintBitsToFloat(high & 0x80000000 | 0x7f800000 | min(fraction | low, 1));
    return exponent <= 0 ? 0.0 : uintBitsToFloat(high & 0x80000000 | min(exponent, 254) << 23 | fraction);
}

float number(uint at) {
    uint raw = bits(at);
    if (itemsize == 8) return wide(raw, source.words[at / 4 + 1]);
    if (kind == UNSIGNED) return float(raw);
    if (kind == SIGNED) return float(int(raw << 32 - itemsize * 8) >> 32 - itemsize * 8);
    return kind == HALF ? unpackHalf2x16(raw).x : uintBitsToFloat(kind == BFLOAT ? raw << 16 : raw);
}

uint element(uint at) {
    if (at >= end) return 0;
    if (kind == COPY) return bits(at);
    float value = number(at);
    return isnan(value) ? 0 : uint(clamp((value - black) * scale + 0.5, 0.0, 255.0));
}

void main() {
    uint word = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * 256 + gl_LocalInvocationIndex;
    if (word >= words) return;
    uint width = kind == COPY ? itemsize : 1, rest = word * (4 / width), index[5];
    for (int axis = 4; axis >= 0; axis--) {
        index[axis] = rest % sizes[axis];
        rest /= sizes[axis];
    }
    uint result = 0;
    for (uint byte = 0; byte < 4; byte += width) {
        uint at = first;
        for (int axis = 0; axis < 5; axis++) at += index[axis] * strides[axis];
        result |= (index[4] < channels ? element(at) : fill) << byte * 8;
        for (int axis = 4; axis >= 0 && ++index[axis] == sizes[axis]; axis--) index[axis] = 0;
    }
    target.words[word] = result;
}
