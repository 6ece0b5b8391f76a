void saxpy(float a, const float *restrict x, float *restrict y, unsigned n) {
    for (unsigned i = 0; i < n; i++) y[i] = a * x[i] + y[i];
}
