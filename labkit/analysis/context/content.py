"""What requests and logs show of each call's prompt and reply, by row of the turns table."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.readers.blocks import as_injected
from labkit.readers.pieces import Measurer, Piece, columns_of
from labkit.readers.tools import is_opencode
from labkit.records.block import Block
from labkit.records.jsontext import dig
from labkit.traffic import transcripts
from labkit.traffic.threads.prompts import HashedBlock, Prompt, block_keys
from labkit.traffic.threads.table import Threads, lineage

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]
_RESPELLING = 0.15  # the share by which a tool call may change when a client writes it out again
_TYPES = {"kind": "str", "name": "str", "detail": "str", "size": float, "media": int}
_TYPES |= {"tool_id": "str", "server": "str", "folder": "str", "key": np.int64}
_TYPES |= {"digest": np.int64, "row": np.intp, "produced": bool}


@dataclass
class Content:
    # The fields of Piece, with `row`, the call at which it first appears, and `produced`, which is
    # true of that call's reply and false of its prompt. A piece's id is its position.
    # The profile adds `share` and `tokens`, and a piece for the unseen part of each prompt.
    pieces: pd.DataFrame
    counted: Flags  # one generation call with a prompt of known size
    previous: Ints  # the row of the call that each continues, or -1
    parent: Ints  # the same among the counted rows
    order: Ints  # each row after its parent
    recorded: Flags  # its request shows the whole prompt, so only `echoed` replies are in it
    compacted: Flags  # a log shows that a summary took the place of its parent's history
    starts: Flags  # a log shows no call before it
    echoed: dict[int, list[int]]  # pieces of earlier rows that first join a prompt at this one
    resumed: Flags  # the server adds its parent's reply, which the request leaves out
    signed: Flags  # it sends back the reasoning of its parent's reply only as Gemini's signature
    edited: dict[int, list[int]]  # the whole prompt of a recorded row that does not only append
    kept: dict[int, tuple[int, ...]]  # keys that outlive a compaction
    dropped: dict[int, tuple[int, ...]]  # keys that leave at a row


def sum_by(groups: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count).astype(float, copy=False)


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def gather(traffic: object, threads: Threads, counted: Flags) -> Content:
    """The content of every call but the failed attempts that were tried again."""
    request, rows = threads.table["request"], threads.table.index
    by_attempt = request.loc[threads.table["attempt"].sort_values().index]
    wanted = counted | (request.notna() & ~by_attempt.duplicated("last").sort_index()).to_numpy()
    recorded = rows.isin(threads.prompts) & wanted
    previous = threads.table["previous"].fillna(-1).to_numpy(np.intp, copy=True)
    previous[~wanted | (recorded & ~recorded[previous])] = -1
    order = np.argsort(lineage(previous)[1], kind="stable")
    # A call with no counts has no prompt to build on, so its own parent stands in.
    parent = np.where(previous >= 0, lineage(np.where(counted, -1, previous))[0][previous], -1)
    parent[~counted | ~counted[parent]] = -1

    requests, aside = _Requests(counted), threads.table["aside"].to_numpy()
    for row in order[recorded[order]].tolist():
        requests.add(row, int(previous[row]), threads.prompts[row], aside=aside[row])
    sent = pd.DataFrame(columns_of(requests.pieces))
    sent = sent.assign(row=requests.rows, produced=requests.produced)

    logs, from_logs = transcripts.logged(traffic, threads.turns), wanted & ~recorded
    steps, shown = logs.steps[from_logs[logs.steps.index]], logs.pieces
    pieces = (each[[*_TYPES]].astype(_TYPES) for each in (sent, shown[from_logs[shown["row"]]]))
    content = Content(
        pieces=pd.concat(pieces, ignore_index=True),
        counted=counted,
        previous=previous,
        parent=parent,
        order=order,
        recorded=recorded & counted,
        compacted=rows.isin(steps.index[steps["compacted"]]),
        starts=rows.isin(steps.index[steps["after"].isna()]),
        echoed=requests.echoed,
        resumed=rows.isin(
            [n for n, p in threads.prompts.items() if p.previous_reply or p.stored_as]
        ),
        signed=rows.isin(requests.signed),
        edited=requests.edited,
        kept={row: keys for row, keys in steps["kept"].items() if keys},
        dropped={row: keys for row, keys in steps["dropped"].items() if keys},
    )
    _pass_on_uncounted(content)
    _echo_kept_replies(content)
    return content


def _pass_on_uncounted(content: Content) -> None:
    """What came just before a call with no counts, such as an aborted one, shows in the next."""
    pieces, echoed = content.pieces, content.echoed
    order, previous = content.order, content.previous
    keys = pieces["key"].to_numpy()
    unmeasured = pieces[~content.counted[pieces["row"]] & ~pieces["produced"]]
    entered = unmeasured.groupby("row").groups
    for row in order[((previous >= 0) & ~content.counted[previous])[order]].tolist():
        before = previous[row]
        waiting = [*echoed[before], *entered.get(before, ())]
        if row in content.edited:
            waiting = [piece for piece in waiting if piece in content.edited[row]]
        elif content.compacted[row]:
            waiting = [piece for piece in waiting if keys[piece] in content.kept.get(row, ())]
        elif content.compacted[before]:
            content.compacted[row], content.kept[row] = True, content.kept.get(before, ())
        if before in content.dropped:
            content.dropped[row] = content.dropped[before] + content.dropped.get(row, ())
        content.starts[row] = content.starts[before]
        echoed[row][:0] = waiting
    content.compacted &= content.parent >= 0


def _echo_kept_replies(content: Content) -> None:
    """The last reply before a compaction is in no prompt yet, so if it is kept it joins here."""
    replies = content.pieces[content.pieces["produced"]]
    rows, keys = replies["row"].to_numpy(), replies["key"]
    for row, kept in content.kept.items():
        if content.compacted[row]:
            reply = keys[rows == content.parent[row]]
            content.echoed[row][:0] = reply.index[reply.isin(kept)]


class _Requests:
    """Follows each block of recorded requests. It takes each call after its parent."""

    def __init__(self, counted: Flags) -> None:
        self._counted = counted
        self.pieces: list[Piece] = []
        self.rows: list[int] = []
        self.produced: list[bool] = []
        self.echoed: dict[int, list[int]] = defaultdict(list)
        self.signed: set[int] = set()
        self.edited: dict[int, list[int]] = {}
        self._measure = Measurer()
        self._held: dict[int, list[tuple[HashedBlock, int]]] = {}  # by row: blocks and their pieces
        self._replies: dict[int, list[int]] = {}
        self._shown_aside: dict[int, dict[Hashable, int]] = defaultdict(dict)  # by parent

    def add(self, row: int, parent: int, prompt: Prompt, *, aside: bool) -> None:
        blocks, old = (*prompt.tools, *prompt.system, *prompt.messages), self._held.get(parent, [])
        self._measure.opencode = is_opencode(tool.block.name for tool in prompt.tools)
        appends = block_keys(blocks[: len(old)]) == block_keys(block for block, _ in old)
        held = list(old) if appends else []
        earlier: dict[Hashable, list[int]] = defaultdict(list)
        for block, piece in () if appends else old:
            earlier[_identity(block, any_id=aside)].append(piece)
        reply, shown = list(self._replies.get(parent, ())), self._shown_aside[parent]
        shown_before = dict(shown)
        added = [each.block for each in blocks[len(held) :]]
        # An attachment's size is unknown, so it would hide whether the reasoning counts.
        if any(dig(b.value, "thoughtSignature") for b in added) and not any(b.media for b in added):
            self.signed.add(row)
        for block in blocks[len(held) :]:
            same = earlier.get(_identity(block, any_id=aside))
            if same and not (prompt.compacted and block.block.kind == "summary"):
                held.append((block, same.pop(0)))
                continue
            loosely = _identity(block, any_id=True)
            if block.is_reply and (known := self._echo(block.block, reply)) is not None:
                self.echoed[row].append(known)
            elif (known := shown_before.pop(loosely, None)) is not None:
                self.echoed[row].append(known)
                if not aside:  # which has the tool call's true id
                    self.pieces[known] = self._measure(block.block)
            elif aside:  # nobody typed its instructions
                known = shown[loosely] = self._new(row, as_injected(block.block))
            else:
                known = self._new(row, block.block)
            held.append((block, known))
        if not appends or (parent in self.edited and not self._counted[parent]):
            self.edited[row] = [piece for _, piece in held]
        self._held[row] = held
        self._replies[row] = [self._new(row, block, produced=True) for block in prompt.reply]

    def _echo(self, block: Block, reply: list[int]) -> int | None:
        """Take the piece of the last reply that this block sends back."""
        sent = self._measure(block)
        for n, piece in enumerate(map(self.pieces.__getitem__, reply)):
            is_alike = (piece.kind, piece.name, piece.detail) == (sent.kind, sent.name, sent.detail)
            respelt = (
                abs(piece.size - sent.size) <= _RESPELLING * piece.size * bool(sent.name) + 0.5
            )
            if is_alike and (respelt or sent.kind == "reasoning"):  # which may return sealed
                return reply.pop(n)
        return None

    def _new(self, row: int, block: Block, *, produced: bool = False) -> int:
        self.pieces.append(self._measure(block))
        self.rows.append(row)
        self.produced.append(produced)
        return len(self.pieces) - 1


def _identity(hashed: HashedBlock, *, any_id: bool) -> Hashable:
    """A tool call is the same under another id. Its result is so only when `any_id` is set."""
    block = hashed.block
    by_text = block.call_id and not block.media and (any_id or block.kind == "assistant")
    return (block.kind, block.text) if by_text else hashed.key
