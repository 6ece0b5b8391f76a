// A uniform number in [0, 1), from a permuted congruential generator.
__device__ float uniform(unsigned long long& state) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    unsigned word = ((state >> 18) ^ state) >> 27, turn = state >> 59;
    return ((word >> turn | word << (-turn & 31)) >> 8) / 16777216.0f;
}

// A slice through hydrogen's 4d orbital, 36 Bohr radii to each side, scaled to a peak just under 1.
__device__ float amplitude(float x, float y) {
    float r = 36 * sqrtf(x * x + y * y);
    return 36 * 36 * (2 * x * x - y * y) * (1 - r / 12) * expf(-r / 4) / 8.4f;
}

// Rejection sampling: each point is (x, y, amplitude), and lands where the electron is likely to be.
__global__ void scatter(float* points, int count, int batch) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned long long state = (1ull * batch * count + i) * 0x9E3779B97F4A7C15ull;
    state ^= state >> 29;

    float x, y, psi;
    for (int attempt = 0; attempt < 500; attempt++) {  // about 20 are needed
        x = 2 * uniform(state) - 1, y = 2 * uniform(state) - 1, psi = amplitude(x, y);
        if (uniform(state) < psi * psi) break;
    }
    points[3 * i] = x, points[3 * i + 1] = y, points[3 * i + 2] = psi;
}
