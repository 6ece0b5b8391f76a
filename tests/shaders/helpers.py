from tests.interop.helpers import run

EXTENSIONS = """#extension GL_EXT_buffer_reference : require
#extension GL_EXT_nonuniform_qualifier : require
#extension GL_EXT_samplerless_texture_functions : require
"""


def glsl(bridge, declarations, body, *extensions, **options):
    """A compute shader whose first binding is `float o[]`."""
    wanted = "".join(f"#extension {name} : require\n" for name in extensions)
    head = f"#version 460\n{EXTENSIONS}{wanted}layout(binding = 0) buffer Out {{ float o[]; }};\n"
    return bridge.shader(source=f"{head}{declarations}\nvoid main() {{ {body} }}", **options)


def results(bridge, shader, size, *resources, groups=1, **options):
    """What the shader leaves in its first binding."""
    out = bridge.zeros(size, "f4")
    run(bridge, "dispatch", shader, groups, out, *resources, **options)
    return out.numpy().tolist()


def image_of(bridge, texels, format="r32f"):
    """An image of one row."""
    image = bridge.image(width=len(texels), height=1, format=format)
    image.write([[[texel] for texel in texels]])
    return image
