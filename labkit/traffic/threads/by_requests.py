"""Which call each call follows, from what their requests share."""

import re
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from msgspec import structs

from labkit.traffic.threads.prompts import (
    Blocks,
    HashedBlock,
    Prompt,
    block_keys,
    prefix_hashes,
    stable_system_hash,
)

_WRITERS = 8  # how many of the latest answers are tried as a summary
_QUOTE = 12, 80  # the fewest and most characters by which an answer is known again
_SUMMARY = re.compile(
    r"(?im)summary of (the|our|earlier|previous)|conversation (summary|so far)|summary so far"
    r"|continued from a previous|compacted|what did we do so far|(^|[\"<\[])summary[:>\]]"
)


@dataclass(eq=False, slots=True)
class Link:
    row: int
    prompt: Prompt  # with any history that the server holds for it
    earlier: "Link | None" = None
    continues: bool = False  # False when it only opens as `earlier` does
    guessed: bool = False  # it continues on circumstantial evidence, so a better claim wins
    follower: "Link | None" = None  # the call that continues it
    aside: bool = False  # it reads the history of `earlier` for a job of its own
    rewind: "Link | None" = None  # the call that went back to an earlier turn, and left this one

    @property
    def latest(self) -> "Link":
        """The last call so far in its line."""
        link = self
        while link.follower:
            link = link.follower
        return link


class Linker:
    """Takes the calls of one session or file in order, at a few look-ups a block."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, Link] = {}  # the last answered call with each trait
        self._answers: deque[Link] = deque(maxlen=_WRITERS)  # the last replies with no tool call

    def add(self, row: int, prompt: Prompt, *, answered: bool) -> Link:
        link = Link(row, prompt)
        name = prompt.previous_reply or prompt.stored_as
        if held := self._latest.get(("reply", name)) if name else None:
            link.earlier, link.continues = held, True
            link.prompt = prompt = replace(prompt, messages=held.prompt.messages + prompt.messages)
        system = hash(block_keys(prompt.system))
        head = hash((prompt.model, system, *block_keys(prompt.tools)))
        prefixes = prefix_hashes("", prompt.messages)
        tools = ("tools", *block_keys(prompt.tools))
        if not held:
            same_tools = self._latest.get(head) or self._latest.get(tools if prompt.tools else None)
            self._choose_earlier(link, head, system, prefixes, same_tools)

        whole = prefixes[-1]
        traits: list[Hashable] = [(head, whole)]
        if not link.aside:
            traits += [head, tools, (system, whole), ("end", whole), *prefixes]
            traits += [("last", prompt.messages[-1].key), ("reply", prompt.reply_id)]
            traits.append(("reply", prompt.stored_as))
            traits += islice(_results(prompt), 1)
        if not prompt.has_history and (prompt.tools or prompt.system):
            traits.append(shape := (prompt.model, stable_system_hash(prompt), tools))
            link.earlier = link.earlier or self._latest.get(shape)
        if answered:
            self._latest.update(dict.fromkeys(traits, link))
            if link.earlier and link.continues and not link.aside:
                _claim(link.earlier, link)
            if not prompt.calls_tools:
                self._answers.append(link)
        return link

    def _choose_earlier(
        self, link: Link, head: int, system: int, prefixes: list[int], same_tools: Link | None
    ) -> None:
        """From the strongest evidence to the weakest."""

        def longest(*trait: Hashable) -> Link | None:
            keys = ((*trait, prefix) if trait else prefix for prefix in reversed(prefixes))
            return next(filter(None, map(self._latest.get, keys)), None)

        prompt, repeated = link.prompt, longest(head)
        # An aside may take a second step. With a third, it has taken the conversation over.
        added = prompt.messages[len(repeated.prompt.messages) :] if repeated else ()
        if repeated and repeated.aside and _quotes(added[:2], repeated.prompt.reply_excerpt):
            link.earlier, link.continues = repeated, True
            link.aside = not (repeated.earlier and repeated.earlier.aside)
            return
        repeated = None if repeated and repeated.aside else repeated
        # A call whose history this one only reads, for a background job such as a title.
        same_head, same_start = self._latest.get(head), longest() if prompt.has_history else None
        holder = next(filter(None, map(self._latest.get, _results(prompt))), same_start)
        if holder and _is_aside(prompt, holder.latest.prompt):
            link.earlier, link.continues, link.aside = holder.latest, True, True
            return
        # A call whose whole prompt it repeats.
        if _is_open(repeated):
            link.earlier, link.continues = repeated, True
            return
        # A call whose messages it repeats, under other tools, another model or system prompt.
        extended = longest(system)
        extended = extended if _is_open(extended) else longest("end")
        if prompt.has_history and _is_open(extended):
            link.earlier, link.continues = extended, True
        elif summarised := self._summarised(link, same_tools):
            link.earlier, link.continues = summarised, True
        elif guess := self._guess(prompt, extended, same_head, same_start, same_tools):
            link.earlier, link.continues, link.guessed = guess, True, True
        elif repeated and _goes_back_to(repeated, prompt):
            link.earlier, link.continues, repeated.latest.rewind = repeated, True, link
        else:
            alike = (repeated, same_start, same_head)
            link.earlier = next((a for a in alike if a and a.prompt.model == prompt.model), None)

    def _summarised(self, link: Link, same_tools: Link | None) -> Link | None:
        """The call whose history this one has as a summary that other calls wrote.

        Those calls become its asides, and the block that quotes them becomes a `summary`.
        """
        found = None
        for writer in reversed(list(self._answers)):
            source = writer.earlier if writer.continues else same_tools
            while source and source.aside:
                source = source.earlier
            if (
                source
                and found in (None, source)
                and source.row < writer.row
                and source.follower in (None, writer)
                and (at := _summary_place(link.prompt, writer, source.prompt)) is not None
            ):
                writer.earlier, writer.continues, writer.aside = source, True, True
                found, source.follower = source, None
                self._answers.remove(writer)
                blocks = list(link.prompt.messages)
                summary = structs.replace(blocks[at].block, kind="summary")
                blocks[at] = blocks[at]._replace(block=summary)
                link.prompt = replace(link.prompt, messages=tuple(blocks), compacted=True)
        return found

    def _guess(
        self,
        prompt: Prompt,
        extended: Link | None,
        same_head: Link | None,
        same_start: Link | None,
        same_tools: Link | None,
    ) -> Link | None:
        """The call whose history this one has edited, cut or summarised."""
        messages = prompt.messages
        guesses: list[Link | None] = []
        if prompt.has_history:
            ends = (self._latest.get(("last", block.key)) for block in reversed(messages))
            guesses += [*(other for other in ends if other in (same_head, same_start)), same_start]
            if same_head and _quotes(messages, same_head.prompt.reply_excerpt):
                guesses.append(same_head)
        elif extended and extended.prompt.model == prompt.model:
            # Another system prompt over the very same text is another job.
            is_longer = len(messages) > len(extended.prompt.messages)
            if is_longer or stable_system_hash(prompt) == stable_system_hash(extended.prompt):
                guesses.append(extended)
        if same_tools and same_tools.prompt.has_history and _holds_summary(messages):
            guesses.append(same_tools)
        guess = next((g for g in guesses if g and g.follower is None and not g.aside), None)
        return None if guess and _asks_anew(messages, guess.prompt.messages) else guess


def _is_open(link: Link | None) -> bool:
    return link is not None and (link.follower is None or link.follower.guessed)


def _claim(earlier: Link, follower: Link) -> None:
    if earlier.follower and earlier.follower.guessed:  # that was a new conversation after all
        earlier.follower.continues = False
    if earlier.rewind:  # both lines go on, so that was a fork
        earlier.rewind.continues = False
    earlier.follower = follower


def _goes_back_to(turn: Link, prompt: Prompt) -> bool:
    """Whether it follows that turn's answer with another message than the one sent before."""
    if turn.follower is None or turn.prompt.calls_tools:
        return False
    return _asks_anew(prompt.messages, turn.follower.prompt.messages)


