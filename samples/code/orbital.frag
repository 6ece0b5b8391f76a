#version 450
layout(location = 0) flat in vec2 tally;
layout(location = 0) out vec2 counts;

void main() { counts = tally; }
