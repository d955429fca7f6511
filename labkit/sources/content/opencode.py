"""The text in OpenCode's exports and store. A tool's result stands inside the call's own part."""

from labkit.records.block import Block, BlockKind
from labkit.sources.agents import opencode, opencode_store
from labkit.sources.content.transcript import Step, Transcript
from labkit.sources.file import File, Json
from labkit.wire.blocks import content_of
from labkit.wire.jsontext import dig, objects, string


def read(file: File) -> dict[str, Step]:
    transcript = Transcript()

    def add(export: Json) -> None:
        transcript.move_to(agent=export["info"].get("id"))
        messages = enumerate(export["messages"])
        list(file.each(lambda pair: _add(transcript, export["info"], *pair), messages))

    is_store = file.head.startswith(opencode_store.MAGIC)
    list(file.each(add, opencode_store.exports(file) if is_store else file.records()))
    return transcript.steps


def _add(transcript: Transcript, session: Json, place: int, message: Json) -> None:
    message = opencode.nested(message)
    info, parts = message["info"], objects(message.get("parts"))
    tools = {part.get("callID"): part for part in parts if part.get("type") == "tool"}
    for call in opencode.calls_in(session, place, message):
        transcript.answer(call)
        transcript.enter(_result(tools[run.id]) for run in call.tool_runs if run.id in tools)
        if info.get("summary") is True:
            transcript.compact()
            transcript.enter([Block("summary", call.reply.text)])
    if info.get("role") == "user":
        transcript.enter(_said(part) for part in parts or [info] if not part.get("ignored"))


def _result(part: Json) -> Block:
    state = part.get("state") or {}
    text = content_of(state.get("output") or state.get("content") or state.get("error"))[0]
    media = len(objects(state.get("attachments")))
    return Block("tool_result", text, string(part.get("tool")), string(part.get("callID")), media)


def _said(part: Json) -> Block:
    kind: BlockKind = "injected" if part.get("synthetic") else "user"
    is_image = str(dig(part, "mime")).startswith("image/")
    return Block(kind, string(part.get("text")) or "", media=int(is_image))
