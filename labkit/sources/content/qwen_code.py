"""The text in a Qwen Code session, whose messages are Gemini's."""

from labkit.records.block import Block
from labkit.sources.agents.qwen_code import Session
from labkit.sources.content.transcript import Step, Transcript
from labkit.sources.file import File, Json
from labkit.wire.blocks import blocks_of_message, content_of
from labkit.wire.jsontext import dig


def read(file: File) -> dict[str, Step]:
    transcript, session = Transcript(), Session()

    def add(line: Json) -> None:
        session.add(line)
        if line.get("usageMetadata") and session.answered:
            transcript.answer(session.answered)
        elif history := dig(line, "systemPayload", "compressedHistory"):
            transcript.compact()
            transcript.enter([Block("summary", content_of(history)[0])])
        elif message := line.get("message"):
            transcript.enter(blocks_of_message(message))

    list(file.each(add, file.records()))
    return transcript.steps
