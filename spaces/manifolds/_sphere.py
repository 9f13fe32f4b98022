"""Round spheres."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sobolevjax.spaces._checks import as_array, as_count, as_positive, is_traced, require
from sobolevjax.spaces._numerics import safe_sqrt
from sobolevjax.spaces.manifolds._manifold import Manifold

_RADIUS_TOLERANCE = 2e-3  # admits unit vectors saved with three decimals


class Sphere(Manifold):
    """The sphere of dimension d in Rᵈ⁺¹. Points have shape (d + 1,) and norm `radius`.

    Γ(f, g) is the dot product of the tangential gradients (Fornasier and Sodini, Example 2.2).
    """

    d: int = eqx.field(static=True)
    radius: Float[Array, ""]

    def __init__(self, d: int, *, radius: ArrayLike = 1.0) -> None:
        self.d = as_count(d, "d")
        self.radius = as_positive(radius, "radius")

    @property
    def point_shape(self) -> tuple[int, ...]:
        return (self.d + 1,)

    def from_frame(self, x: Array, z: Array) -> Array:
        return z - x * (jnp.sum(x * z) / jnp.sum(x * x))

    def to_frame(self, x: Array, v: Array) -> Array:
        return self.from_frame(x, v)

    def squared_distance(self, x: Array, y: Array) -> Float[Array, ""]:
        # From the sum and the difference, the angle is accurate for near and for opposite points,
        # symmetric to the last bit, and blind to errors in the norms.
        radius = self.radius.astype(x.dtype)
        total, gap = (x + y) / radius, (x - y) / radius
        tt, gg, tg = jnp.sum(total * total), jnp.sum(gap * gap), jnp.sum(total * gap)
        return (radius * jnp.arctan2(2 * safe_sqrt(tt * gg - tg * tg), tt - gg)) ** 2

    def check(self, points: np.ndarray, name: str) -> None:
        norms, radius = np.linalg.norm(points, axis=-1), float(self.radius)
        cause = f"is off the sphere of radius {radius:g}: its norm is {{}}"
        require(np.abs(norms / radius - 1) <= _RADIUS_TOLERANCE, name, cause, norms)

    def sample(self, key: PRNGKeyArray, n: int) -> Float[Array, "n d+1"]:
        """`n` independent, uniformly distributed points."""
        normal = jax.random.normal(key, (as_count(n, "n", least=0), self.d + 1))
        return self.radius * normal / jnp.linalg.norm(normal, axis=1, keepdims=True)

    def from_latlon(self, latitude: ArrayLike, longitude: ArrayLike) -> Float[Array, "*N 3"]:
        """The points of the 2-sphere at the given latitudes and longitudes, in degrees."""
        self._require_globe()
        latitude, longitude = as_array(latitude, "latitude"), as_array(longitude, "longitude")
        if not is_traced(latitude):
            require(np.abs(latitude) <= 90, "latitude", "is {}, outside [−90, 90]", latitude)
        lat, lon = jnp.broadcast_arrays(jnp.deg2rad(latitude), jnp.deg2rad(longitude))
        axes = [jnp.cos(lat) * jnp.cos(lon), jnp.cos(lat) * jnp.sin(lon), jnp.sin(lat)]
        return self.radius.astype(lat.dtype) * jnp.stack(axes, axis=-1)

    def to_latlon(self, points: ArrayLike) -> tuple[Float[Array, "*N"], Float[Array, "*N"]]:
        """The latitudes and longitudes of points of the 2-sphere, in degrees."""
        self._require_globe()
        x, y, z = self.as_points(points, "points").T
        return jnp.rad2deg(jnp.arctan2(z, jnp.hypot(x, y))), jnp.rad2deg(jnp.arctan2(y, x))

    def _require_globe(self) -> None:
        if self.d != 2:
            raise ValueError(f"latitude and longitude need Sphere(2), but this is Sphere({self.d})")
