import os
import subprocess

import pytest
from support.closed_port import closed_address
from support.command import FIXTURES

__all__ = ["closed_address"]


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", FIXTURES / "nvml.c"], check=True)
    return folder


@pytest.fixture
def with_driver(driver_folder):
    """The environment of a process whose NVML is the stand-in, with two GPUs."""
    return os.environ | {"LD_LIBRARY_PATH": str(driver_folder)}
