"""Chat replies to audio, and those that are spoken."""

import json

from assemblers.test_tool_kinds import sse

from labkit.assemblers import assemble


def test_a_spoken_reply_ends_by_saying_when_it_expires():
    sound, end = (
        {"choices": [{"delta": {"audio": a}}]} for a in ({"data": "A"}, {"expires_at": 1})
    )
    usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
    assert assemble(sse(sound, usage, end) + b"data: [DONE]\n\n", "chat").error is None
    assert assemble(sse(sound, usage, sound) + b"data: [DONE]\n\n", "chat").finish == "incomplete"


def test_audio_that_only_mistrals_total_counts_is_input():
    counts = {"prompt_tokens": 16, "completion_tokens": 2, "total_tokens": 393}
    body = {"choices": [], "usage": counts | {"prompt_audio_seconds": 0}}
    usage = assemble(json.dumps(body).encode(), "chat").usage
    assert (usage.input, usage.input_audio, usage.output) == (391, 375, 2)
