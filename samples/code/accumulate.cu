// Folds a frame of pixels into a running mean, which is kept as the four planes that the network reads.
__global__ void accumulate(const float4 *frame, float *planes, float weight, unsigned pixels) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels) return;
    const float values[] = {frame[i].x, frame[i].y, frame[i].z, frame[i].w};
    for (unsigned plane = 0; plane < 4; plane++) {
        float &mean = planes[plane * pixels + i];
        mean += weight * (values[plane] - mean);
    }
}
