"""Sentences about time: slow turns, retries and comparisons."""

import pandas as pd

from labkit.analysis.timing.metrics import timed_turns
from labkit.analysis.timing.slow import MIN_PEERS, comparable
from labkit.billing.totals import calls_in
from labkit.traffic import Traffic
from labkit.views import menus, page, privacy, scope


def slowness_in_words(slow: pd.DataFrame, turns: pd.DataFrame) -> tuple[str, dict[str, object]]:
    """A template and its values. It says how many calls could be judged at all."""
    timed, judged, calls = timed_turns(turns), comparable(turns), calls_in(turns).sum()
    values: dict[str, object] = {"n": len(slow), "timed": len(timed), "judged": judged}
    values |= {"all": calls, "peers": MIN_PEERS}
    if timed.empty:
        return "**Unknown:** no call here has a duration.", values
    if len(slow):
        worst = slow.iloc[0]
        values |= {"lost": slow["excess"].sum(), "worst": worst, "title": menus.title(worst)}
        words = (
            "**{n:#call} ran slow**, by {lost:seconds} in all. The worst, {title}, lost "
            "{worst.excess:seconds} ({worst.cause}): {worst.why}."
        )
    elif judged:
        words = "Of the {judged:#call} that could be judged, none was much slower than its like."
    else:
        words = "**Too few to judge:** a usual time needs {peers} timed calls to one model."
    if judged < calls:
        metric = "ttft" if timed["ttft"].notna().all() else "duration"
        values |= {"least": timed[metric].min(), "most": timed[metric].max()}
        words += " Of {all:#call}, {timed:,} have a time and {judged:,} have enough like them."
        what = "Waits for the first token" if metric == "ttft" else "Durations"
        words += f" {what} run from {{least:seconds}} to {{most:seconds}}." * slow.empty
    return words, values


def slow(found: pd.DataFrame, turns: pd.DataFrame) -> None:
    """The answer of `labkit.slow_turns`."""
    words, values = slowness_in_words(found, turns)
    page.answer(words, **values)
    page.headline(slow_turns=len(found), median_ttft=timed_turns(turns)["ttft"].median())


def retries(
    sweep: pd.DataFrame, retried: pd.DataFrame, *, policy: str, workers: int, server_cap: int
) -> None:
    """The answer about retries: those in the traffic, and a sweep over `client_cap`."""
    rows = sweep[sweep["workers"] == workers]
    alone, capped = (
        rows.loc[rows["client_cap"].isna() == x, "failure_rate"].max() for x in (True, False)
    )
    page.answer(
        "In this traffic, **{n:#request}** took more than one attempt. In the simulation, with "
        "{workers:#worker} against a cap of {cap}, `{policy}` loses **{alone:.0%}** of calls by "
        "backoff alone, and **{capped:.0%}** with a cap in the client.",
        n=len(retried),
        workers=workers,
        cap=server_cap,
        policy=policy,
        alone=alone,
        capped=capped,
    )
    page.headline(failure_rate=alone, failure_rate_capped=capped, retried=len(retried))


def baseline(before: Traffic, after: Traffic) -> None:
    """Name the runs that the page's source is compared with."""
    turns, settings = before.turns(), scope.current.settings
    if settings:
        tables = after.turns(), after.problems, turns, before.problems
        privacy.configure(*tables, redact=settings.redact, as_model=settings.as_model)
    names = [privacy.name(source) for source in turns["source"].unique()]
    page.say(
        "The baseline is **{names}**{more}: {n:#call}.",
        names=", ".join(names[:3]),
        more=f" and {len(names) - 3:,} more files" * (len(names) > 3),
        n=calls_in(turns).sum(),
    )
    if len(before.problems):
        page.caveat("The baseline has {n:#problem}; see its `.problems`.", n=len(before.problems))


def comparison(table: pd.DataFrame) -> None:
    """The answer of `labkit.compare`."""
    verdicts = table.index.to_series().groupby(table["verdict"]).agg(", ".join)
    order = [each for each in ("worse", "better", "unclear", "too few runs") if each in verdicts]
    words = " ".join(f"**{each.capitalize()}:** {verdicts[each]}." for each in order)
    if len(needed := table["runs_needed"].dropna()):
        words += f" About {needed.min():,} runs a side would settle {needed.idxmin()}."
    words += "".join(f" For {metric}, {note}." for metric, note in table["note"].dropna().items())
    runs = table[["runs_before", "runs_after"]].max()
    page.answer(
        "From {runs.runs_before:#run} before and {runs.runs_after:,} after. " + words, runs=runs
    )
    changes = {f"{metric}_change": change for metric, change in table["change"].items()}
    page.headline(worse=(table["verdict"] == "worse").sum(), **changes)
