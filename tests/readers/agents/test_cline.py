"""Cline's sessions, and the tasks of Cline 3 and Roo."""

import json
import shutil

import pandas as pd
import pytest
from readers.logs import MS, cline_answer, cline_session
from readers.test_meanings import billed, counts, doubts

import labkit
from labkit.analysis.work.outline import steps_of


def test_a_cline_session_has_the_cache_inside_and_may_sum_a_turn(load):
    answers = [cline_answer("a", 1000, 900), cline_answer("b"), cline_answer("c", 300_000)]
    bill = billed(load(cline_session(*answers, cline_answer("d"))))
    assert list(bill["requests"]) == [1, 2, 1]
    # 100 * 3 + 900 * 0.3 + 10 * 15, and 300,000 * 3 + 10 * 15: no long prompt.
    assert list(bill["usd"][:2]) == pytest.approx([0.00072, 0.90015])
    assert list(bill["price_basis"]) == ["measured", "measured", "no_usage"]


@pytest.mark.parametrize(
    ("provider", "uncached", "doubt"),
    [("openai", 10, False), ("openai-native", 100, False), ("openrouter", 100, True)],
)
def test_whether_clines_input_holds_the_cache_depends_on_its_handler(
    provider, uncached, doubt, load
):
    text = json.dumps({"tokensIn": 100, "cacheReads": 90, "tokensOut": 1, "cost": 0})
    said = {"ts": MS, "type": "say", "say": "api_req_started", "text": text}
    traffic = load([said | {"modelInfo": {"providerId": provider, "modelId": "openai/gpt-4.1"}}])
    assert (counts(traffic)[0][0], bool(doubts(traffic))) == (uncached, doubt)


def test_a_cline_session_has_the_repository_of_its_manifest(load, tmp_path):
    (tmp_path / "s").mkdir()
    (tmp_path / "s/s.json").write_text(json.dumps({"workspace_root": "/src/shop"}, indent=2))
    traffic = load(cline_session(cline_answer("a", 100)), "s/s.messages.json")
    assert list(traffic.turns()["repo"]) == ["shop"]


def said(second, kind, text, **more):
    text = text if isinstance(text, str) else json.dumps(text)
    return {"ts": MS + second * 1000, "type": "say", "say": kind, "text": text} | more


def request(second, place, text, prompt=None, **more):
    used = {"tokensIn": prompt, "tokensOut": 10, "cacheWrites": 0} if prompt else {}
    model = {"providerId": "anthropic", "modelId": "claude-sonnet-4-5"}
    more |= {"conversationHistoryIndex": place, "modelInfo": model}
    return said(second, "api_req_started", {"request": text} | used, **more)


TASK = [
    said(0, "task", "Count the shelves"),
    request(1, -1, "<task>\nCount the shelves\n</task>\n<environment_details>\nx", 1000),
    said(2, "tool", {"tool": "readFile", "path": "north.txt", "content": "/shop/north.txt"}),
    request(3, 1, "[read_file for 'north.txt'] Result:\nnine", 1100),
    said(4, "completion_result", "Nine."),
    said(9, "user_feedback", "Now pack"),
    request(10, 3, "<feedback>\nNow pack\n</feedback>"),
    said(11, "command", "tar cf shelves.tar"),
]


def test_a_task_has_its_requests_its_tools_and_a_last_answer_with_no_count(load):
    traffic = load(TASK, "ui_messages.json")
    tasks, runs = labkit.tasks(traffic), labkit.tool_runs(traffic)
    assert list(tasks["asked"]) == ["Count the shelves", "Now pack"]
    assert list(billed(traffic)["price_basis"]) == ["measured", "measured", "no_usage"]
    assert runs[["name", "detail", "outcome"]].to_numpy().tolist() == [
        ["read_file", "north.txt", "ok"],
        ["execute_command", "tar cf shelves.tar", "unanswered"],
    ]
    texts = labkit.messages(traffic).groupby("kind")["text"].first()
    assert (texts["user"], texts["tool_result"][-4:]) == ("Count the shelves", "nine")


def test_a_history_that_cline_cuts_is_a_compaction(load):
    cut = request(10, 3, "More", 1020, conversationHistoryDeletedRange=[2, 3])
    growth = labkit.context_by_turn(load([*TASK[:6], cut], "ui_messages.json"), 1)
    assert list(growth["compacted"]) == [False, False, True]


