import json
import os
import shutil
import tomllib

import pandas as pd
import pytest
from click.testing import CliRunner
from transport.canned import upstream

import labkit
from labkit.billing.listings import Listing, Situation, seconds
from labkit.billing.matching import Match
from labkit.cli import main
from labkit.records.resources import price_lists

DAYS = ["2026-03-01", "2026-07-23", "2026-09-26", "2026-12-25"]


def imported(catalogue, day, folder):
    arguments = ["prices", "import", str(catalogue), "--date", day, "--out", str(folder)]
    return CliRunner().invoke(main, arguments)


def rates(model, snapshot):
    found = labkit.price_of(model, snapshot=snapshot).rates
    return pytest.approx([found["input"], found["output"]])


@pytest.mark.parametrize("day", DAYS)
def test_a_bundled_snapshot_is_what_import_writes(shared, day, tmp_path):
    imported(shared / "price-catalogues" / f"genai-prices-{day}.json.gz", day, tmp_path)
    written = (tmp_path / f"{day}.jsonl").read_bytes()
    assert written == labkit.bundled("prices", f"{day}.jsonl").read_bytes()


def test_a_tier_with_no_rate_for_long_prompts_rises_as_the_standard_rate_does(tmp_path):
    entry = {"litellm_provider": "openai", "mode": "chat", "output_cost_per_token": 4e-6}
    entry |= {"input_cost_per_token": 3e-6, "input_cost_per_token_above_200k_tokens": 6e-6}
    entry |= {"input_cost_per_token_batches": 1e-6, "max_input_tokens": 10**6}
    (tmp_path / "litellm.json").write_text(json.dumps({"gpt-new": entry}))
    imported(tmp_path / "litellm.json", "2027-01-05", tmp_path)
    calls = pd.DataFrame({"input_uncached": [100_000, 300_000], "output": 0, "tier": "batch"})
    billed = labkit.bill(calls.assign(model="gpt-new"), snapshot=tmp_path / "2027-01-05.jsonl")
    assert list(billed["usd"]) == pytest.approx([0.1, 0.6])


def test_a_short_prompt_has_the_latest_rates_that_its_tier_lists():
    snapshot = labkit.load_snapshot("2027-01-02")
    day, checked = seconds(snapshot.date), 0
    for entry in snapshot.index.entries:
        for tier in {tier for price in entry.prices for tier in price.tier}:
            listed = [p for p in entry.prices if tier in p.tier and p.holds(day, day, 0)]
            listing = Listing(Match(entry.provider, entry.id), entry.prices, (), ())
            quoted = listing.quote(Situation(day, day, 0, tier)).rates
            if len(listed) > 1:
                assert listed[-1].rates.items() <= quoted.items(), (entry.id, tier)
                checked += 1
    assert checked > 10


def test_litellm_imports_from_a_url_and_is_then_immutable(tmp_path):
    def serve(rate):
        entry = {"litellm_provider": "openai", "mode": "chat", "output_cost_per_token": 4e-6}
        catalogue = json.dumps({"gpt-new": entry | {"input_cost_per_token": rate}}).encode()
        with upstream(lambda request: request.whole(catalogue)) as server:
            return imported(f"{server.url}/prices.json?key=SECRET", "2027-01-05", tmp_path)

    assert serve(1.5e-6).exit_code == 0
    assert rates("gpt-new", tmp_path / "2027-01-05.jsonl") == [1.5, 4]
    assert "SECRET" not in (tmp_path / "2027-01-05.jsonl").read_text()
    assert "immutable" in serve(2e-6).output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"input":8.0', '"input":-8.0', r"line 2 \(claude-2\).*>= 0"),
        ('"input":8.0', '"inptu":8.0', r"line 2 \(claude-2\).*inptu"),
        ('"input":8.0', '"input":7.0', "do not match the hash"),
        ('"version":1', '"version":2', "upgrade labkit"),
    ],
)
def test_a_malformed_snapshot_is_refused_with_the_entry_and_reason(old, new, message, tmp_path):
    path = shutil.copyfile(labkit.bundled("prices", "2026-12-25.jsonl"), tmp_path / "p.jsonl")
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(labkit.LabkitError, match=message):
        labkit.load_snapshot(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("o.toml", '[[rule]]\nmodel = "mine"\ninput = 1.5\noutput = 6'),
        ("o.csv", "model,input,output\nmine,1.5,6\n"),
        ("o.csv", "\ufeffOur rates\r\n\r\nModel;Input ($ per 1M);Output\r\n\r\nMine;1,5;6\r\n"),
        ("o.tsv", "MODEL\tINPUT\tOUTPUT\nmine\t$1.50\t$6.00"),
    ],
)
def test_an_overlay_as_people_save_it(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert rates("mine", tmp_path / name) == [1.5, 6]
    assert labkit.load_snapshot(tmp_path / name).name != labkit.load_snapshot().name


def test_a_discount_applies_to_one_provider(tmp_path):
    (path := tmp_path / "o.csv").write_text("provider,discount\nanthropic,25%")
    assert rates("claude-sonnet-5", path) == [1.5, 7.5]
    assert rates("gpt-4o", path) == [2.5, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,input\nmine,cheap", "line 2.*not a number"),
        ("model,input\nmine,0.000002", "line 2.*per token"),
        ("model,input,outptu\nmine,1,2", "unknown column `outptu`"),
        ("model,Input (€/1M tokens)\nmine,1", "a column is in €; give the rates in US dollars"),
        ("model,input,since\nmine,1,03/04/2026", "day first or month first"),
    ],
)
def test_a_doubtful_overlay_is_refused(text, message, tmp_path):
    (path := tmp_path / "o.csv").write_text(text)
    with pytest.raises(labkit.LabkitError, match=message):
        labkit.load_snapshot(path)


def test_the_diff_shows_a_real_price_cut():
    diff = labkit.diff_snapshots("2026-07-23", "2026-09-26").set_index(
        ["provider", "model", "case", "rate"]
    )
    assert list(diff.loc["openai", "gpt-5.6-luna", "standard", "input"]) == [1, 0.2]


def test_every_correction_has_a_reason_a_source_and_a_date():
    for rule in tomllib.loads(labkit.bundled("prices", "corrections.toml").read_text())["rule"]:
        assert rule.keys() >= {"id", "why", "source", "checked"}


def test_a_home_that_cannot_be_entered_leaves_the_bundled_prices(tmp_path, monkeypatch):
    def stat(path, **options):
        if str(path) == str(tmp_path):
            raise PermissionError(13, "Permission denied")
        return real(path, **options)

    real = os.stat
    monkeypatch.setenv("LABKIT_PRICES", str(tmp_path))
    monkeypatch.setattr(os, "stat", stat)
    assert price_lists() == sorted(labkit.bundled("prices").glob("*.jsonl"))
