#version 460
// One triangle that covers the target.
void main() { gl_Position = vec4(4 * (gl_VertexIndex & 1) - 1, 2 * (gl_VertexIndex & 2) - 1, 0, 1); }
