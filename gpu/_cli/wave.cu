// One leapfrog step of the wave equation. `before` holds the field a step ago, and becomes the field a step ahead.
// The border stays at zero, behind a margin in which `keep` falls below 1 and soaks the waves up.
__global__ void step(float* __restrict__ before, const float* __restrict__ now, const float* __restrict__ stiffness,
                     const float* __restrict__ keep, int2 size, int lamp, float drive) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= size.x - 1 || y >= size.y - 1) return;
    int i = y * size.x + x;
    float curvature = now[i - 1] + now[i + 1] + now[i - size.x] + now[i + size.x] - 4.0f * now[i];
    float speed = (now[i] - before[i] + stiffness[i] * curvature) * keep[i];
    before[i] = now[i] + speed + (i == lamp ? drive : 0.0f);
}
