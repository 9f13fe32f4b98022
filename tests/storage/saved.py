"""One small object of each kind that users save, and what it answers.

`python -m tests.storage.saved` writes the files of the current format version. Those of a released
version are never written again: every later release must open them as they are.
"""

from pathlib import Path

import jax
import numpy as np

import sobolevjax as sj
from sobolevjax import spaces
from sobolevjax.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "files"
PLANE, SPHERE = spaces.Euclidean(2), spaces.Sphere(2)
W2, HK = spaces.Wasserstein(PLANE), spaces.HellingerKantorovich(PLANE, scale=0.5)


def _fit():
    x = _directions(30)
    return sj.fit(SPHERE, x, np.sin(3 * x[:, 0]))


def _measure_fit():
    images = _images(16).normalized()
    return sj.fit(W2, images, images.weights[:, 0])


def _neural_fit():
    images = _images(16).normalized()
    network = sj.neural.default_network(W2, images, width=4, depth=1)
    return sj.neural.fit(W2, images, images.weights[:, 0], network, steps=10, lam=1e-3)


def _surrogate():
    return sj.surrogate.train(HK, _images(24)[1:], _images(24)[0])


def _max_affine():
    images = _images(16).normalized()
    return sj.surrogate.train(W2, images[1:], images[0], method="trained_max_affine")


def _metric():
    return sj.surrogate.train_pairwise(W2, _images(16).normalized(), solves=32, steps=10, width=4)


def _mesh_spectrum():
    corners = np.float32([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, 0, 0], [0, -1, 0], [0, 0, -1]])
    faces = [(i, j, k) for i in (0, 3) for j in (1, 4) for k in (2, 5)]
    return sj.spectrum(spaces.Mesh(corners, faces), k=4)


def _cloud_spectrum(method):
    x = _directions(120)
    return sj.spectrum(spaces.PointCloud(x), x, 4, method=method)


def _directions(count):
    x = np.random.default_rng(0).normal(size=(count, 3))
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)


def _images(count):
    return spaces.Measure.from_images(np.random.default_rng(0).random((count, 3, 3), np.float32))


KINDS = {
    "fit": _fit,
    "measure_fit": _measure_fit,
    "neural_fit": _neural_fit,
    "surrogate": _surrogate,
    "max_affine": _max_affine,
    "metric": _metric,
    "closed_form_spectrum": lambda: sj.spectrum(SPHERE, k=4),
    "mesh_spectrum": _mesh_spectrum,
    "galerkin_spectrum": lambda: _cloud_spectrum("galerkin"),
    "graph_spectrum": lambda: _cloud_spectrum("graph"),
}


def answers(model, queries):
    """What a user would ask of `model`, as one vector."""
    if isinstance(model, sj.Fit):
        parts = model.predict(queries), model.coefficients, model.lam
    elif isinstance(model, sj.Spectrum):
        parts = model.transform(queries), model.eigenvalues
    elif isinstance(model, sj.surrogate.Metric):
        parts = model.pairwise(queries), model.error
    else:
        parts = model.interval(queries, 0.5), model.error
    return np.concatenate([np.ravel(part) for part in jax.tree.leaves(parts)])


if __name__ == "__main__":
    for kind, build in KINDS.items():
        model = build()
        queries = _directions(5) if kind == "fit" or "spectrum" in kind else _images(5).normalized()
        contents = {"model": model, "queries": queries, "answers": answers(model, queries)}
        sj.save(FOLDER / f"{kind}.v{FORMAT_VERSION}.sj", contents)
