"""Writes a rule's doc to a file, so that a diagnostic can link to it with no network."""

from __future__ import annotations

import functools
import logging
from pathlib import Path

from gradsight.project.file_rules import known_rules
from gradsight.resolve.cache import user_cache_folder
from gradsight.source.atomic import replace_file

logger = logging.getLogger(__name__)


@functools.cache
def rule_page(name: str) -> str | None:
    """The page's URI, or `None` if the rule has no doc or the page cannot be written."""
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
