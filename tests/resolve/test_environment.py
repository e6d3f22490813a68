import sys
from pathlib import Path

import pytest

from gradsight.resolve.environment import find_environment, package_folders


@pytest.fixture(autouse=True)
def nothing_active(monkeypatch: pytest.MonkeyPatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)


def make_environment(prefix: Path, layout: str = "lib/python3.12/site-packages", settings: str = "") -> Path:
    (prefix / layout).mkdir(parents=True)
    (prefix / "pyvenv.cfg").write_text(settings)
    return prefix / layout


@pytest.mark.parametrize(
    ("interpreter", "layout"),
    [
        ("bin/python", "lib/python3.12/site-packages"),
        ("Scripts/python.exe", "Lib/site-packages"),
        ("python.exe", "Lib/site-packages"),
        ("bin/python3", "lib/python3/dist-packages"),
    ],
)
def test_an_interpreter_leads_to_its_own_packages(tmp_path: Path, interpreter: str, layout: str):
    site = make_environment(tmp_path, layout)
    (tmp_path / interpreter).parent.mkdir(exist_ok=True)
    (tmp_path / interpreter).symlink_to(sys.executable)
    assert package_folders(find_environment(str(tmp_path / interpreter), "/")) == (str(site),)


def test_the_order_without_a_choice(tmp_path: Path, monkeypatch: pytest.MonkeyPatch):
    near = str(tmp_path / "project/src/train.py")
    (tmp_path / "project/.git").mkdir(parents=True)
    make_environment(tmp_path / ".venv")  # outside the repository
    assert find_environment(None, near) == sys.prefix
    for variable, folder in (("CONDA_PREFIX", "conda"), (None, "project/.venv"), ("VIRTUAL_ENV", "active")):
        make_environment(tmp_path / folder)
        if variable:
            monkeypatch.setenv(variable, str(tmp_path / folder))
        assert find_environment(None, near) == str(tmp_path / folder)


def test_a_missing_interpreter_is_not_replaced_by_another(tmp_path: Path):
    assert find_environment(str(tmp_path / "gone/bin/python"), str(tmp_path)) is None


def test_editable_installs_and_system_packages_follow_the_environments_own(tmp_path: Path):
    system = make_environment(tmp_path / "base")
    settings = f"home = {tmp_path / 'base/bin'}\ninclude-system-site-packages = true\n"
    site = make_environment(tmp_path / "env", settings=settings)
    (tmp_path / "checkout").mkdir()
    (site / "lib.pth").write_text(f"# a comment\n\nimport hook\n{tmp_path / 'checkout'}\n")
    assert package_folders(str(tmp_path / "env")) == (str(site), str(tmp_path / "checkout"), str(system))
