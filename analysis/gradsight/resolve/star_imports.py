"""Narrows a package that star-imports hundreds of modules, all of which jedi would otherwise parse."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gradsight.resolve.stamps import Stamps

_MANY = 30
_STAR_IMPORT = re.compile(r"^([ \t]*)from \.(\w+) import \*.*$", re.MULTILINE)


def narrow_star_imports(source: str, folder: str, wanted: Sequence[str], stamps: Stamps) -> str:
    """Where there are many, keeps only the first star import that defines one of the wanted names."""
    targets = [match[2] for match in _STAR_IMPORT.finditer(source)]
    if len(targets) < _MANY:
        return source
    definition = re.compile(rf"\n(?:class|def) (?:{'|'.join(wanted)})\b".encode())
    spelled = "".join(wanted).lower()
    targets.sort(key=lambda target: target.replace("_", "") not in spelled)  # `bert` first, for `BertModel`
    kept = next(
        (target for target in targets if _defines(os.path.join(folder, target), definition, stamps)), None
    )
    return _STAR_IMPORT.sub(lambda match: match[0] if match[2] == kept else f"{match[1]}pass", source)


def _defines(stem: str, definition: re.Pattern[bytes], stamps: Stamps) -> bool:
    paths = [f"{stem}.py"]
    if stamps.is_folder(stem):
        for folder, _, names in os.walk(stem):
            if os.path.basename(folder) != "__pycache__":
                stamps.note_listing(folder)
                paths += (os.path.join(folder, name) for name in names if name.endswith(".py"))
    for path in filter(stamps.is_file, paths):
        with open(path, "rb") as stream:
            if definition.search(b"\n" + stream.read()):
                return True
    return False
