import os
from pathlib import Path

import pytest

from gradsight.resolve.imports import FoundModule, ImportResolver


def resolver_for(root: Path, files: str, installed: tuple[str, ...] = ()) -> ImportResolver:
    """The first file is the entry."""
    for name in files.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return ImportResolver(str(root / files.split()[0]), (str(root),), os.path.isfile, installed.__contains__)


@pytest.mark.parametrize(
    ("files", "statement", "expected"),
    [
        ("a/train.py a/model.py b/model.py model.py", "model", "a/model.py"),
        ("scripts/train.py model.py", "model", "model.py"),
        ("train.py net.py net/__init__.py", "net", "net/__init__.py"),
        ("tests/t.py src/lib/__init__.py src/lib/net.py", "lib.net", "src/lib/net.py"),
        ("x/lib/sub/t.py x/lib/sub/__init__.py x/lib/__init__.py x/lib/net.py", "lib.net", "x/lib/net.py"),
        ("train.py models/vision/net.py", "models.vision.net", "models/vision/net.py"),
        ("a/train.py a/parts/x.py parts/y.py", "parts.y", "parts/y.py"),
        ("a/train.py a/net/weights.bin net.py", "net", "net.py"),
        ("lib/a.py lib/__init__.py lib/b.py", ".b", "lib/b.py"),
        ("lib/a.py lib/__init__.py", ".", "lib/__init__.py"),
        ("lib/sub/__init__.py lib/__init__.py lib/b.py", "..b", "lib/b.py"),
        ("loose/a.py loose/b.py", ".b", "loose/b.py"),
        ("lib/a.py lib/__init__.py lib/net.py net.py", "net", "net.py"),
        ("lib/a.py lib/__init__.py lib/net.py", "net", "lib/net.py"),
        ("train.py random.py", "random", "random.py"),
        ("a/train.py random.py", "random", None),
        ("lib/a.py lib/__init__.py lib/typing.py", "typing", None),
        ("train.py os.py", "os", None),
        ("train.py logging/run.txt", "logging", None),
        ("train.py torch/hub.py", "torch", None),
        ("train.py torch/__init__.py", "torch", None),
        ("wandb.py", "wandb", None),
        ("train.py net.py", "net.layers", None),
        ("train.py", "missing", None),
    ],
)
def test_where_an_import_leads(tmp_path: Path, files: str, statement: str, expected: str | None):
    name = statement.lstrip(".")
    importer = str(tmp_path / files.split()[0])
    found = resolver_for(tmp_path, files).resolve(name, len(statement) - len(name), importer)
    assert (found and (found.path or found.folder)) == (expected and str(tmp_path / expected))


def test_a_module_is_the_same_by_a_relative_and_an_absolute_import(tmp_path: Path):
    resolver = resolver_for(tmp_path, "lib/sub/a.py lib/__init__.py lib/sub/__init__.py lib/sub/b.py")
    importer = str(tmp_path / "lib/sub/a.py")
    expected = FoundModule("lib.sub.b", str(tmp_path / "lib/sub/b.py"))
    assert resolver.resolve("b", 1, importer) == resolver.resolve("lib.sub.b", 0, importer) == expected


def test_an_installed_package_wins_over_a_stray_folder_and_a_sibling_but_not_over_a_module(tmp_path: Path):
    files = "lib/a.py lib/__init__.py lib/peft.py wandb/run.log timm.py"
    resolver = resolver_for(tmp_path, files, installed=("peft", "wandb", "timm"))
    found = [
        name for name in ("peft", "wandb", "timm") if resolver.resolve(name, 0, str(tmp_path / "lib/a.py"))
    ]
    assert found == ["timm"]


def test_an_added_search_path_finds_what_was_missing(tmp_path: Path):
    resolver = resolver_for(tmp_path, "a/train.py vendor/net.py")
    importer = str(tmp_path / "a/train.py")
    assert resolver.resolve("net", 0, importer) is None
    resolver.add_search_path("../vendor")
    assert resolver.resolve("net", 0, importer).path == str(tmp_path / "vendor/net.py")


def test_absent_paths_are_recorded_and_asked_for_once():
    asked = []
    resolver = ImportResolver("/w/train.py", ("/w",), lambda path: bool(asked.append(path)))
    for _ in range(2):
        resolver.resolve("net", 0, "/w/train.py")
    assert {"/w/net.py", "/w/net/__init__.py", "/w/src/net.py", "/w/net"} <= resolver.looked_for
    assert len(asked) == len(set(asked))
