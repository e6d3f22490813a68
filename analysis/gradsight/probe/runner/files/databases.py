"""SQLite and LMDB, whose databases consist of several files."""

from __future__ import annotations

import functools
import os
import re
import sys
import urllib.parse
import urllib.request
from typing import Any

from .overlay import Overlay, exists
from .patches import Handler

_LMDB_OPTIONS = ("map_size", "subdir", "readonly", "metasync", "sync", "map_async", "mode", "create")
_SQLITE_OPTIONS = (
    "timeout detect_types isolation_level check_same_thread factory cached_statements uri".split()
)
_REDIRECT = "gradsight_redirect"  # an SQL function
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|(?P<code>'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|\w+|\S)""", re.DOTALL
)
_NAMES_A_FILE = re.compile(r"attach|vacuum", re.IGNORECASE)


def open_lmdb(overlay: Overlay, real: Handler, path: Any = None, *args: Any, **options: Any) -> Any:
    if len(args) > len(_LMDB_OPTIONS) or overlay.outside(path) is None:
        return real(path, *args, **options)
    options.update(zip(_LMDB_OPTIONS, args))
    is_folder = options.get("subdir", True)
    data = os.path.join(os.fsdecode(path), "data.mdb") if is_folder else os.fsdecode(path)
    if options.get("readonly"):
        located = overlay.for_reading(data)
        options["lock"] = False  # else even a reader writes its lock file
    else:
        if is_folder and options.get("create", True) and not os.path.isdir(path):
            os.mkdir(path)
        located = overlay.for_updating(data)
    return real(os.path.dirname(located) if is_folder else located, **options)


def connect_sqlite(overlay: Overlay, real: Handler, database: Any, *args: Any, **options: Any) -> Any:
    options.update(zip(_SQLITE_OPTIONS, args))
    uris = bool(options.get("uri"))
    options["factory"] = _redirecting(options.get("factory") or sys.modules["sqlite3"].Connection)
    connection = real(_sqlite_file(overlay, uris, database), **options)
    connection.create_function(_REDIRECT, 1, functools.partial(_sqlite_file, overlay, uris))
    return connection


def _sqlite_file(overlay: Overlay, uris: bool, database: Any) -> str:
    name = os.fsdecode(database)
    if name in ("", ":memory:"):
        return name
    if not (uris and name.startswith("file:")):
        return _copy_with_logs(overlay, name)
    uri = urllib.parse.urlsplit(name)
    query, path = dict(urllib.parse.parse_qsl(uri.query)), urllib.request.url2pathname(uri.path)
    if path in ("", ":memory:") or query.get("mode") == "memory":
        return name
    # A reader too writes beside a database that has a write-ahead log, unless it is called immutable.
    if (query.get("mode") == "ro" or "immutable" in query) and not os.path.exists(path + "-wal"):
        path = overlay.for_reading(path)
        if overlay.outside(path):
            query["immutable"] = "1"
    else:
        path = _copy_with_logs(overlay, path)
    return f"file:{urllib.request.pathname2url(os.path.abspath(path))}?{urllib.parse.urlencode(query)}"


def _copy_with_logs(overlay: Overlay, path: str) -> str:
    if overlay.outside(overlay.locate(path)):  # an earlier copy has logs of its own
        for log in (path + "-wal", path + "-journal"):
            if exists(overlay.locate(log)):
                overlay.for_updating(log)
    copy: str = overlay.for_updating(path)
    return copy


@functools.cache
def _redirecting(base: Any) -> Any:
    """A subclass of a connection or a cursor that redirects the files which its statements name."""

    def rewriting(name: str) -> Any:
        return lambda self, sql, *args: getattr(base, name)(self, redirect_sql(sql), *args)

    def cursor(self: Any, factory: Any = None) -> Any:
        return base.cursor(self, _redirecting(factory or sys.modules["sqlite3"].Cursor))

    if not isinstance(base, type):
        return base
    methods = {name: rewriting(name) for name in ("execute", "executemany", "executescript")}
    return type(
        base.__name__, (base,), {**methods, **({"cursor": cursor} if hasattr(base, "cursor") else {})}
    )


def redirect_sql(sql: str) -> str:
    """Wraps the file of each `ATTACH` and `VACUUM INTO`, which may be any expression, in a function."""
    if not _NAMES_A_FILE.search(sql):
        return sql
    statements: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(sql):
        if token["code"] == ";":
            statements.append([])
        elif token["code"]:
            statements[-1].append(token)
    for tokens in reversed(statements):
        if file := tokens[_file_among([token[0].upper() for token in tokens])]:
            start, end = file[0].start(), file[-1].end()
            sql = f"{sql[:start]} {_REDIRECT}({sql[start:end]}) {sql[end:]}"
    return sql


def _file_among(words: list[str]) -> slice:
    if words[:1] == ["ATTACH"] and "AS" in words:
        return slice(2 if words[1] == "DATABASE" else 1, len(words) - 1 - words[::-1].index("AS"))
    if words[:1] == ["VACUUM"] and "INTO" in words:
        return slice(words.index("INTO") + 1, None)
    return slice(0)
