from pathlib import Path

import pytest

from gradsight.engine.entry import analyse_entry
from gradsight.engine.reports import EngineOptions
from gradsight.source.store import ParsedFiles, SourceStore
from tests.harness.program import written


def test_a_name_behind_star_imports_loads_only_the_module_that_has_it(monkeypatch):
    files = {f"zoo/part{number}.py": f"def make{number}_(): return None\n" for number in range(60)}
    files["zoo/part7.py"] = "import torch\ndef make7_(): return torch.ones(1)\n"
    files["zoo/__init__.py"] = "".join(f"from .part{number} import *\n" for number in range(60))
    files["main.py"] = "import torch, zoo\nzoo.missing\nzoo.make7_().backward()\n"
    sources, parsed = SourceStore(), set()
    monkeypatch.setattr(
        sources, "read", lambda path, read=sources.read: parsed.add(Path(path).name) or read(path)
    )
    with written(files) as folder:
        report = analyse_entry(str(folder / "main.py"), sources, EngineOptions())
    assert [finding.rule for finding in report.findings] == ["graph-cut"]
    assert parsed == {"main.py", "__init__.py", "part7.py"}


@pytest.mark.parametrize("use", ["hasattr(zoo, 'missing')", "getattr(zoo, input())()"])
def test_asking_what_a_library_defines_loads_none_of_its_modules(use):
    files = {f"zoo/part{number}.py": f"def make{number}_(): return None\n" for number in range(200)}
    files["zoo/__init__.py"] = "".join(f"from .part{number} import *\n" for number in range(200))
    files["main.py"] = f"import torch, zoo\n{use}\n"
    with written(files) as folder:
        parsed = ParsedFiles()
        analyse_entry(str(folder / "main.py"), SourceStore(parsed=parsed), EngineOptions())
    assert {Path(path).name for path in parsed._files} == {"main.py", "__init__.py"}
