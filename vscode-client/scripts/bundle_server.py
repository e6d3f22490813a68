"""Installs gradsight and its dependencies into python/libs, for any platform and Python 3.10 or later."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

CLIENT = Path(__file__).resolve().parent.parent
LIBS = CLIENT / "python" / "libs"

# pip evaluates markers for the Python that runs it, so what only 3.10 needs is named here.
# pygls 3 needs Python 3.11.
FOR_PYTHON_3_10 = ["exceptiongroup", "tomli", "pygls<3"]


def pip(*arguments: str | Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments], check=True
    )


def build_pure_yaml(wheels: Path) -> None:
    """PyYAML's wheels are per platform for an optional C extension, which gradsight does not use."""
    with tempfile.TemporaryDirectory() as scratch:
        pip("download", "--no-deps", "--only-binary", ":all:", "--dest", scratch, "PyYAML")
        (native,) = Path(scratch).glob("*.whl")
        name, version = native.name.split("-")[:2]
        with ZipFile(native) as source, ZipFile(wheels / f"{name}-{version}-py3-none-any.whl", "w") as pure:
            for member in source.namelist():
                if member.endswith("/WHEEL"):
                    pure.writestr(member, "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                elif ".dist-info/" in member or (member.startswith("yaml/") and member.endswith(".py")):
                    pure.writestr(member, source.read(member))


def main() -> None:
    shutil.rmtree(LIBS, ignore_errors=True)
    with tempfile.TemporaryDirectory() as wheels:
        pip("wheel", "--no-deps", "--wheel-dir", wheels, CLIENT.parent)
        build_pure_yaml(Path(wheels))
        pip(
            *("install", "--target", LIBS, "--no-compile", "--no-warn-conflicts", "--only-binary", ":all:"),
            *("--platform", "any", "--implementation", "py", "--python-version", "3.10"),
            *Path(wheels).glob("*.whl"),
            *FOR_PYTHON_3_10,
        )
    # Scripts and the record of the wheel's origin name paths of the machine that builds.
    shutil.rmtree(LIBS / "bin", ignore_errors=True)
    for origin in LIBS.glob("*.dist-info/direct_url.json"):
        origin.unlink()
    # Stubs for Django and other packages unrelated to torch are three quarters of jedi's files.
    for stubs in ("typeshed/stubs", "django-stubs"):
        shutil.rmtree(LIBS / "jedi" / "third_party" / stubs, ignore_errors=True)


if __name__ == "__main__":
    main()
