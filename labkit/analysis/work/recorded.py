"""The requests and tool runs in recorded prompts, for the calls that no agent's log holds."""

from collections import Counter, defaultdict, deque

from labkit.readers.agents.transcript import INTERRUPTIONS, STOPS, Request, request_in
from labkit.readers.tools import describe, is_opencode, outcome_of, runs_commands
from labkit.records.block import Block
from labkit.records.call import ToolRun
from labkit.records.jsontext import dig, dumps, loads
from labkit.traffic.threads.prompts import Prompt, block_keys
from labkit.traffic.threads.table import Threads

_AN_AGENTS_TOOLS = 4  # a program that offers this many is taken for an agent
_BRIEFS = ("prompt", "message", "task", "objective", "request", "instructions")
_RECENT_BRIEFS, _SHORTEST_BRIEF = 50, 10


class Recorded:
    """What the recorded calls show of tasks, by row of the turns table.

    A call either starts a task, and is in `requests`, or belongs to the task of the row that it
    `follows`, which is -1 for none. `runs` has the tools that its reply asked for.
    """

    def __init__(self, threads: Threads, order: list[int], wanted: set[int]) -> None:
        self.prompts = threads.prompts
        self.parents = threads.table["previous"].fillna(-1).tolist()
        self.requests: dict[int, Request] = {}
        self.follows: dict[int, int] = {}
        self.runs: dict[int, list[ToolRun]] = {}
        self._sources = threads.turns["source"].tolist()
        self._briefs: deque[tuple[str, int]] = deque(maxlen=_RECENT_BRIEFS)
        self._agents = defaultdict(set)  # by source: the system prompts of its agents
        for row, prompt in self.prompts.items():
            if len(prompt.tools) >= _AN_AGENTS_TOOLS:
                self._agents[self._sources[row]].add(block_keys(prompt.system))
        aside = threads.table["aside"].tolist()
        attempts, first = threads.table["request"].tolist(), dict[object, int]()
        for row in filter(self.prompts.__contains__, order):
            parent, tail = self.parents[row], _tail(self.prompts[row])
            stopped = self._match_results(self.runs.get(parent, []), tail)
            if row not in wanted:
                continue
            self.runs[row] = self._runs_asked_for(row)
            if (earlier := first.setdefault(attempts[row], row)) != row:
                self.follows[row] = earlier
            elif aside[row]:  # a summary belongs to a task only if that is still running
                self.follows[row] = parent if self._called_tools(parent) else -1
            else:
                self.follows[row] = self._place(row, tail, stopped=stopped)

    def _called_tools(self, row: int) -> bool:
        return row in self.prompts and self.prompts[row].calls_tools

    def _place(self, row: int, tail: list[Block], *, stopped: bool) -> int:
        """The row whose task this call shares. If it holds a person's request, that is noted."""
        prompt, parent = self.prompts[row], self.parents[row]
        if self.follows.get(parent) == -1 and parent not in self.requests:
            parent = -1  # a title, say, that saw the same message first
        # A subagent's prompt quotes the tool call that briefed it. Codex sends it encrypted.
        said = [dumps(b.value) for b in tail if dig(b.value, "type") == "agent_message"]
        if parent < 0 or not prompt.has_history:
            said += [block.text for block in tail if block.kind == "user"]
        for brief, caller in reversed(self._briefs):
            if any(brief in text for text in said):
                return caller
        agents = self._agents[self._sources[row]]
        goes_on = prompt.tools or (tail and tail[-1].kind == "tool_result")  # as after a handoff
        if agents and block_keys(prompt.system) not in agents and (parent < 0 or not goes_on):
            return -1  # a title, a router or the like
        stopped |= any(block.text.startswith(INTERRUPTIONS) for block in tail)
        request = request_in(self._unsent(row, parent, tail))
        if request and (stopped or not self._called_tools(parent)):
            request.key, self.requests[row] = f"row {row}", request
        return parent

    def _unsent(self, row: int, parent: int, tail: list[Block]) -> list[Block]:
        """The new blocks. After a compaction or a failed call, some were already sent."""
        before = self.prompts.get(parent)
        if before is None or not any(block.kind == "user" for block in tail):
            return tail
        counts = Counter(each.block.text for each in self.prompts[row].messages)
        counts.subtract(each.block.text for each in before.messages)
        return [block for block in tail if block.kind != "user" or counts[block.text] > 0]

    def _runs_asked_for(self, row: int) -> list[ToolRun]:
        prompt, runs = self.prompts[row], []
        opencode = is_opencode(each.block.name for each in prompt.tools)
        for block in prompt.reply:
            if block.name:
                runs.append(ToolRun(block.name, block.call_id, outcome="unanswered"))
                describe(runs[-1], block.text, opencode=opencode)
                arguments = loads(block.text)
                briefs = (dig(arguments, name) for name in _BRIEFS)
                self._briefs += [
                    (str(b).strip(), row) for b in briefs if len(str(b)) > _SHORTEST_BRIEF
                ]
        return runs

    def _match_results(self, runs: list[ToolRun], tail: list[Block]) -> bool:
        """Give each run its result's outcome and id. Return whether a person stopped one."""
        results = [block for block in tail if block.kind == "tool_result"]
        ids = {run.id for run in runs}
        for run in runs:
            own = (b for b in results if run.id and b.call_id == run.id)
            named = (
                b for b in results if b.call_id not in ids - {None} and b.name in (run.name, None)
            )
            if result := next(own, None) or next(named, None):
                results.remove(result)
                run.id, run.size = result.call_id or run.id, len(result.text)
                run.outcome = _outcome(run.name, result)
        return any(run.outcome in STOPS for run in runs)


def _tail(prompt: Prompt) -> list[Block]:
    """The blocks at the end of a prompt, after its last reply or summary."""
    tail = []
    for each in reversed(prompt.messages):
        if each.is_reply or each.block.kind == "summary":
            break
        tail.append(each.block)
    return tail[::-1]


def _outcome(tool: str, result: Block) -> str | None:
    """How a tool ended. Three protocols can mark an error, but a command's is often not."""
    value = result.value
    answer = dig(value, "functionResponse", "response")
    status = dig(value, "toolResult", "status")
    error = dig(value, "is_error")
    if dig(answer, "error") or status == "error":
        error = True
    can_mark = answer or status or dig(value, "type") == "tool_result"
    found = outcome_of(tool, result.text, error=error)
    return found or ("ok" if can_mark and not runs_commands(tool) else None)
