"""Discrete measures, cylinder functions and the geometries on them."""
