import json

import pytest
from agent_logs import save
from analysis.cache.loops import MODELS, RULES, body, call, causes, history, loop, numbered
from conversations import pi, pi_reply, pi_user, rows
from hypothesis import given, settings, strategies as st

import labkit
from labkit.records import Call, Error, Reply

MARK = {"cache_control": {"type": "ephemeral"}}


def only(calls):
    [found] = labkit.cache_breaks(numbered(calls)).itertuples()
    return found


def edited(calls, edit, start=2):
    for each in calls[start:]:
        request = json.loads(each.request)
        edit(request)
        each.request = json.dumps(request).encode()
    return calls


@pytest.mark.parametrize("protocol", MODELS)
def test_a_steady_loop_has_no_break(protocol):
    assert causes(loop(protocol)) == {}


@pytest.mark.parametrize(
    ("protocol", "where"),
    [
        ("anthropic", "system"),
        ("bedrock", "system[0].text"),
        ("chat", "messages[0].content"),
        ("responses", "instructions"),
        ("gemini", "systemInstruction.parts[0].text"),
        ("ollama", "messages[0].content"),
    ],
)
def test_the_system_prompt_is_rebuilt(protocol, where):
    found = only(loop(protocol, read=0, system="Today is Thursday. " + RULES))
    assert (found.exchange, found.cause, found.where) == (2, "system", where)
    assert found.before.startswith("Follow") and found.after.startswith("Today is Thursday")


@pytest.mark.parametrize("protocol", MODELS)
def test_the_tools_are_reordered(protocol):
    found = only(loop(protocol, read=0, tools=("edit", "read")))
    assert (found.cause, found.before, found.after) == ("tools", "read", "edit")
    assert found.where.endswith(".name")


def test_the_loss_is_a_write_in_place_of_a_read():
    found = only(loop(read=0, tools=("read", "edit", "search")))
    assert (found.where, found.tokens_lost) == ("tools[2]", 2700)
    assert found.usd_lost == pytest.approx(2700 * (2.5 - 0.2) / 1e6)
    dearer = labkit.cache_breaks(loop(read=0, tools=()), as_model="claude-opus-5")
    assert dearer["usd_lost"].item() == pytest.approx(2700 * (6.25 - 0.5) / 1e6)


def test_a_server_that_reports_no_cache_counts_has_an_unknown_loss():
    found = labkit.cache_breaks(loop("ollama", system="New."))
    assert found["cause"].item() == "system" and found["tokens_lost"].isna().all()


@pytest.mark.parametrize(("place", "read"), [(0, 0), (1, 2600), (2, 2600)])
def test_an_earlier_message_is_edited(place, read):
    found = only(edited(loop(read=read), lambda r: r["messages"][place].update(content="Gone.")))
    assert (found.exchange, found.cause, found.after) == (2, "messages", "Gone.")
    assert (found.where, found.tokens_lost) == (f"messages[{place}].content", 2700 - read)


def test_the_only_earlier_message_is_edited():
    calls = [call(body(["A."]), 2600, 0), call(body(["B.", "Done 0.", "C."]), 2700, 0)]
    assert causes(calls) == {1: "messages"}


def test_the_oldest_messages_are_dropped():
    calls = [*loop(), call(body(history(5)[2:]), 2900, 0, at=100)]
    assert causes(calls) == {4: "messages"}


def test_a_summary_replaces_the_history():
    calls = [*loop(), call(body(["Summary of the work so far: none."]), 2550, 0, at=100)]
    assert causes(calls) == {4: "messages"}


@pytest.mark.parametrize(
    ("protocol", "setting", "where"),
    [
        ("anthropic", {"tool_choice": {"type": "any"}}, "tool_choice"),
        ("anthropic", {"thinking": {"type": "adaptive"}}, "thinking"),
        ("responses", {"reasoning": {"effort": "high"}}, "reasoning.effort"),
        ("chat", {"prompt_cache_key": "other"}, "prompt_cache_key"),
    ],
)
def test_a_setting_changes(protocol, setting, where):
    found = only(loop(protocol, read=0, **setting))
    assert (found.cause, found.where) == ("settings", where)


