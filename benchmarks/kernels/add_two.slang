[shader("compute")]
[numthreads(256, 1, 1)]
void main(uint3 t : SV_DispatchThreadID, uniform RWStructuredBuffer<int> x, uniform uint n) {
    if (t.x < n) x[t.x] += 2;
}
