"""Riemannian manifolds and Hilbert spaces."""
