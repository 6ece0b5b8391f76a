__device__ float3 operator-(float4 a, float4 b) { return make_float3(a.x - b.x, a.y - b.y, a.z - b.z); }

// A body's w is its mass. The number of bodies is a multiple of the block.
__global__ void accelerations(const float4* bodies, float3* out, int n, float softening) {
    extern __shared__ float4 tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float3 sum = {0, 0, 0};
    for (int start = 0; start < n; start += blockDim.x) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < blockDim.x; ++j) {
            float3 d = tile[j] - bodies[i];
            float inverse = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + softening);
            float pull = tile[j].w * inverse * inverse * inverse;
            sum.x += pull * d.x, sum.y += pull * d.y, sum.z += pull * d.z;
        }
        __syncthreads();
    }
    out[i] = sum;
}

// One step of diffusion in a cube whose faces stay as they are.
__global__ void diffuse(const double* in, double* out, int n, double rate) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z, i = (z * n + y) * n + x;
    if (max(x, max(y, z)) >= n) return;
    out[i] = in[i];
    if (min(x, min(y, z)) == 0 || max(x, max(y, z)) == n - 1) return;
    out[i] += rate * (in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n] - 6 * in[i]);
}

// One block transforms 2 * blockDim.x points, a power of two.
__global__ void fourier(float2* data) {
    extern __shared__ float2 points[];
    int n = 2 * blockDim.x, t = threadIdx.x;
    for (int i = t; i < n; i += blockDim.x) points[__brev(i) >> (__clz(n) + 1)] = data[i];
    for (int span = 1; span < n; span *= 2) {
        __syncthreads();
        int k = t % span, i = 2 * (t - k) + k;
        float s, c;
        sincospif(-float(k) / span, &s, &c);
        float2 a = points[i], b = points[i + span], turned = {b.x * c - b.y * s, b.x * s + b.y * c};
        points[i] = {a.x + turned.x, a.y + turned.y};
        points[i + span] = {a.x - turned.x, a.y - turned.y};
    }
    __syncthreads();
    for (int i = t; i < n; i += blockDim.x) data[i] = points[i];
}
