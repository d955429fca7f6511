"""The conversation as a table, and a call's display, with answers worked on paper."""

import json

import pytest
from agent_logs import save
from analysis.cache.loops import numbered
from analysis.context.test_compactions import TASK, ask, read
from conversations import (
    KEY,
    OUTPUT,
    START,
    claude,
    login_bug,
    pi,
    pi_reply,
    pi_result,
    pi_user,
    result,
    rows,
    use,
)

import labkit
from labkit.readers import agents
from labkit.readers.texts import matching
from labkit.views.redaction import Redactor


@pytest.fixture
def load(tmp_path):
    def load(**logs):
        for name, lines in logs.items():
            save(tmp_path / f"{name}.jsonl", lines)
        return labkit.load(tmp_path)

    return load


def said(traffic, names="kind text", **chosen):
    return rows(labkit.messages(traffic, **chosen).dropna(subset="text"), names)


def test_each_message_appears_once_in_order_with_what_it_went_on_to_cost(load):
    traffic = load(log=login_bug())
    assert said(traffic, "task kind name outcome text") == [
        (1, "user", None, None, "Fix the login bug"),
        (1, "assistant", "Bash", "failed", '{"command":"pytest -x"}'),
        (1, "tool_result", "Bash", "failed", OUTPUT),
        (1, "assistant", None, None, "Shall I reset the password?"),
        (2, "user", None, None, "yes, please"),
        (2, "assistant", None, None, "Done."),
    ]
    assert [(time - START).seconds for (time,) in said(traffic, "time")] == [0, 2, 12, 15, 75, 76]
    table = labkit.messages(traffic)
    assert set(table) == {
        *labkit.context_costs(traffic),
        "task",
        "session",
        "time",
        "text",
        "outcome",
    }
    assert table["usd"].sum() == pytest.approx((4120 * 3 + 300 * 15) / 1e6)
    assert table.loc[table["kind"] == "tool_result", "usd"].item() == pytest.approx(400 * 2 * 3e-6)
    assert table["text"].isna().tolist() == [True] + [False] * 6  # the agent's starting prompt


def test_a_task_a_session_and_a_search(load):
    traffic = load(a=login_bug(), b=login_bug("Rename the Straße field", sessionId="other"))
    assert said(traffic, "text", task=3) == [("yes, please",), ("Done.",)]
    assert {each for (each,) in said(traffic, "session", session="oth")} == {"other"}
    assert said(traffic, "task", contains="STRASSE") == [(2,)]
    assert said(traffic, "kind", contains="password", session="s") == [
        ("tool_result",),
        ("assistant",),
    ]
    assert labkit.messages(traffic, contains="log.n").empty  # which is no pattern
    with pytest.raises(labkit.LabkitError, match="no task 5"):
        labkit.messages(traffic, task=5)
    with pytest.raises(labkit.LabkitError, match="no sessions"):
        labkit.messages(traffic, session="x")


def test_a_search_finds_a_word_however_the_file_spells_it(tmp_path):
    path = save(tmp_path / "a.jsonl", login_bug("Say Zebra to the café"))
    path.write_text(path.read_text().replace("Zebra", "Ze\\u0062ra").replace("é", "\\u00e9"))
    for words in ("zebra", "CAFÉ"):
        assert said(labkit.load(path), "text", contains=words) == [("Say Zebra to the café",)]


def test_a_search_finds_a_command_as_it_was_run(load):
    log = [claude("user", 0, "Greet"), claude("assistant", 1, [use("a", command='echo "hi"')])]
    assert said(load(log=log), "name", contains='echo "HI"') == [("Bash",)]


@pytest.mark.parametrize("words", ["CAFÉ", "😀", 'é "b', "c:\\new"])
def test_a_search_sees_through_the_escapes_in_a_tool_call(words):
    assert matching(json.dumps({"command": 'Café "bar" 😀 C:\\new'}), words)
    assert not matching(json.dumps({"command": "Cafe b c:\n"}), words)


@pytest.mark.parametrize("spell", [str, json.dumps])
def test_a_search_finds_words_that_a_list_shows_on_one_line(spell):
    text = spell("Fix this:\n\n  the login  bug")
    assert matching(text, "this: The login bug") == text
    assert not matching(text, "this: login bug")


def test_reading_a_task_again_opens_only_its_file(load, cache_folder, monkeypatch, tmp_path):
    first = labkit.messages(load(a=login_bug(), b=login_bug(sessionId="other")), task=2)
    opened, transcribe = [], agents.transcribe

    def spy(file, *arguments, **options):
        opened.append(file.path.name)
        return transcribe(file, *arguments, **options)

    monkeypatch.setattr(agents, "transcribe", spy)
    assert labkit.messages(labkit.load(tmp_path), task=2).equals(first)
    assert opened == ["b.jsonl"]
    other = labkit.messages(labkit.load(tmp_path), as_model="claude-haiku-4-5")
    assert other["usd"].sum() == pytest.approx(2 * (4120 * 1 + 300 * 5) / 1e6)


