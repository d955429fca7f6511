"""Which file a piece of a prompt shows or changes."""

import re
from functools import cache

import pandas as pd

from labkit.readers.tools import resolved

_FILE_TOOL = re.compile(
    r"(?i)read|write|(multi)?edit|replace|apply_(patch|diff)|view(_image)?|notebook_?(read|edit)"
    r"|insert_content|search_and_replace|str_replace(_\w+)?"
    r"|\w*(read|write|edit|replace|open|view|create|get)_?(text_|in_|to_)?file\w*"
)
# A command that prints one file or a part of it, in a Unix shell or in PowerShell.
_SHOWS_A_FILE = re.compile(
    r"""
    (?: cat | head | tail | nl | sed\ -n\ \S+ | get-content ) OPTIONS
    \ (?!-) (?P<path> '[^'*]+' | "[^"*$]+" | [^\s|;&<>*$,]+ ) OPTIONS
    (?: \ 2>(?:/dev/null|&1) )?
    (?: \ ?\|\ ? (?: head | tail | nl | sed\ -n\ \S+ | select(?:-object)? ) OPTIONS )*
    """.replace("OPTIONS", r"(?: \ -encoding\ \S+ | \ -\S+ | \ \+?\d+(?!\S) )*+"),
    re.VERBOSE | re.IGNORECASE,
)
_WRITES_A_FILE = re.compile(
    r"""cat (?:<<\S+ >>? ?|>>? ?(?=\S+ <<))(?P<path>[^\s|;&<>*$'"]+)\s.*""", re.DOTALL
)


def files_of(pieces: pd.DataFrame, folders: pd.Series, projects: pd.Series) -> pd.Series:
    """Each piece's file with its path in full, so that it is one row however a log spells it.

    `folders` are where their commands ran, if known, and `projects` are their sessions' folders.
    """
    files = _as_named(pieces).dropna()
    places = (each[files.index].fillna("").tolist() for each in (folders, projects))
    paths = list(map(cache(_in_full), files.tolist(), *places))
    return pd.Series(paths, files.index, dtype="str").reindex(pieces.index)


def _in_full(file: str, folder: str, project: str) -> str:
    return resolved(file, resolved(folder, project) if folder else project)


def _as_named(pieces: pd.DataFrame) -> pd.Series:
    """The file that a file tool names, that was attached, or that a plain command uses."""
    tools = list(filter(_FILE_TOOL.fullmatch, pieces["name"].dropna().unique()))
    kind, detail = pieces["kind"], pieces["detail"]
    own = (pieces["name"].isin(tools) & (kind != "tools")) | (kind == "injected")
    own &= ~detail.str.startswith("{")
    commands = detail[~own].dropna().unique()
    shown = filter(None, (_SHOWS_A_FILE.fullmatch(c) or _WRITES_A_FILE.match(c) for c in commands))
    by_command = detail.map({found[0]: found["path"].strip("'\"") for found in shown})
    # Pi's tools take "@path" for "path". To the others, "@types" is the name of a folder.
    path = detail.mask(pieces["name"].isin(["read", "write", "edit"]), detail.str.removeprefix("@"))
    return path.where(own, by_command)
