"""One process of `test_sharding.py`: it compares sharded results with those of one device.

Arguments: the check, the type of the mesh's axes, and optionally a port and this process's index.
"""

import functools
import re
import sys

import jax
import jax.numpy as jnp
import jaxlib._jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import sobolevjax as sj
from sobolevjax import bases, spaces

RNG = np.random.default_rng(0)


def sharded(array):
    sharding = NamedSharding(MESH, PartitionSpec(MESH.axis_names))
    return jax.make_array_from_callback(array.shape, sharding, lambda rows: array[rows])


def assert_rows(actual, expected, **tolerances):
    assert not actual.is_fully_replicated
    for shard in actual.addressable_shards:
        assert_allclose(shard.data, np.asarray(expected)[shard.index], **tolerances)


def divided(function, *arrays):
    """`function(*arrays)` from a program in which no device holds all their rows."""
    program = jax.jit(function).lower(*arrays).compile()
    whole = re.findall(rf".* = \w+\[(?:\d+,)*{len(arrays[0])}[,\]].*", program.as_text())
    assert not whole, "\n".join(whole)
    return program(*arrays)


def labeled(count):
    x = RNG.normal(size=(count, 3)).astype(np.float32)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, np.sin(3 * x[:, 0]) + np.float32(0.1 * RNG.normal(size=count))


def forms():
    (x, y), basis = labeled(20_012), bases.SphericalHarmonics(2)
    expected = sj.assemble(SPHERE, basis, x, y**2)
    for actual in (
        sj.assemble(SPHERE, basis, sharded(x), sharded(y**2)),
        divided(lambda *data: sj.assemble(SPHERE, basis, *data), sharded(x), sharded(y**2)),
    ):
        assert_allclose(actual.mass, expected.mass, atol=1e-5)
        assert_allclose(actual.stiffness, expected.stiffness, atol=1e-4)
    x[-2] *= 2
    with pytest.raises(ValueError, match=r"x\[20010\] is off the sphere"):
        sj.assemble(SPHERE, basis, sharded(x))


def small_fit():
    x, y = labeled(1000)
    expected = sj.fit(SPHERE, x, y, jnp.sin, 0.1).predict(x)
    fit = sj.fit(SPHERE, sharded(x), sharded(y), jnp.sin, 0.1)
    assert_rows(fit.predict(sharded(x)), expected, atol=1e-5)
    own = slice(jax.process_index(), None, 2)
    assert_allclose(fit.predict(x[own]), np.asarray(expected)[own], atol=1e-5)
    assert repr(fit).startswith("Fit(on Sphere")


def large_fit():
    x, y = labeled(80_012)
    basis = bases.Constant() + bases.Radial(x[:20], 0.7)
    expected = sj.fit(SPHERE, x, y, basis)
    fit = divided(lambda x, y: sj.fit(SPHERE, x, y, basis), sharded(x), sharded(y))
    assert_allclose(fit.cv_error, expected.cv_error, 1e-4)
    # Rounding decides between penalties whose errors are that close.
    expected = sj.fit(SPHERE, x, y, basis, float(fit.lam), float(fit.ridge))
    assert_rows(divided(fit.predict, sharded(x)), expected.predict(x), atol=1e-3)


def default_fit():
    x, y = labeled(120)
    fit = sj.fit(SPHERE, sharded(x), sharded(y))
    assert_rows(fit.predict(sharded(x)), sj.fit(SPHERE, x, y).predict(x), atol=5e-3)


def sinkhorn():
    space = spaces.Wasserstein(spaces.Euclidean(2), solver=spaces.Sinkhorn(rtol=0.01))
    first, second = np.float32(RNG.random((2, 28, 4, 3)) ** 3)

    def transport(*images):
        return space.transport(*(spaces.Measure.from_images(a).normalized() for a in images))

    expected, t = transport(first, second), transport(sharded(first), sharded(second))
    assert_rows(t.cost, expected.cost, rtol=1e-3)
    assert_rows(t.plan(), expected.plan(), atol=0.005)
    costs = divided(lambda images: transport(images, second[0]).cost, sharded(first))
    assert_rows(costs, transport(first, second[[0] * 28]).cost, rtol=1e-3)


def measures():
    """Labels and gradients from sharded transport, a fit to them, and its derivative."""
    space = spaces.HellingerKantorovich(spaces.Euclidean(2))
    pixels = np.float32(RNG.random((28, 3, 3)) ** 3)
    basis = spaces.Cylinder(jnp.tanh, bases.Fourier(2, 1))

    def fitted(place):
        x = spaces.Measure.from_images(place(pixels))
        t = space.transport(x, x[3])
        assert len(x[:5]) == len(t.gradient[:5].vertical) == 5
        energy = jax.grad(lambda lam: sj.fit(space, x, t.cost, basis, lam).energy)(0.1)
        return sj.fit(space, x, t.cost, basis, 0.1, gradients=t.gradient).coefficients, energy

    with jax.set_mesh(MESH):
        results = fitted(sharded)
    for actual, expected in zip(results, fitted(np.asarray), strict=True):
        assert_allclose(actual, expected, 0.01)


def neural():
    x = RNG.normal(size=(256, 3)).astype("f4")
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    y, slopes = x[:, 0] ** 2, 2 * x[:, :1] * (np.float32([1, 0, 0]) - x[:, :1] * x)

    def trained(place):
        network = sj.neural.default_network(SPHERE, place(x), width=8, depth=1)
        options = {"steps": 50, "batch_size": 32, "gradients": place(slopes)}
        return sj.neural.fit(SPHERE, place(x), place(y), network, **options)

    actual, expected = trained(sharded), trained(np.asarray)
    assert_allclose(actual.history.loss, expected.history.loss, 1e-3)
    assert_allclose(actual.history.validation, expected.history.validation, 1e-3)
    assert_allclose(actual.predict(x), expected.predict(x), atol=2e-3)


if __name__ == "__main__":
    check, axis_type, *cluster = sys.argv[1:]
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        # JAX has no setting for this, and gloo would listen at the machine's own address.
        connect = jaxlib._jax.make_gloo_tcp_collectives
        jaxlib._jax.make_gloo_tcp_collectives = functools.partial(connect, hostname="127.0.0.1")
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(cluster[1]),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    SPHERE = spaces.Sphere(2)  # its radius is an array, which starts the backend
    MESH = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType[axis_type],) * 2)
    for name in check.split(","):
        globals()[name]()
