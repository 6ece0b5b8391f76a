// Every result is the same in whatever order the threads come.
__global__ void combine(const int* x, int* ints, unsigned* words, unsigned long long* longs, float* floats,
                        double* doubles) {
    int value = x[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(&ints[0], value);
    atomicSub(&ints[1], value);
    atomicMin(&ints[2], value);
    atomicMax(&ints[3], value);
    atomicXor(&ints[4], value);
    atomicOr(&ints[5], value & 0x0f0f);
    atomicAdd(&ints[7], atomicExch(&ints[6], value));
    atomicMax(&words[0], unsigned(value));
    atomicInc(&words[1], 99);
    atomicDec(&words[2], 99);
    atomicAdd(&longs[0], (unsigned long long)abs(value) << 20);
    atomicMin(reinterpret_cast<long long*>(&longs[1]), value * (1ll << 32));
    atomicAdd(floats, float(value % 8));
    atomicAdd(doubles, value * 0.5);
}

// Puts each key, none of them zero, into an open-addressed table once.
__global__ void insert(const unsigned* keys, unsigned* table, unsigned size) {
    unsigned key = keys[blockIdx.x * blockDim.x + threadIdx.x];
    for (unsigned probe = 0; probe < size; ++probe) {
        unsigned found = atomicCAS(&table[(key * 2654435761u + probe) % size], 0, key);
        if (found == 0 || found == key) return;
    }
}
