// Two sets of ripples that cross. Each vertex has six floats: a position and a normal.
__global__ void wave(float* vertices, int side, float time) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= side || row >= side) return;
    float x = 2.0f * column / (side - 1) - 1, y = 2.0f * row / (side - 1) - 1;

    float height = 0, slope_x = 0, slope_y = 0;
    for (int sign = -1; sign <= 1; sign += 2) {
        float dx = x - 0.4f * sign, r = sqrtf(dx * dx + y * y + 0.002f);
        float size = 0.11f * expf(-1.8f * r), phase = 22 * r - time;
        float slope = size * (22 * cosf(phase) - 1.8f * sinf(phase)) / r;
        height += size * sinf(phase);
        slope_x += slope * dx;
        slope_y += slope * y;
    }

    float* vertex = vertices + 6 * (row * side + column);
    vertex[0] = x, vertex[1] = y, vertex[2] = height;
    vertex[3] = -slope_x, vertex[4] = -slope_y, vertex[5] = 1;
}