def test_the_model_changes():
    found = only(loop(read=0, model="claude-opus-5"))
    assert (found.cause, found.before, found.after) == ("model", "claude-sonnet-5", "claude-opus-5")


def test_six_idle_minutes_expire_only_a_five_minute_cache():
    assert causes(loop(read=0, pause=360)) == {2: "expired"}
    assert causes(loop("responses", read=0, pause=360)) == {2: "unexplained"}
    hourly = edited(loop(read=0, pause=360), lambda r: r["cache_control"].update(ttl="1h"), 0)
    assert causes(hourly) == {2: "unexplained"}
    assert causes(loop(pause=360)) == {}


def test_a_marked_prompt_is_below_the_models_minimum():
    def short(**more):
        fields = {"model": "claude-haiku-4-5", "cached": False}
        return [call(body(history(n), **more), 2500 + 100 * n, 0, **fields) for n in (1, 2, 3)]

    assert causes(short()) == {1: "below_minimum", 2: "below_minimum"}
    assert causes(short(cache_control=None)) == {}


def test_the_marker_is_dropped():
    unmarked = call(body(history(3), cache_control=None), 2800, 0, at=60, cached=False)
    calls = [*loop(turns=2), unmarked]
    assert (only(calls).cause, only(calls).where) == ("settings", "cache_control")


def test_more_blocks_are_added_than_the_lookback_reaches():
    assert causes([*loop(turns=2), call(body(history(13)), 3800, 0, at=60)]) == {2: "messages"}


def test_a_moved_marker_and_a_string_turned_into_a_block_are_no_change():
    def respell(request):
        request["system"] = [{"type": "text", "text": request["system"]} | MARK]
        for message in request["messages"]:
            message["content"] = [{"text": message["content"], "type": "text", "citations": None}]

    assert causes(edited(loop(read=0, temperature=1), respell)) == {2: "unexplained"}


def test_a_path_stops_before_the_users_own_keys():
    def schema(request, kind):
        request["tools"][0]["input_schema"] = {"properties": {"secret": {"type": kind}}}

    calls = edited(loop(read=0), lambda r: schema(r, "string"), 0)
    found = only(edited(calls, lambda r: schema(r, "number")))
    assert found.where == "tools[0].input_schema" and "number" in found.after


@pytest.mark.parametrize(("system", "topic"), [(RULES, "Sub"), ("Sub.", "Sub"), ("Sub.", "Step")])
def test_a_subagent_is_interleaved(system, topic):
    main = loop(read=0, tools=("edit",))
    reads = [0, 2600, 2700, 2800]
    side = [
        call(body(history(n + 1, topic), system=system), 2600 + 100 * n, read, at=25 + 20 * n)
        for n, read in enumerate(reads)
    ]
    calls = [each for pair in zip(main, side, strict=True) for each in pair]
    assert causes(calls) == {4: "tools"}
    assert list(labkit.thread_calls(calls).turns["conversation"]) == [1, 2] * 4


def test_one_off_questions_after_the_same_examples_are_no_break():
    calls = [
        call(body([*history(2), "Ok.", f"Ask {n}"], "chat"), 3200, 2560, "chat") for n in "abc"
    ]
    assert causes(calls) == {}


def test_one_off_questions_lose_a_system_prompt_to_its_timestamp():
    def ask(n):
        system = [{"type": "text", "text": f"It is 12:0{n}:00. {RULES}"} | MARK]
        return call(body([f"Ask {n}"], system=system, cache_control=None), 2600, 0)

    assert causes([ask(n) for n in range(3)]) == {1: "system", 2: "system"}


def test_the_server_holds_the_history():
    first = call(body(["A."], "responses"), 2600, 0, "responses")
    first.reply.id = "r1"
    request = body(["B."], "responses", system="New.", previous_response_id="r1")
    assert causes([first, call(request, 2700, 0, "responses")]) == {1: "system"}