def test_a_subagent_belongs_to_its_task_and_an_image_is_only_named(load):
    image = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 99}}
    main = [
        claude("user", 0, [image]),
        claude("assistant", 2, [use("t", "Task", prompt="Look around")]),
        claude("user", 20, [result("t", "Found it")]),
        claude("assistant", 22, "Here.", 1200),
    ]
    side = {"isSidechain": True, "agentId": "x"}
    helper = [claude("user", 3, "Look around", **side), claude("assistant", 9, "Found it", **side)]
    texts = [text for (text,) in said(load(main=main, helper=helper), "text", task=1)]
    assert texts[0] == "[image or file]"
    assert texts[2:] == ["Look around", "Found it", "Found it", "Here."]


def test_an_aborted_call_keeps_its_request_and_the_last_result_stays_with_its_task(load):
    log = pi(
        *(pi_user("Read a"), pi_reply(1000, "a"), pi_result("a", 500), pi_reply(0, stop="aborted")),
        *(pi_user("Never mind"), pi_reply(0, stop="aborted"), pi_user("Go on"), pi_reply(1550)),
    )
    assert said(load(log=log), "task kind turns_carried") == [
        (1, "user", 2),
        (1, "assistant", 1),
        (1, "tool_result", 1),
        (2, "user", 1),
        (3, "user", 1),
        (3, "assistant", 0),
    ]


def test_a_recording_shows_its_history_once_even_with_no_counts():
    for has_counts in (True, False):
        calls = numbered([ask([TASK], 1, 2000), ask([TASK, *read(1, "one")], "Done.", 2030)])
        for call in () if has_counts else calls:
            call.reply.usage = None
        table = labkit.messages(iter(calls)).query("kind not in ['system', 'tools', 'unseen']")
        assert rows(table, "kind text") == [
            ("user", "Read the files."),
            ("assistant", '{"path": "1.txt"}'),
            ("tool_result", "one"),
            ("assistant", "Done."),
        ]


def test_one_call_can_stand_for_the_traffic():
    call = next(iter(labkit.load(labkit.bundled("data", "recordings"))))
    assert said(call) and said(call) == said([call])
    assert labkit.tasks(call)["calls"].tolist() == [1]


def test_keys_are_masked_and_cannot_be_searched_and_redaction_leaves_lengths(load):
    traffic = load(log=login_bug(f"Use {KEY} here"))
    assert KEY[20:40] not in labkit.messages(traffic).to_csv()
    assert labkit.messages(traffic, contains=KEY[20:40]).empty
    redactor = Redactor()
    table = redactor.call(labkit.messages, redactor.adopt(traffic), task=2)
    assert table["text"].tolist() == ["[11 characters redacted]", "[5 characters redacted]"]


def test_a_go_ahead_names_the_request_before_it(load):
    requests = ["Fix the login bug", "continue", "OK, do it", "Add tests", "/review", "继续"]
    log = []
    for n, request in enumerate(requests):
        log += [
            claude("user", 100 * n, request, cwd="/a"),
            claude("assistant", 100 * n + 1, "So.", cwd="/a"),
        ]
    before = [None, "Fix the login bug", "Fix the login bug", None, None, "/review"]
    assert rows(labkit.tasks(load(log=log)), "asked_before project") == [(b, "/a") for b in before]


def test_a_logged_call_shows_its_new_messages_reply_cost_and_time(load):
    traffic = load(log=login_bug())
    row = traffic.turns().iloc[1]
    shown = traffic.call(row["source"], row["exchange"])._repr_mimebundle_()["text/plain"]
    assert "Fix the login bug" not in shown
    for words in ("wrong password", "Shall I reset", "$0.0060", "3.0 s", "1,500 uncached input"):
        assert words in shown


def test_a_recorded_call_shows_only_what_was_new():
    traffic = labkit.load(labkit.bundled("data", "recordings", "loop-rebuilt.jsonl"))
    call = list(traffic)[1]
    shown = call._repr_mimebundle_()["text/plain"]
    assert "to the first token" in shown and "New in the prompt" in shown
    assert call.request_json["messages"][1]["content"] not in shown


def test_a_search_for_its_first_matches_counts_all_and_masks_those(load):
    words = [f"use the {KEY}", "and the other", "nothing", "bathe"]
    log = pi(*(line for n, text in enumerate(words) for line in (pi_user(text), pi_reply(9 + n))))
    traffic = load(log=log)
    found, every = (labkit.messages(traffic, contains="the", top=top) for top in (1, None))
    assert len(found) == 3 and found["text"].dropna().tolist() == [every["text"][0]]
    assert KEY not in found["text"][0]
    assert labkit.messages(traffic, contains=KEY[20:28], top=1).empty
