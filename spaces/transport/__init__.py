"""Solvers for transport problems between measures."""
