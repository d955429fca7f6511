import pytest
from click.testing import CliRunner

import labkit
from labkit.cli import main


def show(*arguments):
    run = CliRunner().invoke(main, ["prices", "show", *arguments])
    assert run.exit_code == 0, run.output
    return run.stdout


def test_a_listed_model_shows_its_rates():
    printed = show("gpt-4o", "--snapshot", "2026-12-26")
    assert "priced as openai/gpt-4o, in the prices of 2026-12-26" in printed
    assert "$2.5" in printed and printed.endswith("gpt-4o,2.5,1.25,2.5,10\n")


def test_the_lines_for_an_unlisted_model_price_it_once_they_are_filled_in(tmp_path):
    printed = show("gtp-4o")
    assert "has no price" in printed and "gpt-4o" in printed
    header, line = printed.splitlines()[-2:]
    line = line.replace("INPUT,CACHE_READ,CACHE_WRITE,OUTPUT", "3,0.3,4,15")
    (own := tmp_path / "my-prices.csv").write_text(f"{header}\n{line}\n")
    assert labkit.price_of("gtp-4o", snapshot=own).rates["output"] == 15


def test_the_rates_that_the_table_leaves_out_are_named():
    assert "the time of day" in show("deepseek-v4-pro")
    assert "a prompt of over" not in show("claude-sonnet-4-6")
    printed = show("claude-haiku-5-5", "--snapshot", "2027-01-02")
    assert "a prompt of over 100,000 tokens" in printed
    assert printed.endswith("output,cache_write_1h\nclaude-haiku-5-5,0.1,0.01,0.125,0.5,0.2\n")


@pytest.mark.parametrize(
    ("asked", "provider", "model"),
    [
        ("claude-opus-4-6 --provider bedrock", "bedrock", "us.anthropic.claude-opus-4-6-v1:0"),
        ("gpt-5.4 --provider azure", "azure", "gpt-5.4"),  # which has OpenAI's entry
        ("claude-mythos-5-1 --provider anthropic", "anthropic", "claude-mythos-5-1"),
        ("anthropic/claude-opus-4-6", "anthropic", "claude-opus-4-6"),
    ],
)
def test_the_lines_for_one_providers_model_price_its_calls_alone(asked, provider, model, tmp_path):
    own = tmp_path / "my-prices.csv"
    header, line = show(*asked.split()).splitlines()[-2:]
    own.write_text(f"{header},discount\n{line},50\n")
    for seller, name, share in [(provider, model, 0.5), ("google", "claude-opus-4-6", 1)]:
        listed, mine = (labkit.price_of(name, provider=seller, snapshot=s) for s in (None, own))
        assert mine.rates["output"] == share * listed.rates["output"]


def test_two_files_of_ones_own_prices_are_compared_and_not_stacked(tmp_path):
    for off in (20, 25):
        (tmp_path / f"{off}.csv").write_text(f"model,discount\ngpt-4o,{off}\n")
    files = [str(tmp_path / name) for name in ("20.csv", "25.csv")]
    options = ["--model", "openai/gpt-4o", "--format", "csv"]
    run = CliRunner().invoke(main, ["prices", "diff", *files, *options])
    assert "standard,output,8,7.5" in run.stdout
