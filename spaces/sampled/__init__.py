"""Spaces that are known through data."""
