#version 450
layout(location = 0) in vec2 position;
layout(location = 1) in float amplitude;
layout(location = 0) flat out vec2 tally;

void main() {
    gl_Position = vec4(position, 0, 1);
    gl_PointSize = 1;
    tally = amplitude > 0 ? vec2(1, 0) : vec2(0, 1);
}
