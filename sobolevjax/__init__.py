"""Learn functions on manifolds and on spaces of measures."""

from sobolevjax import spaces

__all__ = ["spaces"]
