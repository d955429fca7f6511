"""What `labkit bill` prints: the rows, and all that a reader needs in order to trust them."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import msgspec
import pandas as pd

from labkit.analysis.spend.limits import cache_hit_failure, cost_failure
from labkit.analysis.spend.notes import Note, hiding_calls
from labkit.analysis.spend.statement import Statement, plan_note, statement_of
from labkit.analysis.spend.totals import PERIODS, in_order, keys_of
from labkit.billing import bill, bill_total, load_snapshot, price_of
from labkit.billing.quantities import PARTS, TOKENS, unreported_writes
from labkit.billing.totals import summarise
from labkit.cli._bill_table import print_groups
from labkit.cli._overview import days_covered, print_notes, print_total
from labkit.cli._terminal import echo, echo_problems, echo_table, json_rows, say
from labkit.records import LabkitError
from labkit.records.words import count, dollars
from labkit.traffic import Traffic

_COLUMNS_OF = {"model": ["model", "priced_as"], "agent": ["format", "agent"]}
_COLUMNS_OF["task"] = ["task", "asked"]
_SHOWN_FOR = _COLUMNS_OF | {"model": ["model"], "call": ["source", "exchange", "model"]}
_PER_CALL = ["source", "exchange", "time", "model", "priced_as", *TOKENS, "usd", *PARTS]
_PER_CALL += ["usd_tools", "usd_estimated", "usd_reported", "price_basis", "price_gap"]
_PER_CALL += ["price_loose", "provider_guessed", "kind", "subscription"]
_PER_GROUP = ["calls", *TOKENS, "usd", "usd_estimated", "unpriced", "partial", "unsure"]
_PER_GROUP += [
    "estimated",
    "upper_bound",
    "doubtful",
    "usd_charged",
    "subscription",
    "usd_own_estimate",
]


class BillOutput:
    def __init__(
        self,
        traffic: Traffic,
        *,
        snapshot: tuple[str, ...],
        as_model: str | None,
        on: str | None,
        assume_writes: bool,
    ) -> None:
        self.traffic, self.prices = traffic, load_snapshot(snapshot)
        if as_model and not price_of(as_model, snapshot=self.prices, on=on):
            raise LabkitError(
                f"the prices of {self.prices.date} do not list {as_model!r}; "
                "`labkit prices show MODEL` finds similar names"
            )
        self.pricing: dict[str, Any] = {"as_model": as_model, "on": on}
        self.pricing["assume_writes"] = assume_writes
        self.billed = bill(traffic, snapshot=self.prices, **self.pricing)
        self.problems, self.tz = traffic.problems, traffic.period.tz

    def print(self, by: list[str], style: str, *, top: int | None, all_notes: bool) -> None:
        statement = statement_of(
            self.billed,
            problems=self.problems,
            snapshot=self.prices,
            as_model=self.pricing["as_model"],
            undated=self.traffic.undated,
        )
        if on := self.pricing["on"]:  # the headline gives only the date of the price list
            day = f"With `--on {on}`, every call has that day's rates instead of its own day's."
            statement = statement._replace(headline=f"{statement.headline} {day}")
        statement.notes.extend(self._note_on_writes())
        if style == "json":
            self._print_json(self._rows(by), statement)
        elif style == "csv":
            terms = self._period() | self.pricing | {"note": plan_note(self.billed)}
            echo_table(self._rows(by).assign(snapshot=self.prices.name, **terms), style)
            say(statement.headline, err=True)
            print_notes(statement, everything=all_notes, err=True)
        else:
            print_total(statement, self.traffic.period, self.billed)
            if len(self.billed):
                echo()
                print_groups(self.billed, self._keys(by, _SHOWN_FOR), top, self.tz)
            print_notes(statement, everything=all_notes)
        echo_problems(self.traffic.problems)  # reading the tasks may have found more

    def _print_json(self, rows: pd.DataFrame, statement: Statement) -> None:
        document = {
            "snapshot": self.prices.name,
            "hashes": self.prices.hashes,
            "prices": self.pricing,
            "period": self._period() | {"undated_left_out": self.traffic.undated},
            "total": asdict(bill_total(self.billed)),
            "certainty": str(statement),
            "notes": list(filter(None, [plan_note(self.billed), *map(str, statement.notes)])),
            "rows": msgspec.Raw(json_rows(rows)),
        }
        echo(msgspec.json.format(msgspec.json.encode(document)))

    def failures(self, max_usd: float | None, min_cache_hit: float | None) -> Iterator[str]:
        """Why the run does not keep its limits. A figure that is unknown keeps none."""
        if max_usd is None and min_cache_hit is None:
            return
        if hiding := len(hiding_calls(self.problems)):
            yield f"the limits cannot be checked, given {count(hiding, 'problem')} in reading"
        if undated := self.traffic.undated:
            yield f"the limits cannot be checked, given {count(undated, 'call')} with no date"
        if max_usd is not None and (failure := cost_failure(self.billed, max_usd)):
            yield failure
        if min_cache_hit is not None and (failure := cache_hit_failure(self.billed, min_cache_hit)):
            yield failure

    def _keys(self, by: list[str], columns_of: dict[str, list[str]]) -> list[pd.Series]:
        if "task" in by:
            from labkit.analysis.work.owners import work_of

            self.billed[_COLUMNS_OF["task"]] = work_of(self.traffic).turns[_COLUMNS_OF["task"]]
        names = dict.fromkeys(name for each in by for name in columns_of.get(each, [each]))
        return [keys_of(self.billed, name, self.tz) for name in names]

    def _rows(self, by: list[str]) -> pd.DataFrame:
        """The rows of CSV and JSON."""
        if by == ["call"]:
            return self.billed[_PER_CALL]
        sums = summarise(self.billed, self._keys(by, _COLUMNS_OF))
        rows = in_order(sums)[_PER_GROUP].reset_index()
        return rows.assign(day=rows["day"].dt.strftime(PERIODS["day"])) if "day" in by else rows

    def _period(self) -> dict[str, str | None]:
        since, until, tz = days_covered(self.traffic.period, self.billed)
        days = {"since": since, "until": until}
        return {end: str(day) if day else None for end, day in days.items()} | {"tz": tz}

    def _note_on_writes(self) -> Iterator[Note]:
        if self.pricing["as_model"] and unreported_writes(self.billed).any():
            options: dict[str, Any] = self.pricing | {"assume_writes": True}
            usd = bill_total(bill(self.billed, snapshot=self.prices, **options)).usd
            yield Note(
                "llama.cpp caches every prompt but reports no cache writes.",
                f"With `--assume-writes` they are billed, and the total is {dollars(usd)}.",
            )
