"""A count of what XLA compiles."""

import contextlib

import jax


@contextlib.contextmanager
def compilations():
    """The names of the programs that are compiled within the block."""
    names = []

    def listen(event, _seconds, fun_name=None, **_):
        names.extend([fun_name] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
