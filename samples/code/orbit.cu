// A number in (0, 1) that depends only on the star and the stream.
__device__ float chance(unsigned star, unsigned stream) {
    unsigned h = star * 8 + stream;
    for (int i = 0; i < 3; i++) h = (h ^ h >> 16) * 0x45d9f3bu;
    return ((h >> 9) + 0.5f) / 8388608;
}

// Stars on ellipses, each turned a little further than the one inside it: spiral arms appear where they crowd.
// Each star has five floats: x, y, red, green and blue.
__global__ void orbit(float* stars, int count, float time) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    float radius = -0.19f * logf(chance(i, 0) * chance(i, 1));
    float angle = 6.2832f * chance(i, 2) + time / (radius + 0.2f), turn = 8 * radius + 0.6f * chance(i, 3);
    float along = radius * cosf(angle), across = 0.72f * radius * sinf(angle);
    float x = along * cosf(turn) - across * sinf(turn), y = along * sinf(turn) + across * cosf(turn);

    float core = expf(-6 * radius), light = 0.2f + 3 * powf(chance(i, 4), 60);
    float* star = stars + 5 * i;
    star[0] = 0.9f * x, star[1] = y - 0.35f * x;
    star[2] = light * (0.35f + 0.75f * core), star[3] = light * 0.55f, star[4] = light * (1.15f - 0.9f * core);
}
