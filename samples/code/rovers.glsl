#version 460
// Each instance is a rover, and draws what it sees into its own layer: the floor, a ring of posts, and its goal.
#ifdef GL_VERTEX_SHADER
#extension GL_ARB_shader_viewport_layer_array : require
layout(location = 0) in vec3 corner;
layout(location = 1) in vec3 paint;
layout(location = 2) in float is_goal;
layout(location = 3) in vec4 rover;  // x, y, heading, speed
layout(location = 4) in vec3 goal;   // x, y, score
layout(location = 0) out vec3 world;
layout(location = 1) flat out vec3 colour;

void main() {
    world = corner + is_goal * vec3(goal.xy, 0);
    colour = paint;
    vec2 away = world.xy - rover.xy, ahead = vec2(cos(rover.z), sin(rover.z));
    float depth = dot(away, ahead);
    gl_Position = vec4(dot(away, vec2(ahead.y, -ahead.x)), 0.55 - world.z - 0.25 * depth, depth - 0.05, depth);
    gl_Layer = gl_InstanceIndex;
}
#else
layout(location = 0) in vec3 world;
layout(location = 1) flat in vec3 colour;
layout(location = 0) out vec4 pixel;

void main() {
    bool dark = world.z == 0 && mod(floor(world.x) + floor(world.y), 2) == 0;
    pixel = vec4(mix(vec3(0.13, 0.16, 0.3), colour * (dark ? 0.75 : 1), exp(-0.07 / gl_FragCoord.w)), 1);
}
#endif
