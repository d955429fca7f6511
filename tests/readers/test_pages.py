"""One page of an API is an incomplete bill, and all of its pages together are complete."""

import json

import pytest

import labkit

DAY, START = 86_400, "2026-11-{:02}T00:00:00Z".format
LAST = 3


def openai(n, more):
    result = {"model": "gpt-4o", "input_tokens": 100, "output_tokens": n, "num_model_requests": 2}
    times = {"start_time": 1_793_577_600 + n * DAY, "end_time": 1_793_577_600 + (n + 1) * DAY}
    return {"data": [times | {"results": [result]}], "has_more": more, "next_page": None}


def anthropic(n, more):
    result = {"model": "claude-sonnet-5", "uncached_input_tokens": 100, "output_tokens": n}
    times = {"starting_at": START(n), "ending_at": START(n + 1)}
    return {"data": [times | {"results": [result]}], "has_more": more, "next_page": None}


def observation(n):
    row = {"id": f"o{n}", "traceId": "t", "type": "GENERATION", "startTime": START(n)}
    return row | {"model": "gpt-4o", "usageDetails": {"input": 100, "output": n}}


def langfuse(n, _):
    return {"data": [observation(n)], "meta": {"page": n, "limit": 1, "totalPages": LAST}}


def langfuse_by_cursor(n, more):
    return {"data": [observation(n)], "meta": {"cursor": "next"} if more else {}}


def litellm(n, _):
    row = {"request_id": f"r{n}", "call_type": "acompletion", "model": "gpt-4o"}
    row |= {"startTime": START(n), "prompt_tokens": 100, "completion_tokens": n}
    return {"data": [row], "total": LAST, "page": n, "page_size": 1, "total_pages": LAST}


APIS = [openai, anthropic, langfuse, langfuse_by_cursor, litellm]


@pytest.fixture(params=["a file each", "one file"])
def load(request, tmp_path):
    """The output tokens of some pages, and their problems."""

    def write(*pages):
        for n, page in enumerate(pages):
            name = f"{n}.json" if request.param == "a file each" else "all.jsonl"
            with (tmp_path / name).open("a") as file:
                file.write(json.dumps(page) + "\n")
        traffic = labkit.load(tmp_path, warn=False)
        return traffic.turns()["output"].sum(), list(traffic.problems["reason"])

    return write


@pytest.mark.parametrize("api", APIS)
def test_every_page_in_any_order_is_complete(api, load):
    assert load(api(3, False), api(1, True), api(2, True)) == (1 + 2 + 3, [])


@pytest.mark.parametrize("api", APIS)
def test_the_first_pages_alone_are_not(api, load):
    output, problems = load(api(1, True), api(2, True))
    assert output == 3 and problems and all("page after it" in each for each in problems)


@pytest.mark.parametrize("api", [openai, anthropic, langfuse, litellm])
def test_a_page_is_missing_in_the_middle(api, load):
    assert "page after it" in load(api(1, True), api(3, False))[1][0]


@pytest.mark.parametrize("api", [langfuse, litellm])
def test_a_numbered_last_page_alone_is_not_complete(api, load):
    assert "page before it" in load(api(3, False))[1][0]


@pytest.mark.parametrize("api", [openai, anthropic, langfuse_by_cursor])
def test_an_empty_last_page_ends_the_answer(api, load):
    assert load(api(1, True), api(2, True), api(3, False) | {"data": []}) == (3, [])


@pytest.mark.parametrize(
    ("fetched", "missing"),
    [
        ([(1, 2), (2, 3), (3, 3)], []),
        ([(1, 2), (2, 2), (3, 3)], []),
        ([(1, 4), (2, 3), (3, 3)], []),
        ([(1, 2), (2, 3)], ["after"]),
        ([(1, 2), (3, 3)], ["after", "before"]),
        ([(1, 2), (1, 3), (2, 3), (3, 3)], ["after"]),  # two answers, of which one is whole
    ],
)
@pytest.mark.parametrize("api", [langfuse, litellm])
def test_the_number_of_pages_changes_between_fetches(api, fetched, missing, load):
    def page(n, pages):
        if api is litellm:
            return litellm(n, None) | {"total_pages": pages}
        return langfuse(n, None) | {"meta": {"page": n, "limit": 1, "totalPages": pages}}

    problems = load(*(page(*each) for each in fetched))[1]
    assert sorted(each.split("the page ")[1].split()[0] for each in problems) == missing
