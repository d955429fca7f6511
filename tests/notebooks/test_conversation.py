"""What notebook 13 shows."""

import re

import pytest
from agent_logs import save
from conversations import claude, login_bug
from pages import run

pytestmark = pytest.mark.usefixtures("blank_page")


def shown(tmp_path, log, **parameters):
    outputs = run("13", source=str(save(tmp_path / "a.jsonl", log)), **parameters)[0]["outputs"]
    return "\n".join(each.text for each in outputs), "".join(each.html for each in outputs)


def test_the_three_marks_stand_on_their_calls(tmp_path):
    log = login_bug()
    for line, (read, written) in zip(log[1::2], [(0, 9000), (0, 9500), (9500, 120)], strict=True):
        counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        line["message"]["usage"] |= counts | {"input_tokens": 0}
    text, markup = shown(tmp_path, log)
    assert re.search(r"Call 0: Bash: pytest -x; [a-z ]+ is the most expensive message: \$", text)
    assert "Call 1: Shall I reset the password?; slowest call; the cache broke" in text
    assert markup.count('<details class="call"') == 2


def test_the_five_most_expensive_tasks_open_and_a_parameter_or_a_search_finds_another(tmp_path):
    log = []
    for n in range(1, 8):
        log += [
            claude("user", 99 * n, f"Do job {n}"),
            claude("assistant", 99 * n + 1, "So.", 1000 * n),
        ]
    text, markup = shown(tmp_path, log, task=2, search="JOB 1")
    assert re.findall(r'<h3 id="task-(\d)"', markup) == list("76543")
    assert "The most expensive task, number 7," in text
    assert "Found in 1 message, in 1 task" in text and "Task 2: Do job 2" in text


def test_recorded_text_stays_text_and_is_redacted(tmp_path):
    log = login_bug("<script>login</script>", "<img src=x> $login$", cwd="/<b>login")
    markup = shown(tmp_path, log, search="login")[1]
    assert "&lt;script&gt;" in markup and not re.search("<script|<img|<b>login|[$]login", markup)
    assert "login" not in "".join(shown(tmp_path, log, search="login", redact=True))
