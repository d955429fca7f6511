"""Which price a call gets: at a gateway, on one's own machine, and in a newer snapshot."""

import gzip
import json
from datetime import date

import pandas as pd
import pytest

import labkit
from labkit.billing.catalogues import import_catalogue
from labkit.billing.quotes import nearest_models

# At $2 and $10 a million, $0.30.
CALL = {"model": "claude-sonnet-5", "input_uncached": 100_000, "output": 10_000}


def priced(snapshot="2026-12-26", **change):
    return labkit.bill(pd.DataFrame([CALL | change]), snapshot=snapshot)


@pytest.mark.parametrize("provider", ["acme-gateway", "opencode", "local-proxy", "openai"])
@pytest.mark.parametrize("model", ["claude-sonnet-5", "anthropic/claude-sonnet-5"])
def test_a_provider_with_no_price_gets_the_makers_and_is_marked(provider, model):
    billed = priced(provider=provider, model=model)
    row = billed.iloc[0]
    assert (row.usd, row.priced_as) == (pytest.approx(0.3), "anthropic/claude-sonnet-5")
    assert row.price_gap == "priced at its maker's list price"
    assert f"no listed price at the provider {provider}," in labkit.bill_certainty(billed)


@pytest.mark.parametrize(
    "where",
    [
        {"provider": "ollama"},
        {"provider": "llama.cpp", "model": "claude-sonnet-5"},
        {"provider": "LMStudio"},
        {"provider": "my-local-box"},
        {"provider": "box", "host": "127.0.0.1"},
        {"provider": "box", "model": "deepseek-v4-flash-Q4_K_M.gguf"},
    ],
)
def test_a_model_on_ones_own_machine_stays_unpriced(where):
    billed = priced(**{"model": "deepseek-v4-flash"} | where)
    assert billed["price_basis"][0] == "no_price"
    assert "your own machine" in labkit.bill_certainty(billed)


@pytest.mark.parametrize(
    ("provider", "model", "usd"),
    [
        ("google-antigravity", "gemini-3-pro-high", 0.1 * 2 + 0.01 * 12),
        ("acme", "gpt-5-high", 0.1 * 1.25 + 0.01 * 10),
        ("ollama-cloud", "glm-4.7", 0.1 * 0.6 + 0.01 * 2.2),
        ("ollama", "glm-4.7:cloud", 0.1 * 0.6 + 0.01 * 2.2),
    ],
)
def test_a_name_with_an_effort_or_a_cloud_gets_its_models_price(provider, model, usd):
    row = priced(provider=provider, model=model).iloc[0]
    assert (row.usd, row.price_basis) == (pytest.approx(usd), "doubtful")


@pytest.mark.parametrize("provider", ["github-copilot", "zai-coding-plan", "opencode-go", "zai"])
def test_a_plan_is_known_by_its_name_in_any_source(provider, tmp_path):
    (tmp_path / "calls.csv").write_text(
        f"provider,model,input_uncached,output\n{provider},glm-4.7,100000,10000\n"
    )
    columns = {name: name for name in ("provider", "model", "input_uncached", "output")}
    said = labkit.bill_certainty(labkit.load(tmp_path / "calls.csv", columns=columns))
    assert ("all of it covered by a subscription" in said) == (provider != "zai")


@pytest.mark.parametrize("model", ["deepseek-r1:8b", "deepseek-r1-distill-qwen", "glm-5.1-free"])
def test_a_variant_does_not_take_the_price_of_the_full_model(model):
    assert priced(provider="box", model=model)["price_basis"][0] == "no_price"


def test_at_a_gateway_the_users_own_prices_are_those_of_the_gateway(tmp_path):
    (ours := tmp_path / "ours.csv").write_text("provider,discount\nanthropic,50%\n")
    assert priced(["2026-12-26", ours], provider="acme")["usd"][0] == pytest.approx(0.3)
    ours.write_text("provider,model,input,output\nacme,claude-sonnet-5,1,1\n")
    row = priced(["2026-12-26", ours], provider="acme").iloc[0]
    assert (row.usd, row.price_basis) == (pytest.approx(0.11), "measured")


@pytest.mark.parametrize("cell", ["n/a", "N/A", "#N/A", "-", "null", "NaN"])
def test_a_rate_that_is_no_number_is_refused_with_its_place(cell, tmp_path):
    (ours := tmp_path / "ours.csv").write_text(f"model,input,output,why\ngpt-5,1,{cell},n/a\n")
    with pytest.raises(labkit.LabkitError, match=r"ours\.csv, line 2: `output` is .*not a number"):
        labkit.load_snapshot(ours)


def test_a_correction_holds_until_the_catalogues_entry_changes(shared, tmp_path):
    content = (shared / "price-catalogues" / "genai-prices-2026-12-25.json.gz").read_bytes()
    providers = json.loads(gzip.decompress(content))

    def input_rate(day):
        content = json.dumps({"units": {}, "providers": providers}).encode()  # as v3 has it
        path = import_catalogue(content, source="test", day=date(2027, 3, day), folder=tmp_path)
        return labkit.price_of("mistral-large-latest", snapshot=path).rates["input"]

    assert input_rate(1) == 0.7  # the catalogue still says 2
    [mistral] = (each for each in providers if each["id"] == "mistral")
    [large] = (each for each in mistral["models"] if each["id"] == "mistral-large")
    large["prices"]["input_mtok"] = 0.5
    assert input_rate(2) == 0.5


def test_the_newest_snapshot_keeps_the_corrections_and_adds_models():
    expected = {"mistral-large-latest": 0.7, "glm-4.7-flash": 0, "claude-opus-5-6": 4}
    for model, rate in expected.items():
        assert labkit.price_of(model, snapshot="2027-01-02").rates["input"] == rate


def test_a_price_in_words_and_the_names_near_a_misspelt_one():
    words = dict(labkit.price_of("claude-sonnet-5", snapshot="2026-12-26").in_words())
    assert words["Cache writes, 1 hour"] == "$4.00 per 1M tokens" and "Audio input" not in words
    assert nearest_models("claude-sonet-5", "2026-12-26")[0] == "claude-sonnet-5"


def test_a_gateways_free_variant_costs_nothing():
    row = priced(provider="opencode", model="deepseek-v4-flash-free").iloc[0]
    assert (row.usd, row.price_basis) == (0, "measured")


def test_an_open_model_has_its_makers_price_only_where_a_seller_is_known():
    assert priced(model="qwen-plus")["price_basis"][0] == "no_price"
    assert "`--provider dashscope`" in labkit.bill_certainty(priced(model="qwen-plus"))
    assert "--provider" not in labkit.bill_certainty(priced(model="qwen-unlisted"))
    billed = priced(model="qwen-plus", host="llm.example.com")
    assert billed["priced_as"][0] == "dashscope/qwen-plus"
    assert "no listed price at their gateway" in labkit.bill_certainty(billed)


@pytest.mark.parametrize("model", ["deepseek/deepseek-r1:free", "google/gemini-2.5-pro-exp:free"])
def test_a_free_variant_costs_nothing_when_its_provider_is_not_named(model):
    price = labkit.price_of(model)
    assert (price.provider, price.rates["input"], price.rates["output"]) == ("openrouter", 0, 0)
