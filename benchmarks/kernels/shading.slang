// The shading network with cooperative vectors. `starts` has the offset of each layer's matrix and of its bias.
ByteAddressBuffer weights, x;
RWByteAddressBuffer y;

CoopVec<half, N> layer<let N : int, let K : int>(CoopVec<half, K> input, int matrix, int bias) {
    let type = CoopVecComponentType.Float16;
    let sum = coopVecMatMulAdd<half, N>(
        input, type, weights, matrix, type, weights, bias, type, CoopVecMatrixLayout.InferencingOptimal, false, 0);
    return max(sum, CoopVec<half, N>(half(0)));
}

[shader("compute")]
[numthreads(THREADS, 1, 1)]
void main(uint3 t : SV_DispatchThreadID) {
    let first = layer<64, 32>(coopVecLoad<32, half>(x, t.x * 64), starts[0], starts[1]);
    let second = layer<64, 64>(first, starts[2], starts[3]);
    layer<16, 64>(second, starts[4], starts[5]).store(y, t.x * 32);
}
