"""Follow each block of a recorded conversation from the request that it enters to the last."""

from collections import defaultdict, deque

from labkit.records.block import Block
from labkit.sources.content.pieces import Measurer, Piece
from labkit.threads.prompts import Prompt

_RESPELLING = 0.15  # the share by which a tool call may change when a client writes it out again


class Requests:
    """Takes each call after its parent. The lists and maps become those of `Content`."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.rows: list[int] = []
        self.produced: list[bool] = []
        self.echoed: dict[int, list[int]] = {}
        self.edited: dict[int, list[int]] = {}
        self._measure = Measurer()
        self._keys: dict[int, list[int]] = {}  # by row: its blocks' keys
        self._ids: dict[int, list[int]] = {}  # by row: its blocks' pieces
        self._replies: dict[int, list[int]] = {}

    def add(self, row: int, parent: int, prompt: Prompt) -> None:
        blocks = (*prompt.tools, *prompt.system, *prompt.messages)
        keys = [block.key for block in blocks]
        old_keys, old_ids = self._keys.get(parent, []), self._ids.get(parent, [])
        appends = keys[: len(old_keys)] == old_keys
        ids = list(old_ids) if appends else []
        earlier: dict[int, deque[int]] = defaultdict(deque)
        for key, piece in () if appends else zip(old_keys, old_ids, strict=True):
            earlier[key].append(piece)
        reply = list(self._replies.get(parent, ()))
        for block in blocks[len(ids) :]:
            if earlier[block.key]:
                ids.append(earlier[block.key].popleft())
            elif block.is_reply and (echo := self._echo(block.block, reply)) is not None:
                self.echoed.setdefault(row, []).append(echo)
                ids.append(echo)
            else:
                ids.append(self._new(row, block.block, produced=False))
        if not appends:
            self.edited[row] = ids
        self._keys[row], self._ids[row] = keys, ids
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

    def _new(self, row: int, block: Block, *, produced: bool) -> int:
        self.pieces.append(self._measure(block))
        self.rows.append(row)
        self.produced.append(produced)
        return len(self.pieces) - 1
