"""One example of each kind of space, with random points, functions and curves on it."""

import ast
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import special_ortho_group

from sobolevjax import spaces

BATCH = 8  # the same everywhere, so that tests share compiled functions
ATOMS = 3


class Example(NamedTuple):
    build: Callable  # the space, in the precision in force
    draw: Callable  # (rng, n) to n points, in NumPy


def manual_blocks():
    """The Python blocks of the manual's page on spaces."""
    page = (Path(__file__).parents[2] / "docs" / "spaces.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


@functools.cache
def half_plane():
    """The space that the manual defines as a user would."""
    block = next(block for block in manual_blocks() if block.startswith("class HalfPlane"))
    definition = ast.Module(ast.parse(block).body[:1], type_ignores=[])
    namespace = {"spaces": spaces, "jnp": jnp, "__name__": __name__}
    exec(compile(definition, "spaces.md", "exec"), namespace)
    return namespace["HalfPlane"]()


def torus_metric(x):
    """A torus of revolution with radii 2 and 1."""
    return jnp.diag(jnp.array([1, (2 + jnp.cos(x[0])) ** 2]))


def torus_equation(x):
    """The same torus in R³."""
    return (jnp.hypot(x[0], x[1]) - 2) ** 2 + x[2] ** 2 - 1


def on_torus(angles):
    theta, phi = angles.T
    ring = 2 + np.cos(theta)
    return np.stack([ring * np.cos(phi), ring * np.sin(phi), np.sin(theta)], axis=-1)


def on_hyperboloid(rest):
    return np.concatenate([np.sqrt(1 + (rest**2).sum(axis=-1, keepdims=True)), rest], axis=-1)


def tilt(x):
    return x[2]


def normal(d):
    return lambda rng, n: rng.normal(size=(n, d))


def angles(rng, n):
    return rng.uniform(-7, 7, (n, 2))


def unit_vectors(d):
    return lambda rng, n: (x := rng.normal(size=(n, d))) / np.linalg.norm(x, axis=1, keepdims=True)


def rotations(size):
    return lambda rng, n: special_ortho_group.rvs(size, n, rng).reshape(n, size, size)


def covariances(rng, n):
    factors = rng.normal(size=(n, 3, 6)) / 2
    return factors @ factors.mT + np.eye(3) / 4


GRAM = np.array([[2, 1, 0], [1, 4, 1], [0, 1, 2]]) / 6

MANIFOLDS = {
    "Euclidean": Example(lambda: spaces.Euclidean(2), normal(2)),
    "Hilbert": Example(lambda: spaces.Hilbert(GRAM), normal(3)),
    "Sphere": Example(
        lambda: spaces.Sphere(2, radius=1.5), lambda rng, n: 1.5 * unit_vectors(3)(rng, n)
    ),
    "FlatTorus": Example(lambda: spaces.FlatTorus(2, period=[2.0, 5.0]), angles),
    "Hyperbolic": Example(
        lambda: spaces.Hyperbolic(2), lambda rng, n: on_hyperboloid(normal(2)(rng, n))
    ),
    "SO(3)": Example(lambda: spaces.SO(3), rotations(3)),
    "SO(4)": Example(lambda: spaces.SO(4), rotations(4)),
    "SPD": Example(lambda: spaces.SPD(3), covariances),
    "Product": Example(
        lambda: spaces.Product(spaces.SO(2), spaces.Hilbert([0.5, 2.0])),
        lambda rng, n: np.hstack([rotations(2)(rng, n).reshape(n, 4), normal(2)(rng, n)]),
    ),
    "Weighted": Example(lambda: spaces.Weighted(spaces.Sphere(3), tilt), unit_vectors(4)),
    "HalfPlane": Example(
        half_plane, lambda rng, n: np.column_stack([rng.normal(size=n), rng.uniform(0.5, 2, n)])
    ),
    "Chart": Example(lambda: spaces.Chart(torus_metric, 2, period=2 * np.pi), angles),
    "LevelSet": Example(
        lambda: spaces.LevelSet(torus_equation, 3), lambda rng, n: on_torus(angles(rng, n))
    ),
}


def measures_on(kind, base):
    def draw(rng, n):
        points = base.draw(rng, n * ATOMS)
        weights = rng.uniform(0.5, 1.5, (n, ATOMS)) / ATOMS
        if kind is spaces.Wasserstein:
            weights /= weights.sum(axis=1, keepdims=True)
        if kind is spaces.Hellinger:  # without common atoms, only the masses would matter
            points = np.tile(base.draw(np.random.default_rng(0), ATOMS).T, n).T
        shape = points.shape[1:]
        return spaces.Measure(points.reshape(n, ATOMS, *shape), weights, point_ndim=len(shape))

    if kind is spaces.HellingerKantorovich:
        return Example(lambda: kind(base.build(), 1.5, solver=spaces.Sinkhorn(rtol=2e-3)), draw)
    return Example(lambda: kind(base.build()), draw)


MEASURES = {
    f"{kind.__name__}({name})": measures_on(kind, base)
    for kind in (spaces.Wasserstein, spaces.Hellinger, spaces.HellingerKantorovich)
    for name, base in MANIFOLDS.items()
}

_CLOUDS, _AGES = MEASURES["Wasserstein(Euclidean)"], MANIFOLDS["FlatTorus"]
EXAMPLES = MANIFOLDS | MEASURES
EXAMPLES["Covariates"] = Example(
    lambda: spaces.Product(_CLOUDS.build(), _AGES.build()),
    lambda rng, n: (_CLOUDS.draw(rng, n), _AGES.draw(rng, n)),
)


def features(space, x):
    """A smooth map from the space to R³."""
    if isinstance(space, spaces.Manifold):
        flat = space.embed(x)
        return jnp.sin(np.cos(np.arange(3.0 * flat.size) ** 2).reshape(3, -1) @ flat / 2 + 0.5)
    if isinstance(space, spaces.MeasureSpace):
        return x.integrate(functools.partial(features, space.base))
    return sum(map(features, space.factors, x))


def flow(space, x, v, time):
    """The batch `x`, moved along the gradients `v` for a short `time`."""
    if isinstance(space, spaces.Manifold):
        return space.exp(x, time * np.asarray(v))
    if not isinstance(space, spaces.MeasureSpace):
        return tuple(flow(*parts, time) for parts in zip(space.factors, x, v, strict=True))
    move, grow = (0 if rate is None else float(rate) ** 2 for rate in space.rates)
    points, horizontal = jax.device_get((x.points, v.horizontal))
    if move:
        atoms = [
            flow(space.base, points[:, i], horizontal[:, i], move * time) for i in range(ATOMS)
        ]
        points = np.stack(atoms, axis=1)
    weights = np.asarray(x.weights) * np.exp(grow * time * np.asarray(v.vertical))
    return spaces.Measure(points, weights, point_ndim=x.point_ndim)
