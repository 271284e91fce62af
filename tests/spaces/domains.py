"""Point sets, a graded axis and a smooth function, for the tests of spaces."""

import math

import numpy as np
import torch

from flowop.spaces import Axis


def sample_uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def build_lattice(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def build_annulus(radii, count):
    radius, angle = build_lattice(radii, np.arange(count) * 2 * np.pi / count).T
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)]


def sample_sphere(count, seed=0):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def build_airfoil(count):
    cos, sin = build_annulus([1], count).T
    x = (1 + cos) / 2
    return np.c_[x, np.sign(sin) * 0.6 * (0.2969 * x**0.5 - 0.126 * x - 0.3516 * x**2 + 0.2843 * x**3 - 0.1036 * x**4)]


def build_graded_axis(size, periodic=False):
    s = Axis(size, periodic=periodic, nodes="periodic" if periodic else "ends").coordinates()
    return Axis(size, 2.0, periodic, positions=tuple(2 * s - 0.2 * np.sin(2 * np.pi * s)))


def evaluate_sine(space):
    return torch.sin(math.pi * space.coordinates().sum(-1, keepdim=True))
