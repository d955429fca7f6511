"""Sentences about retries."""

import pandas as pd

from labkit.analysis.spend.notes import unseen_failures
from labkit.analysis.spend.statement import failures_in_words
from labkit.records.words import listing
from labkit.views import page


def retried(requests: pd.DataFrame, billed: pd.DataFrame | None = None) -> None:
    """Answer how many calls of the bill `billed` failed, and how many requests were retried.

    `requests` is the table of `labkit.retried_requests`.
    """
    words, waited = "No retry was found.", 0
    if len(requests):
        waited = requests["waited"].sum()
        words = "**{n:#request}** had to be sent again"
        words += ", with {waited:seconds} of waiting between attempts." if waited else "."
    if billed is not None:
        words = f"{failures_in_words(billed)} {words}"
        if unseen := unseen_failures(billed):
            words += f" {unseen} To see them, run the agent under `labkit record`."
    page.answer(words, n=len(requests), waited=waited)


def retries(
    sweep: pd.DataFrame,
    requests: pd.DataFrame,
    *,
    policy: str,
    workers: int,
    server_cap: int,
    rate: float | None = None,
    bucket: pd.DataFrame | None = None,
    ranking: pd.DataFrame | None = None,
) -> None:
    """Say how retries fared against a simulated server that limits its callers.

    `requests` is from `labkit.retried_requests`, and the other tables from `simulate_retries`.
    `sweep` runs `policy` with and without a `client_cap`, against a server that takes `server_cap`
    calls at once from `workers` workers. `bucket` runs `policy` against a limit of `rate` calls a
    second. With `ranking`, which runs every policy against the first server, it names the best
    one. Without it, it is a page's whole answer, and starts with the real retries.
    """
    rows = sweep[sweep["workers"] == workers]
    alone = rows.loc[rows["client_cap"].isna(), "failure_rate"].max()
    capped = rows.loc[rows["client_cap"].notna(), "failure_rate"].max()
    values: dict[str, object] = {}
    words = (
        "In this simulation, a program makes {workers:#call} at a time. The server takes {cap}, "
        "and refuses the rest. Whenever a call ends or gives up, the program starts another. "
    )
    if ranking is None:
        retried(requests)
        words += "With retries alone, {alone:percent} of calls fail under the policy `{policy}`."
    else:
        least = ranking["failure_rate"].min()
        best = ranking[ranking["failure_rate"] == least].sort_values("wall_seconds")["policy"]
        values |= {"best": listing(list(best)), "least": least}
        values["most"] = ranking["failure_rate"].max()
        words += (
            "With the worst policy, {most:percent} of the calls still fail after all their "
            "retries. Of all the clients, **{best}** did best, with {least:percent} failing."
        )
    if workers > server_cap:
        words += " The simpler remedy is to make at most {cap} calls at a time"
    else:
        words += " This program stays within the server's limit"
    words += ", so that no call is refused"
    words += "; {capped:percent} then fail for other reasons." if capped else "."
    if bucket is not None:
        values["limited"] = bucket["failure_rate"].iloc[0]
        words += " If the server takes {rate:g} a second instead, {limited:percent} fail."
    page.say(
        words,
        policy=policy,
        alone=alone,
        capped=capped,
        workers=workers,
        cap=server_cap,
        rate=rate,
        **values,
    )
    page.headline(failure_rate=alone, failure_rate_capped=capped, retried=len(requests))
