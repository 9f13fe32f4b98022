"""The connection Laplacian from random points, against exact eigenvalues (Tewodrose, §3.3)."""

import argparse

import numpy as np

from sobolevjax import spaces, spectral

ON_S2 = np.repeat([1, 5, 11], [6, 10, 14])  # l(l + 1) − 1
ON_S3 = np.repeat([1, 2, 6], [4, 6, 9])  # gradients l(l + 2) − 2, and the others (l + 1)² − 2


def on_sphere(rng, count, d=2, tilt=0.0):
    """Points whose density is 1 + `tilt` times their last coordinate."""
    x = rng.normal(size=(3 * count, d + 1))
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x[rng.random(len(x)) * (1 + tilt) < 1 + tilt * x[:, -1]][:count]


def swiss_roll(rng, count):
    """A rolled rectangle, whose eigenvalues are those of its functions, each twice."""
    turns = 1.5 * np.pi * (1 + 2 * rng.random(count))
    points = np.column_stack([turns * np.cos(turns), 21 * rng.random(count), turns * np.sin(turns)])
    ends = np.array([1.5, 4.5]) * np.pi
    length = np.diff(ends * np.hypot(1, ends) + np.arcsinh(ends))[0] / 2
    i, j = np.indices((8, 3)).reshape(2, -1)
    return points, np.sort((np.pi * i / length) ** 2 + (np.pi * j / 21) ** 2)[:8].repeat(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000)
    count, rng = parser.parse_args().points, np.random.default_rng(0)
    lift = np.linalg.qr(rng.normal(size=(100, 3))).Q.T
    circles = np.exp(2j * np.pi * rng.random((count, 2))).view(float)
    cases = {
        "S²": (on_sphere(rng, count), ON_S2),
        "S², density 1 + 0.8z": (on_sphere(rng, count, tilt=0.8), ON_S2),
        "S² of radius 0.001 in R¹⁰⁰": (1e-3 * on_sphere(rng, count) @ lift, 1e6 * ON_S2),
        "flat torus in R⁴": (circles, np.repeat([0, 1, 2, 4], [2, 8, 8, 8])),
        "Swiss roll": swiss_roll(rng, count),
        "S³": (on_sphere(rng, count, d=3), ON_S3),
    }
    for name, (points, exact) in cases.items():
        spectrum = spectral.vector_spectrum(spaces.PointCloud(points), len(exact))
        errors = np.asarray(spectrum.eigenvalues)[exact > 0] / exact[exact > 0] - 1
        print(
            f"{name}: errors from {errors.min():+.2%} to {errors.max():+.2%}, "
            f"multiplicities {spectrum.multiplicities}",
            flush=True,
        )


if __name__ == "__main__":
    main()
