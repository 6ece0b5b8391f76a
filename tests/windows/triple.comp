#version 460
layout(local_size_x = 4) in;
layout(binding = 0) buffer Values { float x[]; };
void main() { x[gl_LocalInvocationIndex] *= 3; }
