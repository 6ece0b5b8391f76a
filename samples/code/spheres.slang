// The SlangPy program: ambient light on spheres, found with random rays, and a pass that colours it.

static const float4 SPHERES[5] = {
    float4(0, -100.5, 3, 100), float4(0, 0, 3, 0.5), float4(-0.85, -0.15, 2.7, 0.35),
    float4(0.95, 0.1, 3.4, 0.6), float4(0.4, -0.32, 2.3, 0.18),
};
static const float FAR = 1e3;

float random(inout uint state) {
    state = state * 747796405u + 2891336453u;
    uint word = ((state >> ((state >> 28) + 4)) ^ state) * 277803737u;
    return float((word >> 22) ^ word) / 4294967296.0;
}

// The normal at the nearest hit, and its distance.
float4 hit(float3 from, float3 along) {
    float4 nearest = float4(0, 0, 0, FAR);
    for (int i = 0; i < 5; i++) {
        float3 centre = SPHERES[i].xyz - from;
        float middle = dot(centre, along);
        float inside = SPHERES[i].w * SPHERES[i].w - dot(centre, centre) + middle * middle;
        float t = middle - sqrt(max(inside, 0));
        if (inside > 0 && t > 0 && t < nearest.w) nearest = float4(normalize(t * along - centre), t);
    }
    return nearest;
}

// The share of `rays` that reach the sky, and the normal. `cell` is (row, column).
float4 trace(int2 cell, float2 size, uint seed, int rays) {
    float2 at = (float2(cell) + 0.5 - size / 2) / size.y;
    float3 eye = float3(0, 0.4, 0), along = normalize(float3(at.x, -at.y - 0.14, 1.6));
    float4 surface = hit(eye, along);
    if (surface.w == FAR) return float4(1, 0, 0, 0);
    uint state = cell.x * 1973 + cell.y * 9277 + seed * 26699;
    float open = 0;
    for (int ray = 0; ray < rays; ray++) {
        float z = 2 * random(state) - 1, angle = 6.2831853 * random(state);
        float3 bounce = normalize(surface.xyz + 0.999 * float3(sqrt(1 - z * z) * float2(cos(angle), sin(angle)), z));
        open += hit(eye + surface.w * along + 1e-3 * surface.xyz, bounce).w == FAR ? 1 : 0;
    }
    return float4(open / rays, surface.xyz);
}

float4 paint(float light) { return float4(lerp(float3(0.05, 0.1, 0.25), float3(1, 0.95, 0.85), saturate(light)), 1); }
