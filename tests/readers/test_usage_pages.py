"""Pages of OpenAI's and Anthropic's usage APIs. test_pages.py has their paging."""

import pytest
from readers.test_meanings import billed, doubts
from readers.test_pages import anthropic, openai


def test_anthropics_row_may_count_its_requests(load):
    page = anthropic(1, False)
    assert load(page).turns()["requests"].isna().all()
    page["data"][0]["results"][0] |= {"requests": 50, "product": "claude_code"}
    assert (load(page).turns()["requests"].item(), doubts(load(page))) == (50, "")


def test_openais_input_includes_its_cached_tokens(load):
    page = openai(1, False)
    page["data"][0]["results"][0]["input_cached_tokens"] = 40
    # 60 at $2.50 a million, 40 at $1.25 and 1 at $10.
    assert billed(load(page))["usd"].item() == pytest.approx(210e-6)


def test_openais_embeddings_need_no_output(load):
    page = openai(1, False)
    result = {"object": "organization.usage.embeddings.result", "model": "text-embedding-3-small"}
    page["data"][0]["results"] = [result | {"input_tokens": 10**6, "num_model_requests": 100}]
    assert (billed(load(page))["usd"].item(), doubts(load(page))) == (pytest.approx(0.02), "")
