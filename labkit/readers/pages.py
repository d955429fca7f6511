"""Check that all the pages of an API's answer are loaded. One page is only part of a bill."""

from collections.abc import Iterator
from typing import Any, NamedTuple

MISSING_PAGE = "it is one page of an API's answer, and the page {} it is not among the sources"


class Page(NamedTuple):
    """What a page says of its place. The next page of the same `series` starts at its `end`."""

    series: str  # "" for an empty page, which may end any series of dates
    more: bool
    start: float = 0  # a time or a page's number; the pages of a cursor all have these defaults
    end: float = 1
    pages: int = 0  # how many there are, if they are numbered


def numbered_page(api: str, number: Any, size: Any, pages: Any) -> Page:
    """Page `number`, counting from 1, of so many `pages` of `size` rows."""
    number, pages = int(number), int(pages)
    return Page(f"{api} {size}", number < pages, number - 1, number, pages)


def missing_pages(found: list[tuple[str, Page]]) -> Iterator[tuple[str, None, str]]:
    """A problem for each file, given with its pages, that names a page which no file holds.

    The number of pages tells one answer from another, but may also change while they are fetched.
    So neighbours that state different numbers are joined, if neither has one that agrees with it.
    """
    starts = {(page.series, page.start, page.pages) for _, page in found}
    ends = {(page.series, page.end, page.pages) for _, page in found}
    joined = {start[:2] for start in starts - ends} & {end[:2] for end in ends - starts}
    last_pages = {page for _, page in found if not page.more}
    # An empty last page does not say which series it ends.
    latest = {series: end for series, end, _ in sorted(ends) if Page("", False) in last_pages}
    for source, (series, more, start, end, pages) in dict.fromkeys(found):
        if pages and start and (series, start, pages) not in ends and (series, start) not in joined:
            yield source, None, MISSING_PAGE.format("before")
        elif more and (series, end, pages) not in starts and (series, end) not in joined:
            lasts = (last for last in last_pages if (last.series, last.pages) == (series, pages))
            ends_empty = not pages and latest.get(series) == end
            if not (ends_empty or any(last.start <= end <= last.end for last in lasts)):
                yield source, None, MISSING_PAGE.format("after")
