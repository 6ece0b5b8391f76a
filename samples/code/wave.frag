#version 450
layout(location = 0) in vec3 place;
layout(location = 1) in vec3 facing;
layout(location = 0) out vec4 colour;

const vec3 DEEP = vec3(0.01, 0.04, 0.25), SHALLOW = vec3(0.02, 0.45, 0.6), CREST = vec3(1.0, 0.55, 0.2);

void main() {
    vec3 n = normalize(facing);
    vec3 paint = mix(mix(DEEP, SHALLOW, smoothstep(-0.07, 0.02, place.z)), CREST, smoothstep(0.02, 0.09, place.z));
    float diffuse = max(dot(n, normalize(vec3(-0.5, -0.2, 0.8))), 0);
    float gloss = pow(max(dot(n, normalize(vec3(-0.15, -0.35, 1))), 0), 90);
    colour = vec4(paint * (0.12 + 0.88 * diffuse * diffuse) + 0.3 * gloss, 1);
}
