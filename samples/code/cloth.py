"""Warp's kernels for the cloth: a grid of particles, each tied by springs to those up to two places away."""

import warp as wp


@wp.struct
class Cloth:
    positions: wp.array2d[wp.vec3]
    velocities: wp.array2d[wp.vec3]
    spacing: float
    stiffness: float


@wp.func
def normal_at(positions: wp.array2d[wp.vec3], i: int, j: int):
    last = positions.shape[0] - 1
    along = positions[wp.min(i + 1, last), j] - positions[wp.max(i - 1, 0), j]
    across = positions[i, wp.min(j + 1, last)] - positions[i, wp.max(j - 1, 0)]
    return wp.normalize(wp.cross(along, across))


@wp.kernel
def accelerate(cloth: Cloth, gravity: wp.vec3, dt: float):
    i, j = wp.tid()
    side, force = cloth.positions.shape[0], gravity
    for a in range(wp.max(i - 2, 0), wp.min(i + 3, side)):
        for b in range(wp.max(j - 2, 0), wp.min(j + 3, side)):
            apart = wp.abs(a - i) + wp.abs(b - j)
            if apart == 1 or apart == 2:
                span = cloth.positions[a, b] - cloth.positions[i, j]
                rest = cloth.spacing * wp.length(wp.vec2(float(a - i), float(b - j)))
                strength = wp.where(apart == 1, 1.0, 0.02)  # soft springs let it shear and fold
                force += strength * cloth.stiffness * (wp.length(span) - rest) * wp.normalize(span)
    cloth.velocities[i, j] = (cloth.velocities[i, j] + dt * force) * (1.0 - 3.0 * dt)


@wp.kernel
def advance(cloth: Cloth, radius: float, dt: float):
    """A particle that enters the ball at the origin sticks to its surface."""
    i, j = wp.tid()
    position = cloth.positions[i, j] + dt * cloth.velocities[i, j]
    if wp.length(position) < radius:
        position = radius * wp.normalize(position)
        cloth.velocities[i, j] = wp.vec3()
    cloth.positions[i, j] = position


@wp.kernel
def write_vertices(positions: wp.array2d[wp.vec3], vertices: wp.array3d[wp.vec3]):
    i, j = wp.tid()
    vertices[i, j, 0] = positions[i, j]
    vertices[i, j, 1] = normal_at(positions, i, j)
