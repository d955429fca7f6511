"""The text in a Gemini CLI session, which writes a message again whenever it changes."""

from labkit.records.block import Block
from labkit.sources.agents.gemini_cli import call_of
from labkit.sources.content.transcript import Step, Transcript
from labkit.sources.file import File, Json
from labkit.wire.blocks import blocks_of_message
from labkit.wire.jsontext import dig, objects, string


def read(file: File) -> dict[str, Step]:
    header: Json = {}
    messages: dict[object, Json] = {}
    last_answer: object = None
    cut_after: set[object] = set()  # the answers after which the history was replaced
    for line in file.records():
        if "sessionId" in line:
            header.update(line, messages=None)
        if dig(line, "$patch", "removeIds"):
            cut_after.add(last_answer)
        listed = objects(line.get("messages") or dig(line, "$set", "messages"))
        for message in listed or ([line] if "type" in line else []):
            messages[key := string(message.get("id")) or len(messages)] = message
            last_answer = key if message.get("tokens") else last_answer

    transcript = Transcript()
    answered: set[str] = set()  # a result stands with its call, and may stand again after it

    def add(key: object) -> None:
        if (message := messages[key]).get("tokens"):
            transcript.answer(call_of(message, header, None))
            if key in cut_after:
                transcript.compact()
        for block in _entering(message):
            if block.kind != "tool_result" or block.call_id not in answered:
                transcript.enter([block])
            if block.kind == "tool_result" and block.call_id:
                answered.add(block.call_id)

    list(file.each(add, messages))
    return transcript.steps


def _entering(message: Json) -> list[Block]:
    if message.get("tokens"):
        results = [part for tool in objects(message.get("toolCalls")) for part in _results(tool)]
        return blocks_of_message({"role": "user", "parts": results}) if results else []
    role = {"user": "user", "gemini": "model"}.get(message.get("type", ""))
    return blocks_of_message({"role": role, "parts": message.get("content")}) if role else []


def _results(tool: Json) -> list[Json]:
    result = tool.get("result")
    return [result] if isinstance(result, dict) else objects(result)
