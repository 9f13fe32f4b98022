import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def figures():
    """Render whatever a test drew, since matplotlib finds many faults only then."""
    plt.switch_backend("agg")
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")
