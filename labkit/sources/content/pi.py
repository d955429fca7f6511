"""The text in a Pi session, whose entries form a tree."""

from labkit.records.block import Block, BlockKind
from labkit.sources.agents.pi import call_of
from labkit.sources.content.transcript import Step, Transcript
from labkit.sources.file import File, Json
from labkit.wire.blocks import content_of
from labkit.wire.jsontext import dumps, objects, string

_KINDS: dict[object, BlockKind] = {"user": "user", "toolResult": "tool_result"}


def read(file: File) -> dict[str, Step]:
    transcript = Transcript()

    def add(entry: Json) -> None:
        if not transcript.move_to(string(entry.get("id")), string(entry.get("parentId"))):
            return
        if entry.get("type") == "compaction":
            transcript.compact()
        if summary := string(entry.get("summary")):
            transcript.enter([Block("summary", summary)])
        elif entry.get("type") == "message":
            _add_message(transcript, entry, entry["message"])
        elif entry.get("type") == "custom_message":
            transcript.enter([Block("injected", content_of(entry.get("content"))[0])])

    list(file.each(add, file.records()))
    return transcript.steps


def _add_message(transcript: Transcript, entry: Json, message: Json) -> None:
    role = message.get("role")
    text, media = content_of(message.get("content") or message.get("output"))
    if role == "assistant":
        transcript.answer(call_of(entry, message, {}))
    elif role == "system":
        system = Block("system", text + content_of(message.get("sections"))[0])
        tools = objects(message.get("toolsAdded"))
        transcript.define(
            [system], [Block("tools", dumps(t), string(t.get("name"))) for t in tools]
        )
    else:
        name, call = string(message.get("toolName")), string(message.get("toolCallId"))
        transcript.enter([Block(_KINDS.get(role, "injected"), text, name, call, media)])
