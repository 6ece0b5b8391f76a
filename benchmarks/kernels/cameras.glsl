#version 460
// One instance for each camera, which sees every square from its own place. With ATLAS, cameras are tiles of one image.
#ifdef GL_VERTEX_SHADER
#extension GL_ARB_shader_viewport_layer_array : require
layout(location = 0) in vec3 corner;
layout(location = 1) in vec4 colour;
layout(location = 2) in vec2 camera;
layout(location = 0) flat out vec4 shade;
layout(location = 1) flat out uint square;
#ifdef ATLAS
out float gl_ClipDistance[4];
#endif

void main() {
    vec2 at = (corner.xy - camera) / SIDE * 2 - 1;
#ifdef ATLAS
    gl_ClipDistance = float[](1 + at.x, 1 - at.x, 1 + at.y, 1 - at.y);
    at = (at + 1 + 2 * vec2(gl_InstanceIndex % ATLAS, gl_InstanceIndex / ATLAS)) / ATLAS - 1;
#else
    gl_Layer = gl_InstanceIndex;
#endif
    gl_Position = vec4(at, corner.z, 1);
    shade = colour;
    square = gl_VertexIndex / 6 + 1;
}
#else
layout(location = 0) flat in vec4 shade;
layout(location = 1) flat in uint square;
layout(location = 0) out vec4 colour;
layout(location = 1) out uint id;

void main() {
    colour = shade;
    id = square;
}
#endif