def test_a_failed_attempt_is_skipped():
    calls = loop(read=0, pause=360)
    failed = Call(source="loop", status=529, request=calls[2].request, started=calls[2].started)
    failed.reply = Reply(finish="error", error=Error("overloaded", True))
    assert causes([*calls[:2], failed, *calls[2:]]) == {3: "expired"}


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ({"cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 9}}, "tools"),
        (
            {"type": "cache_miss", "reason": "verbosity_changed", "cache_missed_tokens": 9},
            "settings",
        ),
    ],
)
def test_the_vendor_says_why(report, cause):
    alone, calls = call(None, 2600, 0), loop(read=0)
    alone.reply.diagnostics = calls[2].reply.diagnostics = report
    assert (only([alone]).cause, only([alone]).tokens_lost) == (cause, 9)
    assert (only(calls).cause, only(calls).tokens_lost) == (cause, 2700)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"read": 0}, {2: "unexplained"}),
        ({"read": 0, "pause": 360}, {2: "expired"}),
        ({"read": 0, "model": "claude-opus-5"}, {2: "model"}),
    ],
)
def test_a_log_holds_only_counts(options, expected):
    turns = labkit.turns_of(loop(logged=True, **options))
    assert causes(turns) == causes(turns[::-1]) == expected


def test_a_logs_small_side_calls_are_no_break():
    calls = loop(logged=True)
    calls.insert(2, call(None, 300, 0, at=45, session="s", cached=False))
    calls.insert(2, call(None, 300, 0, at=44, session="s", model="claude-haiku-4-5", cached=False))
    assert causes(calls) == {}


def test_a_logs_prompt_shrinks():
    calls = [*loop(logged=True), call(None, 2000, 1200, at=100, session="s")]
    assert causes(calls) == {4: "messages"}


def test_calls_that_can_be_read_only_once_still_give_their_cause():
    calls = loop(read=0, system="New.")
    calls.insert(2, call(body(["Other."], system="Other."), 50, 0, at=50, cached=False))
    assert causes(iter(numbered(calls))) == {3: "system"}


def test_no_calls():
    assert labkit.cache_breaks([]).empty and labkit.savings([]).empty
    assert labkit.simulate_cache([], model="gpt-4.1", pings=5).empty


KEYS = "messages input contents system tools content parts role text type cache_control cachePoint"
odd = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "user", "assistant", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.sampled_from(KEYS.split()[:5]), odd), min_size=2, max_size=3))
def test_requests_of_any_shape(requests):
    calls = numbered([call(body(history(n + 1)) | r, 2600, 0) for n, r in enumerate(requests)])
    threads = labkit.thread_calls(calls)
    assert (labkit.cache_breaks(threads)["tokens_lost"] <= 2600).all()
    assert labkit.simulate_cache(threads, model="gpt-4.1")["cache_read"].between(0, 2600).all()


def test_the_public_recordings_raise_no_false_alarm(shared):
    found = labkit.cache_breaks(labkit.load(shared / "corpus" / "recordings", warn=False))
    assert sorted(zip(found["cause"], found["model"], strict=True)) == [
        ("below_minimum", "claude-sonnet-4-20250514"),  # marked, at 502 tokens
        ("below_minimum", "claude-sonnet-4-5-20250929"),  # marked, at 819 tokens
        ("model", "gemini-3-flash-preview"),  # takes over from Claude
        ("tools", "deepseek-v4-flash"),  # a tool is revealed
        ("unexplained", "grok-4.3"),  # reads 640 tokens, then 128
    ]


def test_calls_are_threaded_by_their_times_and_not_by_their_order():
    calls = list(labkit.load(labkit.bundled("data", "recordings", "loop-rebuilt.jsonl")))
    for shuffled in (calls[6:] + calls[:6], calls[::-1], reversed(calls)):
        [lost] = labkit.cache_breaks(shuffled).itertuples()
        assert (lost.turn, lost.cause, lost.tokens_lost) == (7, "system", 1374)


def test_an_aborted_call_with_no_counts_hides_no_break(tmp_path):
    first, aborted, last = pi_reply(5), pi_reply(0, stop="aborted"), pi_reply(5)
    first["usage"]["cacheWrite"], last["usage"]["cacheWrite"] = 50_000, 50_100
    log = pi(pi_user("Go"), first, pi_user("On"), aborted, pi_user("On"), last)
    found = labkit.cache_breaks(labkit.load(save(tmp_path / "log.jsonl", log)))
    assert rows(found, "exchange cause idle") == [(2, "expired", 400)]
