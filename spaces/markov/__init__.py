"""Markov steps on manifolds, their driver, and the sampler that is built on them."""
