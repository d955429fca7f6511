"""Loops within one reply, in time linear in its length."""

from labkit.analysis.quirks.detector import Detector, Evidence, Seen

COPIES = 4
SHORTEST_RUN = 200  # characters
SHORTEST_WORDLESS_RUN = 1000  # rules, padding and rows of zeros repeat for good reasons
LONGEST_PASSAGE = 2000
_PROBE, _STRIDE = 32, 50


def repeated_passage(text: str) -> tuple[str, int] | None:
    """A passage that is written several times on end, and how many times.

    At every stride, the distance to the next copy of a short probe is the only period tried.
    """
    for start in range(0, len(text) - SHORTEST_RUN + 1, _STRIDE):
        probe = text[start : start + _PROBE]
        again = text.find(probe, start + 1, start + LONGEST_PASSAGE + _PROBE)
        if again < 0:
            continue
        passage = text[start:again]
        if not text.startswith(passage * COPIES, start):
            continue
        has_words = len(set(filter(str.isalpha, passage))) > 1
        copies = max(COPIES, (SHORTEST_RUN if has_words else SHORTEST_WORDLESS_RUN) // len(passage))
        if text.startswith(passage * copies, start):
            while text.startswith(passage, start + copies * len(passage)):
                copies += 1
            return passage, copies
    return None


def repetition(seen: Seen) -> Evidence | None:
    reply = seen.reply
    if not reply.parts:
        return None
    places = [("text", reply.text), ("reasoning", reply.reasoning)]
    # A file that a tool is given may well repeat itself; a loop never gets to close the JSON.
    places += [("tool arguments", c.raw_arguments) for c in reply.tool_calls if c.arguments is None]
    for place, text in places:
        if found := repeated_passage(text):
            passage, copies = found
            words = f"{copies:,} or more copies in the {place} of {passage!r}"
            return Evidence(words, seen.finish_frame())
    return None


DETECTORS: dict[str, Detector] = {"repetition-loop": repetition}
