// Copies between packed memory and a tensor with any strides, in units of 1, 2, 4 or 8 bytes.

struct Layout { long long sizes[16], strides[16], rank; };

__device__ void move_unit(char *to, const char *from, int unit) {
    if (unit == 8) *(long long *)to = *(const long long *)from;
    else if (unit == 4) *(int *)to = *(const int *)from;
    else if (unit == 2) *(short *)to = *(const short *)from;
    else *to = *from;
}

__global__ void copy(char *packed, char *tensor, Layout layout, long long count, int unit, bool into_tensor) {
    long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
        long long rest = i, offset = 0;
        for (int axis = layout.rank - 1; axis >= 0; axis--) {
            offset += rest % layout.sizes[axis] * layout.strides[axis];
            rest /= layout.sizes[axis];
        }
        if (into_tensor) move_unit(tensor + offset, packed + i * unit, unit);
        else move_unit(packed + i * unit, tensor + offset, unit);
    }
}
