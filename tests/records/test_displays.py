"""What a usage, a tool call and a provider show in Jupyter."""

import pytest

import labkit


def lines(thing):
    return [line.strip() for line in thing._repr_mimebundle_()["text/plain"].splitlines()]


def test_a_usage_shows_the_counts_that_were_reported_and_keeps_a_zero():
    usage = labkit.Usage(
        input_uncached=1200, cache_read=0, output=35, web_searches=2, tier="flex", raw={"n": 1}
    )
    assert lines(usage) == [
        "Usage",
        "Uncached input (tokens): 1,200",
        "Cache reads (tokens): 0",
        "Output (tokens): 35",
        "Web searches: 2",
        "Tier: flex",
    ]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"arguments": {}}, []),
        ({"arguments": None, "custom": True}, []),
        ({"arguments": None}, ["Problem: The arguments are not valid JSON."]),
        (
            {"arguments": None, "complete": False},
            ["Problem: The reply ended inside this call, so do not run it."],
        ),
    ],
)
def test_a_tool_call_shows_its_arguments_and_whether_it_can_be_run(fields, problem):
    call = labkit.ToolCall("read", "{}", id="a", **fields)
    assert lines(call) == ["Tool call: read", "Arguments: {}", "Id: a", *problem]


def test_a_tool_call_shows_no_key_and_no_markup():
    key = "sk-" + "proj-" + "a1B2c3D4" * 6
    shown = labkit.ToolCall("<img>", f"<script>{key}", None)._repr_mimebundle_()["text/html"]
    assert "sk-***" in shown and not any(text in shown for text in ("a1B2", "<img", "<script"))


def test_a_provider_shows_its_hosts_and_only_the_rules_that_it_has():
    shown = lines(labkit.load_providers()["mistral"])
    assert shown[:3] == ["Provider: mistral", "APIs: chat", "Hosts: api.mistral.ai"]
    assert "Dialect: seed: random_seed" in shown and not any("None" in line for line in shown)
