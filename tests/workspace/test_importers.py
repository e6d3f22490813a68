import pytest

from gradsight.source.store import SourceStore
from gradsight.workspace.importers import ImportIndex


@pytest.mark.parametrize(
    ("importer", "text", "imports"),
    [
        ("train.py", "import pkg.net", True),
        ("train.py", "import os, pkg.net as n", True),
        ("train.py", "from pkg import (\n    a,  # b, c\n    net as n,\n)", True),
        ("train.py", "from pkg import a, \\\r\n    net", True),
        ("train.py", "x = 1\rif x: from pkg.net import *", True),
        ("train.py", "import pkg", False),
        ("train.py", "import net", False),
        ("train.py", "# import pkg.net", False),
        ("train.py", "sys.path.append('pkg'); import net", True),
        ("pkg/run.py", "import net", True),
        ("pkg/a.py", "from . import net", True),
        ("pkg/sub/a.py", "from ..net import Net", True),
        ("pkg/sub/a.py", "from .net import Net", False),
        ("other/a.py", "import net", False),
    ],
)
def test_forms_of_import(tmp_path, importer, text, imports):
    path = str(tmp_path / importer)
    found = ImportIndex().importers([str(tmp_path / "pkg/net.py")], [path], [], SourceStore({path: text}))
    assert found == ({path} if imports else set())
