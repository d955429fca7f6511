"""Codex's rollouts: running totals, scripts and patches."""

import json

import pytest
from conversations import rows
from readers import logs
from readers.logs import TIME, lines
from readers.test_meanings import billed

import labkit


def item(second, kind, **more):
    return {"timestamp": TIME(second), "type": "response_item", "payload": {"type": kind} | more}


def script(second, id, text, *output):
    said = [{"type": "input_text", "text": each} for each in output]
    return [
        item(second, "custom_tool_call", call_id=id, name="exec", input=text),
        item(second + 1, "custom_tool_call_output", call_id=id, output=said),
    ]


HEAD, COUNTS = [logs.codex_meta("s"), logs.CODEX[0]], logs.CODEX[1:]
DONE = "Script completed\nWall time 0.1 seconds\nOutput:\n"


def totals(traffic):
    return list(traffic.turns()[logs.COUNTS].sum())


def test_a_fork_replays_its_parent_but_a_twin_session_counts(load, tmp_path):
    parent, own = lines(*HEAD, *COUNTS), logs.codex_count(50, (700, 90, 35), (400, 0, 5))
    assert load(parent, "parent").turns()["subscription"].all()
    replayed = [event | {"timestamp": TIME(40)} for event in logs.CODEX]
    load(lines(logs.codex_meta("fork", forked_from_id="s"), *replayed, own), "other")
    assert totals(labkit.load(tmp_path)) == [610, 90, 0, 35]
    load(lines(logs.codex_meta("twin"), *logs.CODEX), "other")
    assert totals(labkit.load(tmp_path)) == [420, 180, 0, 60]
    assert totals(load(parent + lines(COUNTS[0]))) == [310, 90, 0, 40]  # the total was reset


def test_an_answer_with_no_count_yet_is_a_call(load):
    asked, result = script(4, "b", "await tools.exec_command({cmd: 'make'})", DONE)
    log = [*HEAD, *script(1, "a", "text(1)", DONE), COUNTS[0], asked]
    assert list(billed(load(lines(*log)))["price_basis"]) == ["measured", "no_usage"]
    assert list(labkit.tool_runs(load(lines(*log)))["outcome"])[-1] == "unanswered"
    assert list(load(lines(*log, result, COUNTS[1])).turns()["output"]) == [10, 20]


def test_an_answer_that_follows_its_count_or_was_copied_is_no_further_call(load):
    answer = item(5, "message", role="assistant", content=[{"type": "output_text", "text": "OK"}])
    assert len(load(lines(*HEAD, COUNTS[0], answer, COUNTS[1], answer)).turns()) == 2
    assert load(lines(HEAD[0], item(1, "reasoning"))).turns().empty


def test_early_versions_write_an_answer_and_its_results_after_its_count(load):
    asked = item(0, "message", role="user", content=[{"type": "input_text", "text": "List"}])
    ran = [
        item(9, "function_call", call_id="a", name="shell", arguments='{"command": ["ls"]}'),
        item(9, "function_call_output", call_id="a", output="a.py"),
    ]
    answer = item(14, "message", role="assistant", content=[{"type": "output_text", "text": "OK"}])
    last = COUNTS[1] | {"timestamp": TIME(13)}
    traffic = load(lines(HEAD[0], asked, HEAD[1], COUNTS[0], *ran, HEAD[1], last, answer))
    assert rows(traffic.turns(), "output tool_calls duration") == [(10, 1, 2), (20, 0, 4)]
    assert list(labkit.tool_runs(traffic)["seconds"]) == [7]
    said = labkit.messages(traffic).dropna(subset="text")
    kinds = [("user", 0), ("assistant", 0), ("tool_result", 1), ("assistant", 1)]
    assert rows(said, "kind exchange") == kinds


def test_an_early_answer_may_follow_the_end_of_its_turn_and_state_its_commands_time(load):
    aborted = {"timestamp": TIME(2), "type": "event_msg", "payload": {"type": "turn_aborted"}}
    output = '{"output":"","metadata":{"exit_code":0,"duration_seconds":1.5}}'
    ran = [
        item(2, "function_call", call_id="a", name="shell", arguments="{}"),
        item(2, "function_call_output", call_id="a", output=output),
    ]
    traffic = load(lines(*HEAD, COUNTS[0], aborted, *ran, HEAD[1], COUNTS[1]))
    assert rows(traffic.turns(), "output tool_calls") == [(10, 1), (20, 0)]
    assert list(labkit.tool_runs(traffic)["seconds"]) == [1.5]


