"""The changes that would have lowered the bill, largest first."""

import tomllib
from collections.abc import Iterable
from functools import cache
from typing import Any

import pandas as pd

from labkit.analysis.advice import caching, content, models
from labkit.analysis.advice.case import Case, Saving
from labkit.analysis.cache.traffic import cache_traffic
from labkit.billing.snapshots import SnapshotLike
from labkit.resources import bundled
from labkit.threads.table import Calls, thread_calls
from labkit.traffic import Traffic

WORTHWHILE = 0.001  # of the bill
COLUMNS = ["change", "usd_saved", "why", "assumes", "who", "how", "lever"]


def savings(
    traffic: Calls, *, snapshot: SnapshotLike = None, as_model: str | None = None
) -> pd.DataFrame:
    """Changes with their net `usd_saved`, `why`, what each `assumes`, `who` can make it and `how`.

    No two conflict. Each is priced alone, so they do not add up.
    """
    traffic = traffic if isinstance(traffic, Traffic) else thread_calls(traffic)
    case = Case(traffic, cache_traffic(traffic), snapshot, as_model)
    found: list[Saving] = []
    if case.paid.sum() > 0:
        found = [*caching.savings(case), *content.savings(case), *models.savings(case)]
    chosen = _compatible(s for s in found if s.usd > WORTHWHILE * case.paid.sum())
    rows = [_row(saving, case) for saving in chosen]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"usd_saved": float})


@cache
def levers() -> dict[str, dict[str, Any]]:
    return tomllib.loads(bundled("data", "advice.toml").read_text("utf-8"))


def _compatible(found: Iterable[Saving]) -> list[Saving]:
    """The largest first, and then each that decides nothing that a larger one has decided."""
    chosen, decided = [], set[str]()
    for saving in sorted(found, key=lambda saving: -saving.usd):
        claims = {claim.format(**saving.words) for claim in levers()[saving.lever]["decides"]}
        if not claims & decided:
            chosen.append(saving)
            decided |= claims
    return chosen


def _row(saving: Saving, case: Case) -> tuple[object, ...]:
    lever, calls = levers()[saving.lever], len(saving.rows)
    words = saving.words | {"calls": f"{calls:,} call{'s' * (calls != 1)}"}
    formats = case.turns["format"].loc[saving.rows].fillna("")
    paid = case.paid.loc[saving.rows].groupby(formats).sum().sort_values(ascending=False)
    programs = paid.index[paid >= paid.max() / 10]
    (who, how), *others = dict.fromkeys(_who_and_how(lever, program) for program in programs)
    how += "".join(f" {other}: {way}" for other, way in others)
    texts = (lever["change"], lever["why"], lever["assumes"], how)
    change, why, assumes, how = (text.format(**words) for text in texts)
    return change, saving.usd, why, assumes, who, how, saving.lever


def _who_and_how(lever: dict[str, Any], program: str) -> tuple[str, str]:
    name, setting = levers()["agents"].get(program), lever.get("agents", {}).get(program)
    if not name:
        return "Whoever builds the requests", lever["builder"]
    return (
        (f"The user of {name}", setting) if setting else (f"The makers of {name}", lever["builder"])
    )
