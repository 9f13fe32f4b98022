"""The progress bar of long work."""

from typing import Any


def progress(total: int | None, unit: str, *, initial: int = 0) -> Any:
    """A tqdm bar that appears after a second, and only on a terminal or in a notebook."""
    from tqdm.auto import tqdm

    return tqdm(total=total, unit=unit, initial=initial, disable=None, leave=False, delay=1)
