"""OpenCode's SQLite store, read in place. Tables that may hold keys are never opened."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from labkit.records import Call
from labkit.sources.agents import opencode
from labkit.sources.file import File, Json, Refusal
from labkit.wire.jsontext import loads

MAGIC = b"SQLite format 3\0"


def read(file: File) -> Iterator[Call]:
    for export in exports(file):
        file.audit(export)
        yield from opencode.calls_of(file, export)


def exports(file: File) -> Iterator[Json]:
    if not file.is_plain:
        raise Refusal("a database is read in place; unpack it")
    try:
        with closing(_connect(file.path)) as store:
            store.row_factory = sqlite3.Row
            store.execute("BEGIN")  # one view of a store that is in use
            tables = {row["name"] for row in store.execute("SELECT name FROM sqlite_master")}
            if "session" not in tables or not tables & {"message", "session_message"}:
                raise Refusal("it is a database, but not OpenCode's")
            for session in store.execute("SELECT * FROM session ORDER BY id").fetchall():
                yield _export(store, tables, dict(session))
    except sqlite3.Error as error:
        raise Refusal(f"the database cannot be read: {error}") from None


def _connect(path: Path) -> sqlite3.Connection:
    """With no write-ahead log beside it nobody is writing, and SQLite need not create one."""
    path = path.resolve()
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, timeout=10)


def _export(store: sqlite3.Connection, tables: set[str], session: Json) -> Json:
    """A session in the shape that `opencode export` prints."""

    def rows(table: str, order: str) -> list[sqlite3.Row]:
        query = f"SELECT * FROM {table} WHERE session_id = ? ORDER BY {order}"
        return store.execute(query, [session["id"]]).fetchall() if table in tables else []

    parts = defaultdict(list)
    for row in rows("part", "id"):
        parts[row["message_id"]].append(loads(row["data"]))
    messages = [
        {"info": _data(row), "parts": parts[row["id"]]}
        for row in rows("message", "time_created, id")
    ]
    if not messages:
        messages = [
            (_data(row) or {}) | {"type": row["type"]} for row in rows("session_message", "seq")
        ]
    counts = {name: session.get(f"tokens_{name}") for name in ("input", "output", "reasoning")}
    cache = {name: session.get(f"tokens_cache_{name}") for name in ("read", "write")}
    info = {name: session.get(name) for name in ("id", "directory", "version", "agent")}
    info |= {"parentID": session.get("parent_id"), "tokens": counts | {"cache": cache}}
    return {"info": info, "messages": messages}


def _data(row: sqlite3.Row) -> Json | None:
    data = loads(row["data"])
    return {"id": row["id"]} | data if isinstance(data, dict) else None