def test_a_session_has_its_requests_and_tool_runs(load):
    asked = {"role": "user", "ts": MS, "content": '<user_input mode="act">Count</user_input>'}
    use = {"type": "tool_use", "id": "t", "name": "read_files", "input": {"path": "a"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "No", "is_error": True}
    answer, back = cline_answer("a", 100) | {"content": [use]}, asked | {"content": [result]}
    traffic = load(cline_session(asked, answer, back, cline_answer("b", 200)))
    tasks = labkit.tasks(traffic)[["asked", "calls", "failed_runs"]]
    assert tasks.to_numpy().tolist() == [["Count", 2, 1]]


def test_a_task_is_not_timed_by_the_start_of_its_only_call(load):
    traffic = load([said(0, "task", "Hello"), request(1, 0, "<task>Hello</task>", 100)])
    assert list(labkit.tasks(traffic)["seconds"].isna()) == [True]


def test_a_cut_that_shows_only_on_the_reply_was_made_before_its_call(load):
    cut = {"conversationHistoryDeletedRange": [2, 3]}
    later = [request(10, 3, "More", 1020), said(11, "text", "Packed.", **cut)]
    later.append(request(12, 5, "Thanks", 1040, **cut))
    growth = labkit.context_by_turn(load([*TASK[:6], *later], "ui_messages.json"), 1)
    assert list(growth["compacted"]) == [False, False, True, False]


def roo(second, text, model="claude-sonnet-4-5", **counts):
    details = f"<environment_details>\n<name>Code</name>\n<model>{model}</model>"
    used = {"request": f"{text}\n\n{details}", "tokensIn": 1000, "tokensOut": 10, "cost": 0.1}
    return said(second, "api_req_started", used | counts)


@pytest.mark.parametrize(("model", "new"), [("claude-sonnet-4-5", 1000), ("gemini-2.5-pro", 400)])
def test_roo_names_its_model_in_the_prompt_and_counts_geminis_cache_inside(model, new, load):
    turns = load([roo(1, "Hello", model, cacheReads=600)]).turns()
    assert turns[["model", "input_uncached"]].to_numpy().tolist() == [[model, new]]
    assert turns["call_id"][0].endswith(":1600")  # as in tables that earlier releases stored


def test_roos_commands_questions_and_subtasks_have_outcomes_within_one_task(load):
    ran = "Command executed in terminal 2 within working directory '/shop'. "
    log = [
        said(0, "text", "Pack"),
        roo(1, "<task>\nPack\n</task>"),
        said(2, "command", "make"),
        roo(3, f"[execute_command for 'make'] Result:\n\n{ran}Exit code: 0\nOutput:"),
        said(4, "command", "cd a\nls"),
        roo(5, f"[execute_command for 'cd a\nls'] Result:\n\n{ran}Not successful.\nExit code: 2"),
        said(6, "followup", {"question": "Which?"}),
        said(7, "user_feedback", "North"),
        roo(8, "[ask_followup_question for 'Which?'] Result:\n\nNorth"),
        said(9, "tool", {"tool": "newTask", "content": "One\nTwo"}),
        roo(10, "[new_task in Code mode: 'One\nTwo'] Result:\n\nCreated"),
        said(11, "tool", '{"tool":"finishTask"}'),
    ]
    traffic = load(log, "ui_messages.json")
    assert list(labkit.tool_runs(traffic)["outcome"]) == ["ok", "failed", "ok", "ok"]
    assert list(labkit.tasks(traffic)["asked"]) == ["Pack"]


def test_roo_condenses_before_the_call_whose_entry_stands_above_it(load):
    condensed = {"summary": "Two shelves were read.", "cost": 0.02}
    log = [said(0, "text", "Count"), roo(1, "<task>\nCount\n</task>")]
    for second, name in [(2, "north"), (4, "south"), (6, "east")]:
        log.append(said(second, "tool", {"tool": "readFile", "path": name}))
        log.append(
            roo(second + 1, f"[read_file for '{name}'] Result:\nnine", tokensIn=600 * second)
        )
    log[-1] = roo(7, "[read_file for 'east'] Result:\nnine", tokensIn=2300)
    log += [said(8, "condense_context", "", contextCondense=condensed), said(9, "text", "Many.")]
    traffic = load(log, "ui_messages.json")
    found = labkit.messages(traffic)
    assert list(found.loc[found["kind"] == "tool_result", "turns_carried"]) == [2, 2, 1]
    assert found.loc[found["kind"] == "summary", "text"].item() == condensed["summary"]
    assert found.loc[found["text"] == "Many.", "tokens"].item() == pytest.approx(10)
    assert list(labkit.tasks(traffic)["calls"]) == [5]
    assert "1 call by Cline/Roo with no token counts" in labkit.bill_certainty(traffic)


def test_the_calls_that_roo_took_back_with_a_checkpoint_are_counted(load):
    removed = said(2, "api_req_deleted", {"tokensIn": 9000, "tokensOut": 200, "cost": 0.03})
    turns = load([roo(1, "Hello"), removed]).turns()
    assert turns[["kind", "output"]].to_numpy().tolist() == [["generation", 10], ["unlogged", 200]]


@pytest.mark.parametrize(
    ("shown", "name", "result", "outcome"),
    [
        ("appliedDiff", "apply_diff", "<error_details>\nNo match", "failed"),
        ("readFile", "read_file", "<file><path>a</path><error>Not found</error></file>", "failed"),
        ("readFile", "read_file", "<file><path>a</path>\n<content><error>", "ok"),
        ("readFile", "read_file", "A log:\n[new_task completed] Result: quoted", "ok"),
        ("editedExistingFile", "write_to_file", "Saved.", "ok"),
        ("use_mcp_tool", "use_mcp_tool", "Error:\nThe server timed out", "failed"),
        ("updateTodoList", "update_todo_list", "Updated.", "ok"),
    ],
)
def test_roos_run_has_the_name_and_the_whole_text_of_its_result(shown, name, result, outcome, load):
    asked, answer = said(2, "tool", {"tool": shown}), f"[{name}] Result:\n{result}"
    traffic = load([roo(1, "Go"), asked, roo(3, answer, tokensIn=1100)], "ui_messages.json")
    assert labkit.tool_runs(traffic)[["name", "outcome"]].to_numpy().tolist() == [[name, outcome]]
    assert labkit.messages(traffic).query("kind == 'tool_result'")["text"].item() == answer


def test_a_roo_task_with_no_prompts_has_its_persons_words_and_no_outcomes(load):
    first, second = (
        said(n, "api_req_started", {"tokensIn": 900 * n, "tokensOut": 9}) for n in (1, 3)
    )
    asked = said(2, "use_mcp_server", {"serverName": "stock", "toolName": "count"})
    traffic = load([said(0, "text", "Count"), first, asked, second], "ui_messages.json")
    [run] = labkit.tool_runs(traffic).itertuples()
    assert run.server == "stock" and pd.isna(run.outcome)
    assert list(labkit.messages(traffic).query("kind == 'user'")["text"]) == ["Count"]


def test_tasks_that_were_copied_into_one_folder_stay_apart(load, tmp_path):
    for n, name in enumerate(["ui_messages.json", "ui_messages (1).json", "other.json"]):
        text = json.dumps({"tokensIn": 10 + n, "tokensOut": 1})
        load([{"ts": MS + n, "type": "say", "say": "api_req_started", "text": text}], name)
    assert labkit.load(tmp_path).turns()["session"].nunique() == 3
    shutil.copytree(tmp_path, task := tmp_path / "1770577380000")  # there, they are backups
    assert labkit.load(task).turns()["session"].nunique() == 1
    shutil.copytree(task, dated := tmp_path / "2026-12-20-1030")
    assert labkit.load(dated).turns()["session"].nunique() == 3


def test_a_tasks_last_answer_stays_under_its_call_when_the_next_task_answers_it(load):
    feedback = "[attempt_completion] Result:\nDone\n<feedback>\nNow pack\n</feedback>"
    traffic = load([*TASK[:6], request(10, 3, feedback, 1300)], "ui_messages.json")
    last = steps_of(1, labkit.messages(traffic), labkit.task_calls(traffic))[-1]
    assert (last.sent, last.reply[0].text) == ([], "Nine.")
