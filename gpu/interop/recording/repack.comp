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
    float black[3];     // its sum is the value of black, to more digits than one float has
    float scale;
};

// An element of up to four bytes, or the low half of a larger one.
uint bits(uint at) {
    uint word = source.words[at / 4];
    return itemsize < 4 ? bitfieldExtract(word, int(at % 4 * 8), int(itemsize * 8)) : word;
}

// Three floats whose sum is a number with 64 binary digits, the first of which is worth 2 to the `exponent`.
vec3 split(bool negative, uint high, uint low, int exponent) {
    if (exponent < -126) return vec3(0);
    vec3 digits = vec3(high >> 8, (high & 0xff) << 16 | low >> 16, low & 0xffff);
    precise vec3 parts = ldexp(digits, ivec3(-23, -47, -63));
    parts *= uintBitsToFloat(exponent + 127 << 23);
    return negative ? -parts : parts;
}

vec3 from_integer(uint high, uint low) {
    bool negative = kind == SIGNED && int(high) < 0;
    if (negative) high = ~high + uint(low == 0), low = -low;
    if ((high | low) == 0) return vec3(0);
    int exponent = high != 0 ? 32 + findMSB(high) : findMSB(low), shift = 31 - exponent % 32;
    if (high == 0) high = low, low = 0;
    return split(negative, high << shift | low >> 1 >> 31 - shift, low << shift, exponent);
}

vec3 from_double(uint high, uint low) {
    int exponent = int(bitfieldExtract(high, 20, 11)) - 1023;
    bool is_nan = exponent == 1024 && (high << 12 | low) != 0;
    if (exponent > 127) return vec3(uintBitsToFloat(high & 0x80000000 | (is_nan ? 0x7fc00000 : 0x7f800000)), 0, 0);
    return split(int(high) < 0, 0x80000000 | high << 11 | low >> 21, low << 11, exponent);
}

vec3 number(uint at) {
    uint raw = bits(at), high = itemsize == 8 ? source.words[at / 4 + 1] : 0;
    if (kind == SIGNED && itemsize < 8) raw = bitfieldExtract(int(raw), 0, int(itemsize * 8)), high = int(raw) >> 31;
    if (kind <= SIGNED) return itemsize < 4 ? vec3(int(raw), 0, 0) : from_integer(high, raw);
    if (itemsize == 8) return from_double(high, raw);
    return vec3(kind == HALF ? unpackHalf2x16(raw).x : uintBitsToFloat(kind == BFLOAT ? raw << 16 : raw), 0, 0);
}

uint element(uint at) {
    if (at >= end) return 0;
    if (kind == COPY) return bits(at);
    vec3 value = number(at);
    // In this order the large parts cancel first, so a value near black keeps its last digits.
    precise float above = value.x - black[0] + value.y - black[1] + value.z - black[2];
    return isnan(value.x) ? 0 : uint(clamp(above * scale + 0.5, 0.0, 255.0));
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
