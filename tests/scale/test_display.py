"""Reprs, and the progress of long work."""

import contextlib

import jax
import numpy as np
import pytest
import tqdm.auto
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import spaces
from tests.examples import MEASURE_SPACES, PLANE, images, waves


def test_reprs(rng):
    space, mus = MEASURE_SPACES["wasserstein"], images(rng, 40)
    assert repr(spaces.Product(spaces.Sphere(2, radius=6371), PLANE)) == (
        "Product(Sphere(d=2, radius=6371), Euclidean(d=2))"
    )
    assert repr(MEASURE_SPACES["hk"]) == (
        "HellingerKantorovich(base=Euclidean(d=2), scale=0.7, "
        "solver=Sinkhorn(rtol=0.01, atol=0, max_steps=None))"
    )
    assert repr(spaces.Weighted(PLANE, np.sum)).endswith("=sum)")
    assert repr(mus) == "Measure(batch of 40, 5×5 pixels, mass=<40 from 1 to 1>)"
    assert repr(spaces.Measure([0, 1], [1, 2])) == "Measure(2 atoms of shape (1,), mass=3)"
    assert repr(space.transport(mus, mus[0])).startswith("Transport(cost=<40 from 0 to 0.")
    fit = sj.fit(PLANE, rng.random((6, 2)), np.ones(6), waves, 0.1)
    assert repr(fit).startswith("Fit(on Euclidean, n=4, lam=0.1, ridge=0, energy=")


@pytest.fixture
def counts(monkeypatch):
    """How far each bar had come when it was closed."""
    closed = []

    class Bar(contextlib.AbstractContextManager):
        def __init__(self, initial, **_):
            self.n = initial

        def update(self, n):
            self.n += n

        def close(self):
            closed.append(self.n)

        def __exit__(self, *_):
            self.close()

    for module in (tqdm.auto, tqdm.std):
        monkeypatch.setattr(module, "tqdm", Bar)
    return closed


def test_transport_and_chunks_show_their_progress(rng, counts):
    mus = images(rng, 100)
    MEASURE_SPACES["wasserstein"].transport(mus, mus[0])
    sj.assemble(PLANE, waves, np.split(rng.random((200, 2)), 4))
    assert counts == [100, 200]


def test_a_compiled_pass_over_many_samples_shows_its_progress(rng, counts):
    x = np.float32(rng.random(2**20 + 1))
    forms = sj.assemble(spaces.Euclidean(1), lambda x: x, x)
    jax.effects_barrier()
    assert counts == [len(x)]
    assert_allclose(forms.mass, np.mean(np.float64(x) ** 2), 1e-6)
