"""Find the turns that were slow for their kind, and name the evidence for why."""

from typing import Any

import pandas as pd

from labkit.analysis.timing.metrics import ALIKE, resistant_line, timed_turns
from labkit.billing.bills import Calls
from labkit.records.usage import UNCOUNTED
from labkit.records.words import duration
from labkit.traffic.derived import remembered

MIN_PEERS = 4  # fewer turns than this have no usual time; only a silence can mark one as slow
MANY_PEERS = 20  # enough to tell how widely ordinary turns spread
FRAMING_TOKENS = 30  # billed for the markup around a reply or a tool call, which never shows
SLACK = 3  # tokens can explain up to this many times the time that they usually take

UNCACHED_SHARE = 0.25  # of a prompt; with less of it uncached, the cache did not miss

_WHY = {
    "undelivered output": "{call[output]:,.0f} output tokens were billed, "
    "but only {call[output_chars]:,.0f} characters arrived.",
    "held-back tool call": "The server sent nothing for {held_back}, "
    "then a whole tool call at once.",
    "thinking": "The model reasoned for about {call[thought]:,.0f} tokens, "
    "where similar calls use {call[usual_thought]:,.0f}.",
    "cache miss": "The cache missed: the model had to read {call[uncached]:,.0f} of the prompt's "
    "{call[prompt]:,.0f} tokens, where similar calls read {call[usual_uncached]:,.0f}.",
    "stall": "The stream went silent for {max_gap} after it had begun.",
    "unexplained": "{what} {took}, where similar calls take {usual}.",
}
_ERRORS = {
    "rate_limit": "a rate limit",
    "overloaded": "an overloaded server",
    "server": "a server error",
    "network": "a timeout or a lost connection",
    "truncated": "a stream that broke off",
    "cancelled": "a cancellation by the client",
    "timeout": "a timeout",
}
_COLUMNS = ["source", "exchange", "model", "duration", "excess", "span", "cause", "why"]


def slow_turns(traffic: Calls, *, factor: float = 2.0, min_excess: float = 1.0) -> pd.DataFrame:
    """List the calls that were much slower than similar ones, worst first, and say why.

    `traffic` is what `labkit.load` returns, a list of calls or a turns table. A call is slow when
    its wait for the first token, its longest silence or its whole time is `factor` times that of
    calls to the same model and server, and `min_excess` seconds more. A long answer at the usual
    pace is not slow. To count retries and tools as well, use `longest_turns`.

    `excess` is the seconds beyond the usual, `span` is the part of the call where they fell,
    `cause` is a word or two, and `why` is a sentence.
    """
    return remembered(traffic, _slow, factor, min_excess, keep=pd.DataFrame).copy()


def _slow(traffic: Calls, factor: float, min_excess: float) -> pd.DataFrame:
    found = [_slow_among(group, factor, min_excess) for group in _similar_calls(traffic)]
    table = pd.concat(found) if found else pd.DataFrame(columns=_COLUMNS)
    return table.sort_values("excess", ascending=False, kind="stable", ignore_index=True)


def comparable(traffic: Calls) -> bool:
    """Whether any calls are alike enough for `slow_turns` to know their usual time."""
    return any(group["error"].isna().sum() >= MIN_PEERS for group in _similar_calls(traffic))


def in_words(error: str) -> str:
    """A class of error as a sentence has it, such as "a rate limit"."""
    return _ERRORS.get(error, f"an error ({error.replace('_', ' ')})")


def _similar_calls(traffic: Calls) -> list[pd.DataFrame]:
    turns = _with_tokens(timed_turns(traffic))
    # Their visible text leaves out what they thought, so their usual time cannot be known.
    turns = turns[~turns["caveats"].str.contains(UNCOUNTED, na=False) | turns["ttft"].notna()]
    return [g for _, g in turns.groupby([*ALIKE, "streamed"], dropna=False, observed=True)]


def _with_tokens(turns: pd.DataFrame) -> pd.DataFrame:
    """Split each output into the tokens thought, the tokens that never came, and those shown."""
    numbers = ["output", "output_estimate", "reasoning", "output_chars", "thinking_time"]
    turns = turns.astype(dict.fromkeys([*numbers, "held_back"], float))
    output = turns["output"].fillna(turns["output_estimate"])
    # Where a server streams reasoning but does not count it, its share of the time stands in.
    by_time = output * turns["thinking_time"] / (turns["duration"] - turns["ttft"])
    thought = turns["reasoning"].where(turns["reasoning"] > 0, by_time).fillna(0)
    answer = (output - thought).clip(lower=0)
    # A token is at least about a character, and in English about four.
    short = turns["output"] - thought > turns["output_chars"] + FRAMING_TOKENS
    lost = (answer - turns["output_chars"] / 4).where(short, 0)
    return turns.assign(output=output, thought=thought, lost=lost, shown=answer - lost)


