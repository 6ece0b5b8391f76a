#version 450
layout(local_size_x = 256) in;
layout(binding = 0) buffer Values { float x[]; };
layout(push_constant) uniform Push { uint count; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) x[i] -= 100.0;
}
