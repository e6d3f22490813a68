"""Writing over a user's file changes its bytes and nothing else, and never loses it."""

import errno
import os
import struct
import subprocess
import sys

import pytest

from gradsight.source import atomic
from gradsight.source.atomic import write_file
from gradsight.source.editing import save_files
from gradsight.source.errors import EditRefused
from gradsight.source.store import SourceStore
from tests.cli.project import BUG, Project

OLD, NEW = b"old = 1\n" * 500, b"new = 2\n" * 2000
ANYONE = 0xFFFFFFFF
# Linux's form of "user::rw- user:1234:r-- group::r-- mask::r-- other::---"
ACL = struct.pack("<I" + "HHI" * 5, 2, 1, 6, ANYONE, 2, 4, 1234, 4, 4, ANYONE, 16, 4, ANYONE, 32, 0, ANYONE)


@pytest.fixture(params=["alone", "hard-linked"])
def file(request, tmp_path):
    path = tmp_path / "a.py"
    path.write_bytes(OLD)
    if request.param == "hard-linked":
        os.link(path, tmp_path / "twin.py")
    return path


def contents(folder):
    return {path.read_bytes() for path in folder.iterdir()}


def metadata(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, attributes


def write_in_child(path, setup):
    code = f"import os, resource, signal\nfrom gradsight.source.atomic import write_file\n{setup}\n"
    code += f"write_file({str(path)!r}, {NEW!r})"
    return subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("data", [NEW, b"short\n"], ids=["longer", "shorter"])
def test_only_the_bytes_change(file, data):
    os.setxattr(file, "user.origin", b"somewhere")
    os.setxattr(file, "system.posix_acl_access", ACL)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    before, names = metadata(file), sorted(file.parent.iterdir())
    write_file(str(file), data)
    assert (metadata(file), sorted(file.parent.iterdir())) == (before, names)
    assert contents(file.parent) == {data}


def test_the_folder_s_default_acl_is_not_gained(file):
    os.setxattr(file.parent, "system.posix_acl_default", ACL)
    before = metadata(file)
    write_file(str(file), NEW)
    assert metadata(file) == before


@pytest.mark.parametrize("obstacle", ["another owner", "another system"])
def test_a_file_whose_metadata_cannot_be_copied_is_written_in_place(file, monkeypatch, obstacle):
    def refuse(*_):
        raise PermissionError

    inode = file.stat().st_ino
    with monkeypatch.context() as patch:
        patch.setattr(
            *((os, "chown", refuse) if obstacle == "another owner" else (sys, "platform", "darwin"))
        )
        write_file(str(file), NEW)
    assert (file.stat().st_ino, contents(file.parent)) == (inode, {NEW})


@pytest.mark.parametrize("room", [len(OLD) // 2, len(OLD) + 100])
def test_running_out_of_room_leaves_the_file_as_it_was(file, room):
    names = sorted(file.parent.iterdir())
    done = write_in_child(file, f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))")
    assert "File too large" in done.stderr
    assert (sorted(file.parent.iterdir()), contents(file.parent)) == (names, {OLD})


def test_a_crash_in_mid_write_leaves_the_old_text_on_disk(file):
    setup = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    done = write_in_child(file, f"{setup}; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))")
    assert done.returncode < 0
    (kept,) = file.parent.glob("a.py.*.orig") if file.stat().st_nlink > 1 else [file]
    assert kept.read_bytes() == OLD


def test_if_the_old_text_cannot_be_put_back_the_error_says_where_it_is(tmp_path, monkeypatch):
    path, fill = tmp_path / "a.py", atomic._fill
    path.write_bytes(OLD)
    os.link(path, tmp_path / "twin.py")

    def failing(target, data):
        fill(target, data[:9] if target == str(path) else data)
        if target == str(path):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(atomic, "_fill", failing)
    with pytest.raises(OSError) as caught:
        write_file(str(path), NEW)
    (backup,) = tmp_path.glob("*.orig")
    assert str(backup) in caught.value.strerror and backup.read_bytes() == OLD


def test_a_fix_in_two_files_is_undone_if_the_second_is_read_only(file):
    second = file.with_name("b.py")
    second.write_bytes(OLD)
    second.chmod(0o444)
    with pytest.raises(EditRefused, match=r"b\.py cannot be written: it is read-only"):
        save_files(SourceStore(), {str(file): "new\n", str(second): "new\n"})
    assert contents(file.parent) == {OLD}


def test_a_baseline_keeps_its_links_and_attributes(tmp_path):
    project = Project(tmp_path).write({"a.py": BUG, "known.json": ""})
    os.link(tmp_path / "known.json", tmp_path / "twin.json")
    os.setxattr(tmp_path / "known.json", "user.origin", b"somewhere")
    before = metadata(tmp_path / "known.json")
    project.run("check", "--baseline", "known.json", "--write-baseline")
    assert metadata(tmp_path / "known.json") == before
    assert project.flagged("--baseline", "twin.json") == []
