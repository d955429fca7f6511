"""Every notebook runs on logs as people have them: rewound, retried, aborted and cut short."""

import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from agent_logs import save
from pages import NOTEBOOKS, run
from readers import logs

import labkit
from labkit import views

pytestmark = pytest.mark.usefixtures("blank_page")
MODEL = "claude-sonnet-4-5"


class Log:
    """A session whose entries form a tree. A subclass writes them as one agent does."""

    def __init__(self, seed):
        self.dice, self.lines, self.parent = random.Random(seed), [], None
        self.time, self.cached = datetime(2026, 11, 2, 12, tzinfo=UTC), 0

    def play(self):
        dice, forks = self.dice, []
        for number in range(8):
            if forks and dice.random() < 0.4:
                self.parent, self.cached = dice.choice(forks)  # a rewind
            forks.append((self.parent, self.cached))
            self.ask(f"Do step {number}.")
            for _ in range(dice.randrange(4)):
                while dice.random() < 0.25:
                    self.answer("error", [])
                tools = [f"t{len(self.lines)}-{n}" for n in range(dice.randint(1, 3))]
                self.answer("toolUse", tools)
                for tool in tools[: len(tools) - (dice.random() < 0.2)]:  # one may never answer
                    self.result(tool, failed=dice.random() < 0.2)
                self.cached += 900
            self.answer(dice.choice(["stop", "stop", "aborted", "length"]), [])
        return self.lines

    def stamp(self):
        """The clock may stand still, step back, or jump an hour."""
        self.time += timedelta(seconds=self.dice.choice([0, -1, 2, 3, 5, 9, 80, 3600]))
        parent, self.parent = self.parent, f"e{len(self.lines)}"
        return self.parent, parent, self.time.isoformat()


class Claude(Log):
    def add(self, kind, more=(), **message):
        own, parent, time = self.stamp()
        line = {"type": kind, "uuid": own, "parentUuid": parent, "timestamp": time, **dict(more)}
        self.lines.append(line | {"sessionId": "c", "cwd": "/shop", "message": message})

    def ask(self, text):
        self.add("user", role="user", content=text)

    def result(self, tool, failed):
        part = {"type": "tool_result", "tool_use_id": tool, "content": "ok", "is_error": failed}
        self.add("user", role="user", content=[part])

    def answer(self, ending, tools):
        uses = [{"type": "tool_use", "id": id, "name": "Bash", "input": {}} for id in tools]
        usage = {"input_tokens": 900, "cache_read_input_tokens": self.cached, "output_tokens": 40}
        message = {"role": "assistant", "id": f"m{len(self.lines)}", "model": MODEL, "usage": usage}
        if ending == "error":
            message |= {"model": "<synthetic>", "usage": dict.fromkeys(usage, 0)}
        text = {"type": "text", "text": "API Error: 529" if ending == "error" else "Well."}
        self.add(
            "assistant", {"isApiErrorMessage": ending == "error"}, content=[text, *uses], **message
        )
        if ending == "aborted":
            self.ask("[Request interrupted by user]")


class Pi(Log):
    def add(self, **message):
        if not self.lines:
            self.lines.append({"type": "session", "version": 3, "id": "p", "cwd": "/shop"})
        message["timestamp"] = 1000 * int(self.time.timestamp())
        own, parent, time = self.stamp()
        entry = {"type": "message", "id": own, "parentId": parent, "timestamp": time}
        self.lines.append(entry | {"message": message})

    def ask(self, text):
        self.add(role="user", content=[{"type": "text", "text": text}])

    def result(self, tool, failed):
        self.add(role="toolResult", toolCallId=tool, toolName="bash", content=[], isError=failed)

    def answer(self, ending, tools):
        uses = [{"type": "toolCall", "id": id, "name": "bash", "arguments": {}} for id in tools]
        usage = {"input": 900, "cacheRead": self.cached, "cacheWrite": 0, "output": 41}
        more = {"errorMessage": "429 Too many requests"} if ending == "error" else {}
        if ending in ("error", "aborted"):
            usage = dict.fromkeys(usage, 0)
        served = {"provider": "anthropic", "model": MODEL, "usage": usage}
        self.add(role="assistant", content=uses, stopReason=ending, **served, **more)


def untidy(folder, seed):
    for agent in (Claude, Pi):
        log = agent(seed)
        path = save(folder / f"{agent.__name__}.jsonl", log.play())
        path.write_bytes(path.read_bytes()[: -log.dice.randrange(1, 600)])  # cut inside a line
    return str(folder)


@pytest.mark.parametrize(
    "notebook", [n for n in NOTEBOOKS if n.name[0].isdigit()], ids=lambda n: n.stem
)
def test_a_notebook_runs(tmp_path, notebook):
    names, _ = run(notebook, source=untidy(tmp_path, seed=0))
    assert {"answer", "missing", "glance"} & {p.metadata.get("labkit") for p in names["outputs"]}


@pytest.mark.parametrize("seed", range(1, 5))
def test_every_turn_is_timed_once_and_has_a_row_in_its_waterfall(tmp_path, seed):
    traffic = labkit.load(untidy(tmp_path, seed), warn=False)
    spans = labkit.spans(traffic)
    turns = spans[spans["kind"] == "turn"]
    assert turns.duplicated(["run", "turn"]).any()
    for name, own in turns.groupby("run"):
        assert len(views.waterfall(spans, name).get_yticks()) == min(len(own), 30)
    longest = labkit.longest_turns(traffic, top=1000)
    assert not longest.duplicated(["source", "exchange"]).any()
    assert (longest.filter(like="seconds") >= 0).all(axis=None)
    assert not longest["why"].str.contains(r"\b(?:nan|None|unknown)\b").any()
    assert (labkit.slow_spans(spans)["seconds"] > 0).all()
    views.attempts_chart(traffic, labkit.retried_requests(traffic))


@pytest.mark.parametrize("notebook", ["00", "09", "10", "14"])
def test_a_free_model_is_not_said_to_lack_a_price(notebook, tmp_path):
    free = {"provider": "opencode", "model": "deepseek-v4-flash-free"}
    answers = [line | {"message": line["message"] | free} for line in logs.PI[1:]]
    (path := tmp_path / "pi.jsonl").write_text(logs.lines(logs.PI[0], *answers))
    text = " ".join(piece.text for piece in run(notebook, source=str(path))[0]["outputs"])
    assert "$" in text and not re.search("no price|(has|and) a price|priced calls", text)
