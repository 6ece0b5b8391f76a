#version 460
// Builds an indirect command from counts in buffers, and holds each within what the step can take.
// It ships compiled, so that it needs no compiler. After a change, run this in its folder:
//   glslangValidator -g --target-env vulkan1.2 counts.comp -o counts.spv
#extension GL_EXT_buffer_reference : require

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Word { uint value; };
layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Command { uint words[5]; };

const uint GIVEN = 0, UNSIGNED = 1, SIGNED = 2;

layout(push_constant) uniform Push {
    Command command;
    Word first, second, third;
    uint kinds[3], given[3], most[3];
};

uint count(uint kind, Word source, uint number, uint limit) {
    if (kind != GIVEN) number = source.value;
    return kind == SIGNED && int(number) < 0 ? 0 : min(number, limit);
}

void main() {
    command.words[0] = count(kinds[0], first, given[0], most[0]);
    command.words[1] = count(kinds[1], second, given[1], most[1]);
    command.words[2] = count(kinds[2], third, given[2], most[2]);
    command.words[3] = 0;
    command.words[4] = 0;
}
