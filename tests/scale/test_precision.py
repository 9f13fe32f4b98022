"""Accelerators round matrix products further unless each asks for full precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import sobolevjax as sj
from sobolevjax import bases, spaces
from tests.examples import MEASURE_SPACES, PLANE, images
from tests.spaces.examples import MANIFOLDS

RNG = np.random.default_rng(0)
X = np.float32(RNG.random((9, 2)))


def rounded_products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general" and equation.params["precision"] is None:
            frames = equation.source_info.traceback.frames
            yield next(
                (f"{f.file_name}:{f.line_num}" for f in frames if "sobolevjax" in f.file_name), ""
            )
        for inner in jaxprs_in_params(equation.params):
            yield from rounded_products(inner)


def assert_precise(function, x):
    def total(x):
        return sum(jnp.sum(leaf) for leaf in jax.tree.leaves(function(x)))

    places = set(rounded_products(jax.make_jaxpr(jax.value_and_grad(total))(x).jaxpr))
    assert not places


def test_forms_and_fits():
    def work(x):
        basis = bases.Ridge.random(x, 3) + bases.Fourier(2, 1)
        fit, forms = sj.fit(PLANE, x, x[:, 0], basis), sj.assemble(PLANE, basis, x)
        return fit.predict(x), fit(x[0]), forms.diagonalize(), forms.solve(jnp.ones(8), 0.1)

    assert_precise(work, X)


@pytest.mark.parametrize("name", ["Hilbert", "SO(4)", "SPD"])
def test_manifolds(name):
    space = MANIFOLDS[name].build()

    def work(x):
        geodesic = space.exp(x, space.log(x, x[0])), space.pairwise(x)
        return geodesic, space.gamma(space.embed, space.embed, x[0]), space.gradient(jnp.sum, x[0])

    assert_precise(work, np.float32(MANIFOLDS[name].draw(RNG, 3)))


@pytest.mark.parametrize("name", MEASURE_SPACES)
def test_measures(name):
    space, u = MEASURE_SPACES[name], spaces.Cylinder(jnp.tanh, bases.Fourier(2, 1))

    def work(mus):
        cost = space.transport(mus, mus[0], solver=spaces.Sinkhorn()).cost
        return cost, mus.map(lambda mu: space.gamma(u, u, mu)), space.gradient(u, mus[0])

    assert_precise(work, images(RNG, 3))