def test_a_patch_in_a_script_is_charged_to_each_of_its_files(load):
    patch = f"*** Begin Patch\n*** Add File: a.py\n+{'x = 1 ' * 300}\n*** Add File: /p/b.py\n+"
    patch += f"{'x = 1 ' * 100}\n*** End Patch"
    text = f"const patch = {json.dumps(patch)};\ntext(await tools.apply_patch(patch));"
    count = logs.codex_count(3, (100, 0, 1000), (100, 0, 1000))
    traffic = load(lines(*HEAD, *script(1, "a", text, DONE), count))
    by_file = labkit.context_costs(traffic, snapshot="2026-12-25").groupby("file")["usd"].sum()
    # 1,000 tokens at $15 a million, shared about 3 to 1.
    assert by_file.to_dict() == pytest.approx({"/p/a.py": 0.01125, "/p/b.py": 0.00375}, rel=0.15)
    assert by_file.sum() == pytest.approx(0.015)
    assert labkit.tool_runs(traffic)[["name", "outcome"]].to_numpy().tolist() == [
        ["apply_patch", "ok"]
    ]


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ([DONE, '{"chunk_id":"a","exit_code":101,"output":"no"}'], "failed"),
        ([DONE, "built", "exit_code=0"], "ok"),
        ([DONE, "the docs say that it ends with exit code 1"], "unknown"),
        (["Script failed\nWall time 0.0 seconds\nOutput:\n"], "failed"),
        (['execution error: Io(Custom { error: "could not start" })'], "failed"),
    ],
)
@pytest.mark.parametrize("slow", [False, True])
def test_a_scripts_outcome_comes_from_what_it_prints(output, outcome, slow, load):
    log = script(1, "a", 'text(await tools.exec_command({"cmd":"make"}))', *output)
    if slow:  # its output comes as the result of a `wait`
        running = item(
            2, "custom_tool_call_output", call_id="a", output="Script running with cell ID 7"
        )
        wait = item(3, "function_call", call_id="w", name="wait", arguments='{"cell_id":"7"}')
        log[1:] = [
            running,
            wait,
            item(4, "function_call_output", call_id="w", output="\n".join(output)),
        ]
    runs = labkit.tool_runs(load(lines(*HEAD, *log, COUNTS[0])))
    assert runs["outcome"].fillna("unknown")[0] == outcome


def test_each_message_has_the_time_of_its_own_line(load):
    first, second = script(1, "a", "text(1)", "one"), script(11, "b", "text(2)", "two")
    shown = labkit.messages(load(lines(*HEAD, *first, COUNTS[0], *second, COUNTS[1])))
    times = shown.dropna(subset="text").set_index("text")["time"].dt.second
    assert times[["text(1)", "one", "text(2)"]].tolist() == [1, 2, 11]


def test_usage_in_an_mcp_tools_result_is_reported(load):
    result = {"structuredContent": {"usage": {"input_tokens": 5, "output_tokens": 2}}}
    ended = item(9, "mcp_tool_call_end", result={"Ok": result}) | {"type": "event_msg"}
    [reason] = load(lines(*HEAD, *COUNTS, ended)).problems["reason"]
    assert reason.endswith("payload.result.Ok.structuredContent.usage")


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (
            'const args={cmd:"make test",workdir:"/p"};\nawait tools.exec_command(args);',
            "make test",
        ),
        ("await tools.exec_command({...common,cmd:`curl -s /api/${p}`});", "curl -s /api/${p}"),
        ("await tools.exec_command({cmd: 'echo \\'(a)\\''})", "echo '(a)'"),
        ('await tools.exec_command({"cmd":"echo \\"a\\""}); f({cmd: "b"})', 'echo "a"'),
        ('const build = "make"; await tools.exec_command({cmd: build})', "make"),
        ('const cmd = "make"; await tools.exec_command({cmd})', "make"),
        ('await tools.view_image({path: "/p/a.png"})', "/p/a.png"),
        (json.dumps({"code": 'await tools.exec_command({cmd: "make"})'}), "make"),
        (json.dumps({"command": "python -c 'tools.run()'"}), "python -c 'tools.run()'"),
        ("for (const c of all) await tools.exec_command({cmd: c});", ""),
        ("await tools.exec_command({cmd: `${c}`});", ""),
        ('await tools.write_stdin({"session_id":7,"chars":""})', ""),
        ("text(ALL_TOOLS.filter(x => x.name))", ""),
    ],
)
def test_a_scripts_target_is_its_command_and_never_its_code(text, target, load):
    runs = labkit.tool_runs(load(lines(*HEAD, *script(1, "a", text, DONE), COUNTS[0])))
    assert list(runs["detail"].fillna("")) == [target]


def test_the_total_of_codex_exec_adds_only_what_the_rollout_lacks(load, tmp_path):
    usage = {"input_tokens": 350, "cached_input_tokens": 90, "output_tokens": 37}
    events = (
        {"type": "thread.started", "thread_id": "s"},
        {"type": "turn.completed", "usage": usage},
    )
    load(lines(*HEAD, *COUNTS), "rollout")  # 300 in, of which 90 were cached, and 30 out
    load(lines(*events), "exec")
    [rest] = labkit.load(tmp_path).turns().query("kind == 'unlogged'").itertuples()
    assert (rest.input_uncached, rest.cache_read, rest.output) == (50, 0, 7)
    assert not isinstance(rest.label, str)


