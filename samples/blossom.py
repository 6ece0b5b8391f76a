"""A cherry tree on an island, as Gaussians: the scene of the splats sample. z is up."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]


def gaussians(count: int) -> Rows:
    """`count` rows of a centre, three axes whose lengths are standard deviations, and a colour with its opacity."""
    random = np.random.default_rng(11)
    limbs = np.array(list(_grow(random, np.zeros(3), np.array([0.06, 0, 0.5]), 0.055, 6)))
    parts = [_bark(random, limbs, count // 8), _grass(random, count // 4), _soil(random, count // 16)]
    parts.append(_petals(random, limbs[limbs[:, 6] < 0.016], count - sum(map(len, parts))))
    return np.concatenate(parts).astype("f4")


def _grow(random: np.random.Generator, start: Rows, reach: Rows, radius: float, forks: int) -> Iterator[Rows]:
    """A limb and all that grow from it, each as its start, reach and radius."""
    yield np.array([*start, *reach, radius])
    length, sideways = np.linalg.norm(reach), _unit(np.cross(reach, random.normal(size=3)))
    for turn in np.linspace(0, 2 * np.pi, 2 + (forks > 4), endpoint=False) if forks else ():
        outwards = np.cos(turn) * sideways + np.sin(turn) * np.cross(_unit(reach), sideways)
        way = _unit(_unit(reach) + random.uniform(0.55, 0.95) * outwards) * (1.1, 1.1, 0.8)
        yield from _grow(random, start + reach, way * length * random.uniform(0.68, 0.82), radius * 0.62, forks - 1)


def _bark(random: np.random.Generator, limbs: Rows, count: int) -> Rows:
    areas = np.linalg.norm(limbs[:, 3:6], axis=1) * limbs[:, 6]
    start, reach, radius = np.split(random.choice(limbs, count, p=areas / areas.sum()), [3, 6], 1)
    along, outwards = random.random((count, 1)), _unit(np.cross(reach, random.normal(size=(count, 3))))
    centres = start + along * reach + outwards * radius * (1 - 0.38 * along)
    light = (0.75 + 0.5 * outwards @ (0.5, -0.6, 0.6)) * random.uniform(0.7, 1.2, count)
    return _rows(random, centres, reach, (0.02, 0.003, 0.003), np.outer(light, (0.3, 0.2, 0.17)), 0.95)


def _petals(random: np.random.Generator, twigs: Rows, count: int) -> Rows:
    sprays = random.choice(twigs, count // 40)
    sprays = sprays[:, :3] + sprays[:, 3:6] * random.random((len(sprays), 1)) + random.normal(0, 0.04, (len(sprays), 3))
    offsets = random.normal(0, 0.022, (count, 3))
    centres = random.choice(sprays, count) + offsets
    light = np.clip(0.55 + 11 * offsets[:, 2:] + 0.7 * (centres[:, 2:] - centres[:, 2].mean()), 0, 1)
    centres[: count // 30, 2] = 0.03  # fallen
    centres[: count // 150, 2] *= random.uniform(1, 28, count // 150)  # and falling
    colours = (1 - light) * (0.66, 0.2, 0.4) + light * (1, 0.86, 0.9)
    return _rows(random, centres, random.normal(size=(count, 3)), (0.007, 0.005, 0.002), colours, 0.9)


def _grass(random: np.random.Generator, count: int) -> Rows:
    centres = _disc(random, count, 0.015)
    colours = _lawn(centres) * random.uniform(0.75, 1.5, (count, 1))
    return _rows(random, centres, random.normal((0, 0, 1), 0.3, (count, 3)), (0.016, 0.002, 0.002), colours, 0.85)


def _soil(random: np.random.Generator, count: int) -> Rows:
    centres = _disc(random, count, -0.03)
    return _rows(random, centres, np.tile((0, 0, 1), (count, 1)), (0.004, 0.04, 0.04), 0.7 * _lawn(centres), 0.9)


def _disc(random: np.random.Generator, count: int, height: float) -> Rows:
    at = 1.45 * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    return np.column_stack([at.real, at.imag, np.full(count, height)])


def _lawn(centres: Rows) -> Rows:
    """Green, with the tree's shade in the middle."""
    return np.outer(1 - 0.6 * np.exp(-1.6 * (centres[:, :2] ** 2).sum(1) ** 2), (0.3, 0.48, 0.22))


def _rows(random: np.random.Generator, centres: Rows, way: Rows, sizes: Any, colours: Rows, opacity: float) -> Rows:
    """The first axis points along `way`, and the other two are turned around it at random."""
    first = _unit(way)
    second = _unit(np.cross(first, random.normal(size=first.shape)))
    axes = [size * axis for size, axis in zip(sizes, (first, second, np.cross(first, second)), strict=True)]
    return np.column_stack([centres, *axes, colours, np.full(len(centres), opacity)])


def _unit(vectors: Rows) -> Rows:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
