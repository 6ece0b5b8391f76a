#version 450
layout(local_size_x = WIDTH) in;
layout(binding = 0) readonly buffer Attended { float attended[]; };
layout(binding = 1) buffer Total { float total[]; };

void main() { total[gl_GlobalInvocationID.x] += attended[gl_GlobalInvocationID.x]; }
