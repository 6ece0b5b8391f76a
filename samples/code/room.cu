// A room with coloured walls, a ball and a lamp in the ceiling. Every surface is matte.
struct V {
    float x, y, z;
    __device__ V operator+(V o) const { return {x + o.x, y + o.y, z + o.z}; }
    __device__ V operator-(V o) const { return {x - o.x, y - o.y, z - o.z}; }
    __device__ V operator*(V o) const { return {x * o.x, y * o.y, z * o.z}; }
    __device__ V operator*(float k) const { return {x * k, y * k, z * k}; }
};
struct Point { V at, normal; };
struct Light { V gathered, throughput; };
struct Surface { V colour, lit; };  // lit is what it shows without any bounce

constexpr float LAMP = 0.3f, POWER = 9, RADIUS = 0.42f, PI = 3.14159265f;

__device__ float dot(V a, V b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ V unit(V a) { return a * rsqrtf(dot(a, a)); }
__device__ V ball() { return {0.25f, RADIUS - 1, 0.1f}; }

struct Chance {
    unsigned state;
    __device__ float operator()() {
        unsigned x = state += 0x9e3779b9u;
        x = (x ^ x >> 16) * 0x7feb352du, x = (x ^ x >> 15) * 0x846ca68bu;
        return ((x ^ x >> 16) >> 8) * 0x1p-24f;
    }
    __device__ V direction() {
        float z = 2 * (*this)() - 1, angle = 2 * PI * (*this)(), across = sqrtf(1 - z * z);
        return {across * cosf(angle), across * sinf(angle), z};
    }
};

__device__ float to_ball(V from, V along) {
    float b = dot(from - ball(), along), square = b * b - dot(from - ball(), from - ball()) + RADIUS * RADIUS;
    return square > 0 && b < 0 ? -b - sqrtf(square) : 1e9f;
}

__device__ Point hit(V from, V along) {
    V side{copysignf(1, along.x), copysignf(1, along.y), copysignf(1, along.z)};
    float x = (side.x - from.x) / along.x, y = (side.y - from.y) / along.y, z = (side.z - from.z) / along.z;
    float nearest = fminf(fminf(x, y), fminf(z, to_ball(from, along)));
    V at = from + along * nearest;
    V normal = nearest == x ? V{-side.x, 0, 0} : nearest == y ? V{0, -side.y, 0} : V{0, 0, -side.z};
    if (nearest != x && nearest != y && nearest != z) normal = unit(at - ball());
    return {at + normal * 1e-4f, normal};
}

__device__ V colour(Point p) {
    bool is_wall = fabsf(p.at.x) > 0.999f;
    return !is_wall ? V{0.75f, 0.75f, 0.72f} : p.at.x < 0 ? V{0.75f, 0.1f, 0.08f} : V{0.1f, 0.55f, 0.15f};
}

// The light that arrives straight from one spot of the lamp.
__device__ float direct(Point p, float u, float v) {
    V way = V{LAMP * (2 * u - 1), 1, LAMP * (2 * v - 1)} - p.at, along = unit(way);
    float seen = fmaxf(dot(p.normal, along), 0) * fmaxf(along.y, 0) * (to_ball(p.at, along) > 1e8f);
    return seen * POWER * 4 * LAMP * LAMP / (PI * dot(way, way));
}

// Follows a path from `p`, which ends up where the path does.
__device__ Light bounce(Point& p, Chance& chance, int times) {
    Light light{{0, 0, 0}, {1, 1, 1}};
    while (times--) {
        p = hit(p.at, unit(p.normal + chance.direction() * 0.999f));
        light.throughput = light.throughput * colour(p);
        light.gathered = light.gathered + light.throughput * direct(p, chance(), chance());
    }
    return light;
}

__device__ Point through_pixel() {
    V along = unit({2 * (threadIdx.x + 0.5f) / blockDim.x - 1, 1 - 2 * (blockIdx.x + 0.5f) / gridDim.x, 1.9f});
    V eye{0, 0, -2.9f};
    return hit(eye + along * (1.901f / along.z), along);
}

__device__ Surface surface_at(Point p) {
    float light = 0;
    for (int i = 0; i < 16; i++) light += direct(p, (i % 4 + 0.5f) / 4, (i / 4 + 0.5f) / 4) / 16;
    bool is_lamp = p.at.y > 0.999f && fmaxf(fabsf(p.at.x), fabsf(p.at.z)) < LAMP;
    return {colour(p), is_lamp ? V{1, 1, 1} : colour(p) * light};
}

// Two bounces from a random place. The cache stands for the rest of each path.
__global__ void sample_paths(Point* starts, Point* ends, Light* lights, unsigned seed) {
    unsigned path = blockIdx.x * blockDim.x + threadIdx.x;
    Chance chance{(seed * gridDim.x * blockDim.x + path) * 0x2c1b3c6du};
    Point p = starts[path] = hit(V{0, 0.4f, -0.3f} + chance.direction() * 0.5f, chance.direction());
    lights[path] = bounce(p, chance, 2);
    ends[path] = p;
}

__global__ void look(Point* points, Surface* surfaces) {
    unsigned pixel = blockIdx.x * blockDim.x + threadIdx.x;
    surfaces[pixel] = surface_at(points[pixel] = through_pixel());
}

__global__ void shade(const Surface* surfaces, const V* cached, V* colours) {
    unsigned pixel = blockIdx.x * blockDim.x + threadIdx.x;
    colours[pixel] = surfaces[pixel].lit + surfaces[pixel].colour * cached[pixel];
}

__global__ void trace(V* colours, int paths) {
    unsigned pixel = blockIdx.x * blockDim.x + threadIdx.x;
    Chance chance{(pixel + paths * 1000003u) * 0x2c1b3c6du};
    Surface surface = surface_at(through_pixel());
    V sum{0, 0, 0};
    for (int i = 0; i < paths; i++) {
        Point p = through_pixel();
        sum = sum + bounce(p, chance, 10).gathered;
    }
    colours[pixel] = surface.lit + surface.colour * sum * (1.f / paths);
}