def _results(prompt: Prompt) -> Iterator[Hashable]:
    """Its tool results as traits, the latest first. An agent may send them again with other ids."""
    latest_first = (each.block for each in reversed(prompt.messages))
    return (("result", block.text) for block in latest_first if block.kind == "tool_result")


def _is_aside(prompt: Prompt, work: Prompt) -> bool:
    """Whether it puts a question of its own about the history of an agent's `work`."""
    if prompt.calls_tools or not work.tools:
        return False
    if not prompt.tools and stable_system_hash(prompt) != stable_system_hash(work):
        return prompt.messages[-1].block.kind != "tool_result"
    # The agent's own prompt, without its last reply and with an instruction put into it.
    new, old = block_keys(prompt.messages), block_keys(work.messages)
    replies = {sum(block.is_reply for block in each.messages) for each in (prompt, work)}
    return len(replies) == 1 and set(new) > set(old) and new[: len(old)] != old


def _summary_place(prompt: Prompt, writer: Link, source: Prompt) -> int | None:
    """Which of the messages holds the writer's answer in place of the source's history."""
    asked, messages = writer.prompt, prompt.messages
    same_agent = _key_set(prompt.tools) == _key_set(source.tools) or (
        _key_set(prompt.system[-1:]) == _key_set(source.system[-1:])
    )
    if not same_agent or not (source.has_history or asked.has_history):
        return None
    if asked.messages[-1].key in _key_set(messages):  # the question stayed, so it was a plain turn
        return None
    if asked.sealed:
        return next((n for n, each in enumerate(messages) if each.block.kind == "summary"), None)
    # A quote alone could be one program's answer passed on to another.
    kinds = ("tool_result", "user") if writer.continues else ("tool_result",)
    kept = _key_set(m for m in messages if m.block.kind in kinds) & _key_set(source.messages)
    if not (writer.aside or kept or _holds_summary(messages)):
        return None
    # Agents strip a summary's tags and the analysis before it, so it is known by its last lines.
    answer = "".join(block.text for block in asked.reply if block.kind == "assistant")
    lines = [line.strip()[: _QUOTE[1]] for line in re.split(r"\n|</?\w+>", answer)]
    quotes = [line for line in lines if len(line) >= _QUOTE[0]][-3:]
    is_turn = writer.continues and not writer.aside  # whose reply would stand here in any case
    for n, each in enumerate(messages):
        is_said = not each.block.name and each.block.kind != "tool_result"
        if (
            is_said
            and not (each.is_reply and is_turn)
            and any(q in each.block.text for q in quotes)
        ):
            return n
    return None


def _key_set(found: Iterable[HashedBlock]) -> set[int]:
    return set(block_keys(found))


def _quotes(messages: Blocks, reply_excerpt: str) -> bool:
    return bool(reply_excerpt) and any(
        reply_excerpt == m.block.call_id or reply_excerpt in m.block.text for m in messages
    )


def _holds_summary(messages: Blocks) -> bool:
    return any(m.block.kind == "summary" or _SUMMARY.search(m.block.text) for m in messages)


def _asks_anew(new: Blocks, old: Blocks) -> bool:
    """Another question after the same examples, or after going back to an earlier turn."""
    answered = max((n + 1 for n, block in enumerate(new) if block.is_reply), default=0)
    return answered > 0 and block_keys(new[:answered]) == block_keys(old[:answered])
