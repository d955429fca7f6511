"""What a source is known to leave out of a call's counts, and which way that bends its bill."""

from typing import Literal, NamedTuple


class Caveat(NamedTuple):
    # Whether the call may have cost more, less or either; "note" leaves its own figure exact.
    effect: Literal["more", "less", "either", "note"]
    text: str


CAVEATS = {
    "placeholder_output": Caveat("more", "the log holds a placeholder for the output count"),
    "output_in_remainder": Caveat(
        "note", "some calls' output is known only from a session's total"
    ),
    "no_cached_count": Caveat("less", "no cached count, so the price is an upper bound"),
    "unlisted_fee": Caveat("more", "it used a feature whose fee the usage does not show"),
    "replayed_for_another": Caveat("either", "the reply was recorded for another request"),
    "maybe_a_copy": Caveat("less", "another source may hold the same call"),
    "side_calls_unlogged": Caveat("note", "the program does not log its side calls"),
}
