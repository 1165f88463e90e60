"""What `make gpu-check` and `make gpu-check-wheels` run. It needs only Python's own library.

The wheels go into a folder of their own, which comes first on the path. The Python that holds PyTorch is not changed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / ".gpu-check/site"
_INSTALLED = SITE / "installed-from.txt"
_LEAST_PYTHON = (3, 11)
_LEAST_TORCH = (2, 7)  # before it, FlashAttention laid out its log-sums differently
_GLIBC_MINORS = range(5, 29)  # pip takes each platform's name exactly


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _requirements() -> "list[str]":
    import tomllib  # an older Python has none, and must get our own message

    requirements: list[str] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return requirements


def _plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def gather(wheels: Path, for_python: "str | None", without: "list[str]") -> None:
    """pip is among them, since the Python that installs them may have none."""
    download = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:", "-c", ROOT / "constraints.txt"]
    if for_python:
        platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS)]
        download += ["--python-version", for_python, *(f"--platform={name}_x86_64" for name in platforms)]
    with tempfile.TemporaryDirectory() as fresh:
        if subprocess.run([*map(str, download), "-d", fresh, "pip", *_requirements()]).returncode:
            _refuse(
                f"The wheels could not be downloaded into {wheels}. Run `make gpu-check-wheels` on a machine with pip "
                "and a network, and bring that folder here."
            )
        by_name = {_plain_name(wheel.name.split("-")[0]): wheel for wheel in Path(fresh).iterdir()}
        for name in without:
            if not by_name.pop(_plain_name(name), None):
                _refuse(f"WITHOUT names {name}, which is not among the wheels.")
        wheels.mkdir(parents=True, exist_ok=True)
        for old in wheels.glob("*.whl"):
            old.unlink()
        for wheel in by_name.values():
            shutil.move(wheel, wheels)
    mebibytes = sum(wheel.stat().st_size for wheel in wheels.glob("*.whl")) / (1 << 20)
    print(f"{wheels} holds {len(by_name)} wheels, of {mebibytes:.1f} MiB in all.", file=sys.stderr)


def _check_torch(device: str) -> None:
    try:
        import torch
    except ImportError as error:
        _refuse(
            f"The check needs PyTorch, which {sys.executable} cannot import ({error}). "
            "Install it, or name a Python that has it: make gpu-check PYTHON=/path/to/python"
        )
    if tuple(map(int, torch.__version__.split(".")[:2])) < _LEAST_TORCH:
        _refuse(f"The check needs PyTorch {_LEAST_TORCH[0]}.{_LEAST_TORCH[1]} or later, and not {torch.__version__}.")
    if device == "cuda" and not (torch.version.cuda and torch.cuda.is_available()):
        _refuse(
            f"PyTorch {torch.__version__} finds no NVIDIA GPU here. "
            "To rehearse the check with a tiny model on the CPU, add DEVICE=cpu to the command."
        )


def _install(wheels: Path, environment: "dict[str, str]") -> None:
    pip_wheel = next(wheels.glob("pip-*.whl"), None)
    if not pip_wheel:
        _refuse(f"{wheels} was not made by `make gpu-check-wheels`: it has no wheel of pip.")
    pip = [sys.executable, str(pip_wheel / "pip"), "--isolated", "--disable-pip-version-check"]
    install = [*pip, "install", "-qq", "--no-index", "--no-cache-dir"]
    files = sorted(str(wheel) for wheel in wheels.glob("*.whl") if wheel != pip_wheel)
    source = "\n".join([sys.executable, sys.version, *_requirements(), *files])
    if _INSTALLED.exists() and _INSTALLED.read_text() == source:
        return
    print(f"Installing the wheels of {wheels}.", file=sys.stderr, flush=True)
    shutil.rmtree(SITE, ignore_errors=True)
    if subprocess.run([*install, "--no-deps", "--no-compile", "--target", str(SITE), *files]).returncode:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        _refuse(f"The wheels in {wheels} do not install here. Gather them with FOR_PYTHON={version}.")
    only_look = ["--dry-run", "--no-deps", "--break-system-packages"]  # a system's Python refuses even a dry run
    if subprocess.run([*install, *only_look, *_requirements()], env=environment).returncode:
        _refuse(f"That package is not in {wheels}, and this Python has no version of it that will do. Gather it too.")
    _INSTALLED.write_text(source)


def run(wheels: Path, device: str, check_args: "list[str]") -> NoReturn:
    _check_torch(device)
    if not any(wheels.glob("*.whl")):
        gather(wheels, for_python=None, without=[])
    path = [str(ROOT), str(ROOT / "runners"), str(SITE), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}
    _install(wheels, environment)
    os.execve(sys.executable, [sys.executable, "-m", "gpu_check", "run", "--device", device, *check_args], environment)


def main() -> None:
    if sys.version_info < _LEAST_PYTHON:
        _refuse("The check needs Python 3.11 or later. Name one with PYTHON=/path/to/python.")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["run", "wheels"])
    parser.add_argument("--wheels", type=Path, default=ROOT / ".gpu-check/wheels")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--for-python")
    parser.add_argument("--without", nargs="*", default=[])
    options, check_args = parser.parse_known_args()
    if options.command == "wheels":
        gather(options.wheels, options.for_python, options.without)
    else:
        run(options.wheels, options.device, check_args)


if __name__ == "__main__":
    main()
