"""`make gpu-check` where it cannot run. PyTorch is a stand-in that has only its version."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import ROOT

from gpu_check import launch

TORCH = """
from types import SimpleNamespace
__version__ = "{}"
version = SimpleNamespace(cuda="13.0")
cuda = SimpleNamespace(is_available=lambda: False)
"""


@pytest.mark.parametrize(
    ("torch", "device", "advice"),
    [
        ("raise ImportError('No module named torch')", "cpu", "PYTHON=/path/to/python"),
        (TORCH.format("2.11.0+cu130"), "cuda", "finds no NVIDIA GPU here"),
        (TORCH.format("2.6.0"), "cpu", "2.7 or later"),
        (TORCH.format("2.11.0+cu130"), "cpu", "not made by `make gpu-check-wheels`"),
        ("", "gpu", "invalid choice"),
    ],
)
def test_it_says_why_and_writes_nothing(torch, device, advice, tmp_path):
    Path("torch.py").write_text(torch)
    Path("other-1.0-py3-none-any.whl").touch()
    values = [f"PYTHON={sys.executable}", f"DEVICE={device}", f"WHEELS={tmp_path}", f"OUT={tmp_path / 'out'}"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(["make", "-C", ROOT, "gpu-check", *values], env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert advice in done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("out").exists()


def test_the_wheels_are_installed_again_only_when_they_change(monkeypatch, tmp_path):
    site = tmp_path / "site"
    installs = []

    def pip(command, **_):
        if "--target" in command:
            site.mkdir()
            installs.append(command)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(launch, "SITE", site)
    monkeypatch.setattr(launch, "_INSTALLED", site / "installed-from.txt")
    monkeypatch.setattr(launch.subprocess, "run", pip)
    counts = []
    for wheel in ("pip-1-py3-none-any.whl", "pip-1-py3-none-any.whl", "other-1-py3-none-any.whl"):
        (tmp_path / wheel).touch()
        launch._install(tmp_path, {})
        counts.append(len(installs))
    assert counts == [1, 1, 2]
