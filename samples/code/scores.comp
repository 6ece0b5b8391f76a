#version 450
// One group for each query, and one invocation for each key.
layout(local_size_x = TOKENS) in;
layout(binding = 0) readonly buffer Queries { float queries[]; };
layout(binding = 1) readonly buffer Keys { float keys[]; };
layout(binding = 2) writeonly buffer Scores { float scores[]; };

void main() {
    uint query = gl_WorkGroupID.x, key = gl_LocalInvocationID.x;
    float sum = 0;
    for (uint i = 0; i < WIDTH; i++) sum += queries[query * WIDTH + i] * keys[key * WIDTH + i];
    scores[query * TOKENS + key] = sum / sqrt(WIDTH);
}