def test_a_script_and_its_result_are_named_for_the_tool_that_it_calls(load):
    log = script(1, "a", "text(await tools.web__run({open: []}))", DONE)
    costs = labkit.context_costs(load(lines(*HEAD, *log, *COUNTS)))
    assert costs.query("name == 'web__run'")[["kind", "name"]].sort_values(
        "kind"
    ).values.tolist() == [
        ["assistant", "web__run"],
        ["tool_result", "web__run"],
    ]


@pytest.mark.parametrize("earlier", ["", "oops\n"])
@pytest.mark.parametrize("kind", ["turn_context", "turn_contxt", 'turn_"'])
def test_a_new_model_applies_from_the_next_turn_even_with_a_damaged_context(kind, earlier, load):
    chosen = {"type": "thread_settings_applied", "thread_settings": {"model": "gpt-5"}}
    context = lines({"type": "KIND", "payload": {"model": "gpt-5", "cwd": "/p"}})
    text = lines(logs.codex_meta("s"), logs.CODEX[0]) + earlier
    text += lines({"type": "event_msg", "payload": chosen}, logs.CODEX[1])
    traffic = load(text + context.replace("KIND", kind) + lines(logs.CODEX[2]))
    assert len(traffic.problems) == bool(earlier) + (kind != "turn_context")
    assert list(traffic.turns()["model"]) == ["gpt-5.4", "gpt-5"]


def test_a_count_is_reported_though_its_key_starts_like_an_ignored_one(load):
    context = {"type": "turn_context", "payload": {"permission_profile_tokens": 7}}
    [reason] = load(lines(logs.codex_meta("s"), context, *logs.CODEX)).problems["reason"]
    assert reason.endswith("payload.permission_profile_tokens")


def command(second, id, output, **arguments):
    arguments = json.dumps(arguments)
    asked = item(second, "function_call", call_id=id, name="exec_command", arguments=arguments)
    return [asked, item(second, "function_call_output", call_id=id, output=output)]


@pytest.mark.parametrize("folder", ["/p/web", "web"])
def test_a_commands_file_is_in_the_folder_where_it_ran(folder, load):
    ran = command(1, "a", "word " * 50, cmd="cat app.ts", workdir=folder)
    pieces = labkit.context_costs(load(lines(*HEAD, *ran, *COUNTS)))
    assert list(pieces["file"].dropna()) == ["/p/web/app.ts"] * 2


def test_the_instructions_that_codex_adds_are_charged_to_their_file(load):
    text = [{"type": "input_text", "text": "# AGENTS.md instructions for /p\n\nUse tabs."}]
    traffic = load(lines(*HEAD, item(1, "message", role="user", content=text), *COUNTS))
    assert list(labkit.context_costs(traffic)["file"].dropna()) == ["/p/AGENTS.md"]


def test_an_exit_code_is_found_after_a_long_command(load):
    output = f"Command: {'x ' * 400}\nProcess exited with code 2\nOutput:\n{'y ' * 400}"
    traffic = load(lines(*HEAD, *command(1, "a", output, cmd="x"), *COUNTS))
    assert list(labkit.tool_runs(traffic)["outcome"]) == ["failed"]


def test_web_searches_have_their_fee_and_are_no_starting_prompt(load):
    actions = ("search", "open_page", "search")
    searches = [item(1, "web_search_call", action={"type": action}) for action in actions]
    traffic = load(lines(*HEAD, *searches, *COUNTS))
    assert list(billed(traffic)["usd_tools"].fillna(0)) == pytest.approx([0.02, 0])
    unseen = labkit.context_costs(traffic).query("kind == 'unseen'")
    assert unseen["name"].iloc[0] == "web searches that the provider ran"


def test_a_scripts_later_command_does_not_move_the_file_of_its_first(load):
    text = 'tools.exec_command({cmd: "cat a.py"}); tools.exec_command({cmd: "ls", workdir: "/x"})'
    pieces = labkit.context_costs(load(lines(*HEAD, *script(1, "a", text, DONE), *COUNTS)))
    assert set(pieces["file"].dropna()) == {"/p/a.py"}


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"Ok": {}}, "ok"),
        ({"Ok": {"isError": True}}, "failed"),
        ({"Err": "No"}, "failed"),
        ({}, ""),
    ],
)
def test_an_mcp_call_has_the_outcome_that_its_event_shows(result, outcome, load):
    asked = item(
        1, "function_call", call_id="a", name="mcp__stock__count", arguments='{"query":"x"}'
    )
    ended = item(
        2, "mcp_tool_call_end", call_id="a", invocation={"server": "stock", "tool": "count"}
    )
    ended["payload"]["result"] = result
    events = [ended | {"type": "event_msg"}] if result else []
    answer = item(2, "function_call_output", call_id="a", output="None left.")
    runs = labkit.tool_runs(load(lines(*HEAD, asked, *events, answer, *COUNTS)))
    found = runs[["server", "detail", "outcome"]].fillna("").to_numpy().tolist()
    assert found == [["stock", "x", outcome]]
