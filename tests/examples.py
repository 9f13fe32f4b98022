"""Spaces, bases and samples that between them reach every path of the assembly."""

import jax.numpy as jnp
import numpy as np

from sobolevjax import bases, spaces

PLANE = spaces.Euclidean(2)
MEASURE_SPACES = {
    "wasserstein": spaces.Wasserstein(PLANE),
    "hellinger": spaces.Hellinger(PLANE),
    "hk": spaces.HellingerKantorovich(PLANE, scale=0.7),
}


def directions(rng, *shape):
    x = rng.normal(size=shape)
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype(np.float32)


def images(rng, count, side=5):
    """Images with about a third of their pixels empty."""
    pixels = rng.random((count, side, side)) ** 3 * (rng.random((count, side, side)) > 0.3)
    return spaces.Measure.from_images(pixels).normalized()


def clouds(rng, count):
    sizes = rng.integers(3, 9, count)
    return spaces.Measure.from_clouds([rng.random(2) + rng.random((m, 2)) / 2 for m in sizes])


def ridge(rng, n, k, gain=1.0):
    return bases.Ridge(gain * rng.normal(size=(n, k)), rng.normal(size=n), jnp.tanh)


def waves(x):
    return jnp.stack([x[0], x[1], jnp.sin(3 * x[0] * x[1]), jnp.cos(4 * x[1])])


def plain_basis(mu):
    """Not a cylinder function: an interaction energy, and a sum with infinite slope at zero."""
    gaps = jnp.sum((mu.points[:, None] - mu.points) ** 2, axis=-1)
    interaction = mu.weights @ jnp.exp(-gaps) @ mu.weights
    return jnp.stack([1.0, interaction, jnp.sqrt(mu.weights) @ jnp.cos(mu.points[:, 0])])


def _euclidean(d, make_basis):
    def build(rng, count):
        x = rng.normal(size=(count, d)).astype(np.float32)
        return spaces.Euclidean(d), make_basis(rng, x), x

    return build


def _measures(name, draw, plain=False):
    def build(rng, count):
        cylinder = spaces.Cylinder(bases.Constant() + ridge(rng, 12, 4, 2.0), waves)
        return MEASURE_SPACES[name], plain_basis if plain else cylinder, draw(rng, count)

    return build


def _distributions_on_sphere(rng, count):
    x = spaces.Measure(directions(rng, 20, 3), rng.dirichlet(np.ones(20) / 3, count))
    basis = spaces.Cylinder(ridge(rng, 10, 9), bases.SphericalHarmonics(2))
    return spaces.HellingerKantorovich(spaces.Sphere(2)), basis, x


def _uneven_radial(rng, x):
    width, scale, height = (rng.uniform(1, 3, size) for size in (15, x.shape[1], 15))
    radial = bases.Radial(x[:15], width, kernel="matern52", scale=scale, height=height)
    return bases.Constant() + radial


PROBLEMS = {
    "polynomial": _euclidean(2, lambda rng, x: bases.Polynomial(x, 4)),
    "ridge": _euclidean(6, lambda rng, x: ridge(rng, 20, 6) + bases.Constant()),
    "radial in the plane": _euclidean(2, _uneven_radial),
    "radial in 12 dimensions": _euclidean(12, _uneven_radial),
    "concatenation": _euclidean(2, lambda rng, x: waves + bases.Fourier(2, 1) + ridge(rng, 3, 2)),
    "sphere": lambda rng, count: (spaces.Sphere(2), ridge(rng, 9, 3), directions(rng, count, 3)),
    "wasserstein images": _measures("wasserstein", images),
    "hellinger images": _measures("hellinger", images),
    "hk images": _measures("hk", images),
    "hk clouds": _measures("hk", clouds),
    "plain function of images": _measures("hk", images, plain=True),
    "distributions on the sphere": _distributions_on_sphere,
}
