import json

import pytest

from gradsight.source.editing import apply_edits, edited_files, save_files
from gradsight.source.errors import EditRefused
from gradsight.source.spans import Edit, Span
from gradsight.source.store import ParsedFiles, SourceStore
from tests.cli.project import notebook


def append(path, text="\nz = 'ü'", cell=0):
    """After `x = 'é'` on line 2."""
    return Edit(Span(str(path), cell, 2, 8, 2, 8), text)


def save(*edits):
    sources = SourceStore()
    save_files(sources, edited_files(sources, edits))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_encoding_and_line_ends_stay(tmp_path, encoding, line_end):
    path, head = tmp_path / "a.py", f"# coding: {encoding}\nx = 'é'"
    path.write_bytes(head.replace("\n", line_end).encode(encoding))
    save(append(path))
    assert path.read_bytes() == f"{head}\nz = 'ü'".replace("\n", line_end).encode(encoding)


def test_a_link_and_the_permissions_stay(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_text("\nx = 'e'\n")
    real.chmod(0o750)
    link.symlink_to(real)
    save(append(link, " * 2"))
    assert link.is_symlink() and real.read_text() == "\nx = 'e' * 2\n"
    assert real.stat().st_mode & 0o777 == 0o750
    assert sorted(tmp_path.iterdir()) == [link, real]


@pytest.mark.parametrize("ascii_only", [True, False])
@pytest.mark.parametrize(("indent", "line_end"), [(1, "\n"), (4, "\r\n"), (None, "")])
def test_a_notebook_changes_only_in_its_source(tmp_path, indent, line_end, ascii_only):
    def saved(source):
        outputs = [{"source": ["x = 'é'"], "text": "</b>", "number": 1.5}]
        cell = {"outputs": outputs, "source": source, "cell_type": "code"}
        text = json.dumps(json.loads(notebook("a", cell, "b")), indent=indent, ensure_ascii=ascii_only)
        return text.replace("</", "<\\/").replace("1.5", "1.50").replace("\n", line_end).encode()

    path = tmp_path / "n.ipynb"
    path.write_bytes(saved(["# </b>\n", "x = 'é'"]))
    save(append(path, cell=2))
    assert path.read_bytes() == saved(["# </b>\n", "x = 'é'\n", "z = 'ü'"])


def test_nothing_is_written_if_any_file_changed_meanwhile(tmp_path):
    first, second, sources = tmp_path / "a.py", tmp_path / "b.py", SourceStore()
    for path in (first, second):
        path.write_text("\nx = 'e'\n")
    contents = edited_files(sources, [append(first), append(second)])
    second.write_text("\nx = 'f'\n")
    with pytest.raises(EditRefused, match="has changed"):
        save_files(sources, contents)
    assert (first.read_text(), second.read_text()) == ("\nx = 'e'\n", "\nx = 'f'\n")


def test_text_that_the_encoding_cannot_hold_is_refused(tmp_path):
    path = tmp_path / "a.py"
    path.write_text("# coding: ascii\nx = 'e'\n")
    with pytest.raises(EditRefused, match="in ascii"):
        save(append(path))


def test_edits_apply_by_place_and_may_not_overlap():
    def edit(start, end, text):
        return Edit(Span("/a.py", 0, 1, start, 1, end), text)

    assert (
        apply_edits("abc", [edit(4, 4, "2"), edit(4, 4, "1"), edit(1, 2, "A"), edit(1, 1, "(")]) == "(Abc21"
    )
    for edits in ([edit(1, 3, ""), edit(2, 4, "")], [edit(1, 5, "")]):
        with pytest.raises(EditRefused):
            apply_edits("abc", edits)


def test_parsed_files_are_bounded():
    parsed = ParsedFiles(kept_lines=2)
    first, second = parsed.parse("/a.py", "a"), parsed.parse("/b.py", "b")
    assert parsed.parse("/a.py", "a") is first
    parsed.parse("/c.py", "c")
    assert parsed.parse("/a.py", "a") is first
    assert parsed.parse("/b.py", "b") is not second


def test_a_file_that_is_read_again_stays_parsed():
    parsed = ParsedFiles(kept_lines=2)
    sources = SourceStore({"/a.py": "a", "/b.py": "b", "/c.py": "c"}, parsed)
    first, *_ = map(sources.read, ("/a.py", "/b.py", "/a.py", "/c.py"))
    assert parsed.parse("/a.py", "a") is first
