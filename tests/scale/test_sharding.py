"""Sharded samples, on four devices of one process and on two devices in each of two."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("sharded.py")
CHECKS = ["forms,small_fit", "large_fit", "default_fit", "sinkhorn", "measures"]


def run(*argument_lists):
    processes = [
        subprocess.Popen([sys.executable, SCRIPT, *arguments], stderr=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=500)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


def test_several_devices():
    run(["forms,small_fit", "Explicit"])


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_several_devices_with_automatic_axes(check):
    run([check, "Auto"])


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_two_processes(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    run([check, "Explicit", port, "0"], [check, "Explicit", port, "1"])
