import re
import subprocess
import sys


def run(*arguments, cwd=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_import_changes_no_setting_and_loads_no_slow_library():
    script = """
import os, sys, warnings
import equinox, jax, numpy, optax

def settings():
    return dict(jax.config.values), list(warnings.filters), numpy.geterr(), dict(os.environ)

before, loaded = settings(), set(sys.modules)
import sobolevjax
assert settings() == before
jax.config.update("jax_num_cpu_devices", 2)  # raises if the import has started a backend
print(*{name.split(".")[0] for name in set(sys.modules) - loaded} - set(sys.stdlib_module_names))
"""
    assert set(run("-c", script).split()) <= {"sobolevjax", "jax", "jaxtyping", "numpy"}


def test_the_demo_learns_the_distance_and_saves_a_plot(tmp_path):
    output = run("-m", "sobolevjax", cwd=tmp_path)
    assert float(re.search(r"held-out digits: ([\d.]+)%", output)[1]) < 2
    assert "speed-up" in output
    assert (tmp_path / "sobolevjax-demo.png").read_bytes().startswith(b"\x89PNG")
