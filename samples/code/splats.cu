// Culls Gaussians, projects the rest to ellipses, and sorts them from far to near.
struct Gaussian { float3 centre, axes[3]; float colour[4]; };
struct Ellipse { float x, y, a, b, c, colour[4]; };  // the unit circle, times [a 0; b c], around (x, y), in pixels
struct Camera { float3 right, down, forward, eye; float focal, width, height; };

constexpr unsigned long long CULLED = ~0ull;

__device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ float3 turn(const Camera &c, float3 v) { return {dot(c.right, v), dot(c.down, v), dot(c.forward, v)}; }

// A key has the Gaussian's number in its low half, and its depth, inverted, in its high half.
__global__ void project(const Gaussian *gaussians, const Camera *view, Ellipse *ellipses, unsigned long long *keys,
                        unsigned *visible) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    Gaussian g = gaussians[i];
    Camera camera = *view;
    float3 p = turn(camera, {g.centre.x - camera.eye.x, g.centre.y - camera.eye.y, g.centre.z - camera.eye.z});
    keys[i] = CULLED;
    if (p.z < 0.3f) return;

    float zoom = camera.focal / p.z, xx = 0.3f, xy = 0, yy = 0.3f;  // the 0.3 keeps a splat about a pixel wide
    for (float3 axis : g.axes) {
        axis = turn(camera, axis);
        float x = zoom * (axis.x - axis.z * p.x / p.z), y = zoom * (axis.y - axis.z * p.y / p.z);
        xx += x * x, xy += x * y, yy += y * y;
    }
    float x = zoom * p.x, y = zoom * p.y;
    if (fabsf(x) > camera.width / 2 + 3 * sqrtf(xx) || fabsf(y) > camera.height / 2 + 3 * sqrtf(yy)) return;

    float a = sqrtf(xx), b = xy / a;
    ellipses[i] = {x, y, a, b, sqrtf(yy - b * b), {g.colour[0], g.colour[1], g.colour[2], g.colour[3]}};
    keys[i] = (unsigned long long)~__float_as_uint(p.z) << 32 | i;
    atomicAdd(visible, 1);
}

// One pass of a bitonic sort, with a thread for each pair. The culled end up last.
__global__ void sort(unsigned long long *keys, unsigned run, unsigned gap) {
    unsigned pair = blockIdx.x * blockDim.x + threadIdx.x, i = 2 * pair - (pair & (gap - 1));
    unsigned long long first = keys[i], second = keys[i + gap];
    if ((first > second) == !(i & run)) keys[i] = second, keys[i + gap] = first;
}