def _slow_among(turns: pd.DataFrame, factor: float, min_excess: float) -> pd.DataFrame:
    """The slow ones among turns that are alike."""
    peers = turns[turns["error"].isna()]
    peers = peers if len(peers) >= MIN_PEERS else peers.iloc[:0]
    usual = peers[["ttft", "max_gap", "duration", "uncached", "thought", "shown"]].median()
    if not peers["cache_read"].sum():  # then nothing shows that there is a cache to miss
        usual["uncached"] = float("nan")
    wait, pace = _wait_and_pace(peers)
    expected = wait + pace * (turns["shown"].fillna(usual["shown"]) + usual["thought"])
    # Short replies are the noisiest, so none is expected to beat the quickest quarter.
    expected = expected.clip(lower=peers["duration"].quantile(0.25))
    # A silence before the first token can be told from prompt reading only by comparison.
    silence = turns["max_gap"].where(turns["max_gap"] >= turns["duration"] / 4)
    overruns = {
        "wait": _overrun(turns["ttft"], usual["ttft"], factor),
        "generation": _overrun(silence, usual["max_gap"] if len(peers) else 0, factor, noisy=False),
        "attempt": _overrun(turns["duration"], expected, factor),
    }
    excess = pd.DataFrame(overruns).max(axis=1)
    slow = turns.assign(excess=excess, expected=expected)[excess >= min_excess]
    slow = slow.assign(usual_thought=usual["thought"], usual_uncached=usual["uncached"])
    slow["usual_miss"] = _usual_miss(peers) if len(slow) else None
    accounts = _seconds_explained(slow, usual, pace).ge(slow["excess"] / 2, axis=0)
    causes = accounts.assign(unexplained=True).idxmax(axis=1)
    late = slow["ttft"] - usual["ttft"] >= slow["excess"] / 2
    span = late.map({True: "wait", False: "generation"}).where(slow["ttft"].notna(), "attempt")
    # A row's excess is what its span and its cause can hold, so the figures beside it agree.
    room = (slow["ttft"] - usual["ttft"]).where(late, slow["duration"] - slow["ttft"].fillna(0))
    silent = slow["max_gap"].where(causes == "stall")
    silent = silent.mask(causes == "held-back tool call", slow["held_back"])
    excess = pd.concat([slow["excess"], room, silent], axis=1).min(axis=1)
    slow = slow.assign(cause=causes, span=span, excess=excess)
    return slow.assign(why=[_why(row) for row in slow.to_dict("records")])[_COLUMNS]


def _usual_miss(peers: pd.DataFrame) -> pd.Series:
    """For each call, the usual wait of those with as much uncached or more, if there are enough."""
    ranked = peers.sort_values("uncached", ascending=False)
    return ranked["ttft"].fillna(ranked["duration"]).expanding(2 * MIN_PEERS).median()


def _wait_and_pace(peers: pd.DataFrame) -> tuple[float, float]:
    """The usual seconds before output begins, and for each token of it."""
    flowing = peers[
        peers["ttft"].notna() & (peers["output"] > peers["head"]) & ~(peers["held_back"] > 0)
    ]
    if len(flowing) >= MIN_PEERS:
        paces = (flowing["duration"] - flowing["ttft"]) / (flowing["output"] - flowing["head"])
        return peers["ttft"].median(), paces.median()
    known = peers.dropna(subset=["output", "duration"])
    if known.empty or not known["output"].median():
        return peers["duration"].median(), 0.0 if len(peers) else float("nan")
    line = resistant_line(known["output"], known["duration"])
    return line or (0.0, known["duration"].median() / known["output"].median())


def _overrun(seconds: pd.Series, usual: Any, factor: float, *, noisy: bool = True) -> pd.Series:
    """The seconds beyond the usual, where that is more than ordinary turns differ by."""
    ratios = seconds / usual
    if noisy and ratios.count() >= MANY_PEERS:
        low, high = ratios.quantile([0.25, 0.75])
        factor = max(factor, high + 3 * (high - low))  # Tukey's outer fence
    return (seconds - usual).where(ratios >= factor)


def _seconds_explained(slow: pd.DataFrame, usual: pd.Series, pace: float) -> pd.DataFrame:
    """The most of each turn's time that each cause can account for.

    When several causes fit, the first is named: each of the first three also looks like a stall.
    """
    # With no pace to go by, a turn's tokens might have taken all of its time.
    per_token = SLACK * pace if pace > 0 else slow["duration"] / slow["output"]
    # If all of the usual wait went on reading the prompt, more of it would take this long.
    reading = slow["expected"].mask(slow["ttft"].notna(), usual["ttft"])
    reading *= slow["uncached"] / max(usual["uncached"], 1)
    reading = reading.clip(upper=SLACK * slow["usual_miss"].astype(float))
    waited = (slow["ttft"] - usual["ttft"]).fillna(slow["excess"])
    missed = slow["uncached"] >= UNCACHED_SHARE * slow["prompt"]
    missed &= slow["uncached"] >= 2 * usual["uncached"] + 100
    return pd.DataFrame(
        {
            "undelivered output": slow["lost"] * per_token,
            "held-back tool call": slow["held_back"].clip(upper=slow["shown"] * per_token),
            "thinking": (slow["thought"] - usual["thought"]) * per_token,
            "cache miss": waited.clip(upper=reading).where(missed),
            "stall": slow["max_gap"],
        }
    )


def _why(row: dict[str, Any]) -> str:
    what, took = "The call took", row["duration"]
    if row["span"] == "wait":
        what, took = "The first token took", row["ttft"]
    why = _WHY[row["cause"]].format(
        call=row,
        what=what,
        took=duration(took),
        usual=duration(took - row["excess"]),
        held_back=duration(row["held_back"]),
        max_gap=duration(row["max_gap"]),
    )
    if pd.notna(row["error"]):
        return f"{why} It ended with {in_words(row['error'])}."
    if row["cause"] == "unexplained":
        why += f" The {'log' if row['origin'] == 'logged' else 'recording'} does not show why."
    return why
