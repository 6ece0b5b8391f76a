#version 450
layout(location = 0) in vec3 facing;
layout(location = 1) in vec2 weave;
layout(location = 0) out vec4 colour;

const vec3 LINEN = vec3(0.9, 0.82, 0.68), DYE = vec3(0.62, 0.03, 0.03), LIGHT = vec3(-0.35, -0.65, 0.67);

void main() {
    vec3 n = normalize(gl_FrontFacing ? facing : -facing);
    vec2 stripes = step(0.5, fract(weave * 10.5));
    vec3 paint = mix(LINEN, DYE, sqrt(1 - 0.5 * (stripes.x + stripes.y)));
    colour = vec4(paint * (0.04 + pow(0.5 + 0.5 * dot(n, LIGHT), 3)), 1);
}
