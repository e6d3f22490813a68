"""The rules by name, their docs, and the comment that silences one."""

from __future__ import annotations

import functools
import logging
from pathlib import Path

from gradsight.project.file_rules import (
    ALWAYS_SELECTED,
    SYNTAX_ERROR,
    UNUSED_SUPPRESSION,
    expand_rules,
    known_rules,
)
from gradsight.project.suppression import suppression_edit
from gradsight.resolve.cache import user_cache_folder
from gradsight.rules.catalogue import Rule
from gradsight.rules.torch_errors import rules_for
from gradsight.source.atomic import replace_file

__all__ = [
    "ALWAYS_SELECTED",
    "SYNTAX_ERROR",
    "UNUSED_SUPPRESSION",
    "Rule",
    "expand_rules",
    "known_rules",
    "rule_page",
    "rules_for",
    "suppression_edit",
]

logger = logging.getLogger(__name__)


@functools.cache
def rule_page(name: str) -> str | None:
    """The URI of a file with the rule's doc, which an editor can open offline; `None` if there is none."""
    rule = known_rules().get(name)
    if rule is None:
        return None
    try:
        page = Path(user_cache_folder(), "rules", f"{name}.md")
        page.parent.mkdir(parents=True, exist_ok=True)
        replace_file(str(page), f"# {name}\n\n{rule.doc.strip()}\n".encode())
    except OSError as error:
        logger.warning("The page of %s cannot be written: %s", name, error)
        return None
    return page.as_uri()
