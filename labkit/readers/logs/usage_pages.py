"""Pages of OpenAI's and Anthropic's usage APIs. Their results are rows, like an export's."""

from collections.abc import Iterator
from math import inf

from labkit.assemblers.unknown_fields import KnownFields
from labkit.readers.fields import objects_at
from labkit.readers.file import File, Json
from labkit.readers.logs import exports
from labkit.readers.logs.cells import Cells, flattened
from labkit.readers.pages import Page
from labkit.records import Call
from labkit.records.jsontext import objects


def matches(record: Json) -> bool:
    if record.get("data") == []:
        return record.keys() >= {"has_more", "next_page"}
    buckets = objects_at(record, "data")[:1]
    return any("results" in b and b.keys() & {"start_time", "starting_at"} for b in buckets)


def read(file: File) -> Iterator[Call]:
    pages = list(file.records())
    buckets = (bucket for page in pages for bucket in objects_at(page, "data"))
    vendor = "anthropic" if "starting_at" in next(buckets, ()) else "openai"
    rows = file.each(lambda page: _rows(file, page, vendor), pages)
    columns = exports.PRESETS[vendor] | exports.VENDORS["api"].get(vendor, {})
    yield from exports.mapped(columns, vendor, file, rows)


def _place(page: Json, vendor: str) -> Page:
    """A page holds periods in order, and the next page starts where its last period ends."""
    more, periods = bool(page.get("has_more")), [*map(Cells, objects(page["data"]))]
    if not periods:
        return Page("", more)
    ends = periods[0].time("start_time starting_at"), periods[-1].time("end_time ending_at")
    start, end = (moment.timestamp() if moment else inf for moment in ends)
    return Page(vendor, more, start, end)


def _rows(file: File, page: Json, vendor: str) -> Iterator[Cells]:
    file.report_unread(KnownFields("").strays({**page, "data": None}))
    for bucket in page["data"]:
        times = {key: value for key, value in bucket.items() if key != "results"}
        for result in bucket["results"]:
            if "amount" in result:
                raise ValueError("it is a cost report, which holds no token counts")
            yield Cells(times | dict(flattened(result)))
    file.pages.append(_place(page, vendor))
