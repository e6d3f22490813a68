"""The pinned public packages that the benchmarks read. They are unpacked and never imported."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

VERSIONS = {
    "captum": "0.9.0",
    "deepxde": "1.15.0",
    "kornia": "0.9.2",
    "lightning": "2.6.6",
    "stable_baselines3": "2.9.2",
    "timm": "1.0.32",
    "torchattacks": "3.5.1",
    "transformers": "5.27.1",
}
BUILD = Path(__file__).parents[1] / "build"


def add_packages_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--packages",
        type=Path,
        default=BUILD / "packages",
        metavar="FOLDER",
        help="where the packages are unpacked; missing ones are downloaded (default: build/packages)",
    )


def copy_package(name: str, store: Path, folder: Path) -> Path:
    """Copies the package into `folder`, so that its neighbours in the store cannot affect the results."""
    if not (store / f"{name}-{VERSIONS[name]}.dist-info").is_dir():
        _download(name, store)
    return shutil.copytree(store / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def _download(name: str, store: Path) -> None:
    pin = f"{name}=={VERSIONS[name]}"
    if (store / name).exists():
        sys.exit(f"{store / name} is not {pin}: remove it, or name another folder with --packages")
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile"]
    if subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", store, pin]).returncode:
        sys.exit(f"could not download {pin}")


def count_lines(package: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in package.rglob("*.py"))
