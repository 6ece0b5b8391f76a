#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 256) in;
layout(buffer_reference, std430) buffer Words { int v[]; };
layout(push_constant) uniform Arguments { Words x; uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) x.v[i] += 2;
}
