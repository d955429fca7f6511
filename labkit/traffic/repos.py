"""Tell apart repositories that have one name, and give the checkouts of each one name."""

from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from labkit.readers.logged import checkout_of, repo_of


def repo_names(turns: pd.DataFrame) -> pd.Series:
    """Each row's repository, by as many of the last parts of its place as set it apart.

    A reader gives a remote's "owner/name", or a folder's name. A user's table has its own names.
    """
    seen = turns.loc[turns["repo"].notna() & (turns["format"] != "table"), ["repo", "project"]]
    pairs = seen.fillna("").groupby(["repo", "project"], sort=False)
    places = _places(list(pairs.size().index))
    namesakes = _by_name(places)
    names = pd.Series([_name(place, namesakes[_last(place)]) for place in places], dtype="str")
    names = names.take(pairs.ngroup()).set_axis(seen.index)
    return names.reindex(turns.index).fillna(turns["repo"])


def _places(pairs: list[tuple[str, str]]) -> list[str]:
    """The remote of each repo and project, if any log has seen one there, and else the folder."""
    checkouts = [checkout_of(project) for _, project in pairs]
    namesakes = _by_name(checkouts)
    folders = [_only(namesakes[checkout], checkout) for checkout in checkouts]
    remotes: dict[str, set[str]] = defaultdict(set)
    for (repo, _), folder in zip(pairs, folders, strict=True):
        if "/" in repo:
            remotes[folder].add(repo)
    return [
        _only(remotes[folder], folder) if repo == repo_of(project) else repo
        for (repo, project), folder in zip(pairs, folders, strict=True)
    ]


def _by_name(places: Iterable[str]) -> dict[str, set[str]]:
    """The paths that end in each name. A bare name, as some worktrees have, is not a path."""
    found: dict[str, set[str]] = defaultdict(set)
    for place in places:
        if "/" in place:
            found[_last(place)].add(place)
    return found


def _only(choices: set[str], default: str) -> str:
    return next(iter(choices)) if len(choices) == 1 else default


def _last(place: str) -> str:
    return place.rpartition("/")[2]


def _name(place: str, namesakes: set[str]) -> str:
    """The shortest ending of a path that no other path with its last part shares."""
    parts, others = place.split("/"), namesakes - {place}
    endings = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
    return next((e for e in endings if not any(f"/{o}".endswith(f"/{e}") for o in others)), place)
