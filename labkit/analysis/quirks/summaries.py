"""Tables that sum up findings, finish reasons and rate-limit headers."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import pandas as pd

from labkit.analysis.quirks.catalogue import SEVERITIES
from labkit.analysis.quirks.replies import RATE_LIMIT_HEADER
from labkit.records import Call
from labkit.traffic import calls_of, generations, turns_of

UNNAMED = "unnamed"  # the provider of a call whose host names none


def quirk_summary(findings: pd.DataFrame) -> pd.DataFrame:
    """A row for each quirk and severity, worst and commonest first, with its first finding."""
    keys = ["quirk", "severity"]
    calls = findings.groupby(keys)["exchange"].transform("size")
    rank = findings["severity"].map(SEVERITIES.index)
    first = findings.assign(calls=calls, rank=rank).drop_duplicates(keys)
    ordered = first.sort_values(["rank", "calls", "quirk"], ascending=[True, False, True])
    front = ["severity", "quirk", "title", "status", "calls"]
    return ordered[front + [c for c in findings if c not in front]].reset_index(drop=True)


def quirk_matrix(findings: pd.DataFrame, turns: Iterable[Call] | pd.DataFrame) -> pd.DataFrame:
    """How many calls of each provider (columns) show each quirk (rows).

    The providers come from `turns`, busiest first, so that one with no finding is there too.
    """
    calls = Counter(turns_of(turns)["provider"].astype("str").fillna(UNNAMED))
    providers = sorted(calls, key=lambda name: (-calls[name], name))
    table = pd.crosstab(findings["quirk"], findings["provider"].fillna(UNNAMED))
    quirks = pd.Index(quirk_summary(findings)["quirk"].unique(), name="quirk")
    return table.reindex(index=quirks, columns=providers, fill_value=0).astype("int64")


def finish_reasons(turns: Iterable[Call] | pd.DataFrame) -> pd.DataFrame:
    """How often each raw finish reason came, and the neutral one that it was read as."""
    keys = ["protocol", "raw_finish", "finish"]
    counted = (
        generations(turns_of(turns))[keys]
        .astype("str")
        .groupby(keys, dropna=False)
        .size()
        .rename("calls")
    )
    return counted.reset_index().sort_values(
        "calls", ascending=False, kind="stable", ignore_index=True
    )


def rate_limit_headers(traffic: Iterable[Call]) -> pd.DataFrame:
    """For each provider: the responses whose headers were kept, and the limits that they name."""
    responses: Counter[str] = Counter()
    with_limits: Counter[str] = Counter()
    names: defaultdict[str, set[str]] = defaultdict(set)
    for call in calls_of(traffic):
        if call.headers:
            provider = call.provider or UNNAMED
            sent = [n for n in call.headers if RATE_LIMIT_HEADER(n) or n.startswith("retry-after")]
            responses[provider] += 1
            with_limits[provider] += bool(sent)
            names[provider].update(sent)
    rows = [(p, responses[p], with_limits[p], ", ".join(sorted(names[p]))) for p in sorted(names)]
    return pd.DataFrame(rows, columns=["provider", "responses", "with_headers", "headers"])
