"""Which files a fix may change: the project's own, and those that the user named or opened."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from gradsight.project.configuration import Configuration
from gradsight.project.discovery import is_forced_out
from gradsight.project.folder_filter import PACKAGE_FOLDERS, FolderFilter, SkipReason
from gradsight.resolve.folders import folders_upward
from gradsight.results.findings import Finding


class EditPolicy:
    """The workspace is the roots of the files and folders in `anchors`."""

    def __init__(self, configuration: Configuration, named: Collection[str], anchors: Iterable[str]) -> None:
        self._configuration, self._named = configuration, named
        folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in anchors}
        self._roots = sorted({configuration.for_folder(folder).root for folder in folders}, key=len)
        self._objections: dict[str, SkipReason | None] = {}

    def objection(self, path: str) -> SkipReason | None:
        if path not in self._objections:
            self._objections[path] = self._object(path)
        return self._objections[path]

    def applied_to(self, finding: Finding) -> Finding:
        """Drops each fix that touches another's file. The fixes ranked below it become the user's choice."""
        barred = [
            (index, path, why)
            for index, fix in enumerate(finding.fixes)
            for path in sorted({edit.span.path for edit in fix.edits})
            if (why := self.objection(path))
        ]
        if not barred:
            return finding
        first, path, why = barred[0]
        dropped = {index for index, _, _ in barred}
        fixes = tuple(
            fix._replace(needs_intent=True) if index > first else fix
            for index, fix in enumerate(finding.fixes)
            if index not in dropped
        )
        lead = "a fix is not offered" if fixes else "no fix is offered"
        name = os.path.basename(path)
        note = f"{lead}, as it would edit {name}, which is {why.value}; name that file to `fix` to allow it"
        doubt = finding.doubt or ("the best fix cannot be made" if fixes and first == 0 else "")
        return finding._replace(fixes=fixes, notes=(*finding.notes, note), doubt=doubt)

    def _object(self, path: str) -> SkipReason | None:
        if path in self._named:
            return SkipReason.EXCLUDED if is_forced_out(path, False, self._configuration) else None
        real = os.path.realpath(path)
        if not PACKAGE_FOLDERS.isdisjoint([*path.split(os.sep), *real.split(os.sep)]):
            return SkipReason.INSTALLED
        # A write goes through links, so the file must be the project's own under both of its names.
        real_roots = [os.path.realpath(root) for root in self._roots]
        return self._skipped(path, self._roots) or self._skipped(real, real_roots)

    def _skipped(self, path: str, roots: list[str]) -> SkipReason | None:
        folders = list(folders_upward(os.path.dirname(path)))
        root = next((root for root in roots if root in folders), None)
        if root is None:
            return SkipReason.OUTSIDE
        here = FolderFilter.at(root, self._configuration, named=False)
        for folder in reversed(folders[: folders.index(root)]):
            if why := here.skips(folder, True):
                return why
            here = here.enter(folder)
        return here.skips(path, False)
