"""One stream on a time axis, and a player that steps through it."""

import asyncio
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from labkit import frames
from labkit.records import Call, Delta, Frame
from labkit.records.card import printable
from labkit.views import charts, controls, page, tables

TICK = 0.05  # seconds between redraws; a stream without times advances a frame every two
LANES = 12  # parts with a lane each; later ones share the next lane
_NO_OUTPUT = LANES + 1
_COLOURS = {"text": "blue", "reasoning": "pink", "tool": "orange", "refusal": "red"}
# A reversed column starts scrolled to its end, so the newest text stays in view.
_AT_THE_END = (
    '<div style="display:flex;flex-direction:column-reverse;max-height:20em;overflow:auto">'
    "<div>{}</div></div>"
)


def frame_chart(call: Call) -> Axes:
    """Draw when each frame of a streamed `call` arrived, and return the chart's axes.

    Each frame is a tick, in the lane of the part of the reply that it adds to.
    """
    stream = list(frames(call))
    timed = all(frame.at is not None for frame in stream)
    styles = {LANES: ("later parts", "green"), _NO_OUTPUT: ("no output", "grey")}
    ticks, whole = defaultdict(list), []
    for frame in stream:
        x = (frame.at or 0) if timed else frame.index
        for delta in frame.deltas:
            lane = min(delta.part, LANES)
            styles.setdefault(lane, (_title(delta), _COLOURS.get(delta.kind, "green")))
            ticks[lane].append(x)
            if delta.completes:
                whole.append((x, lane))
        if not frame.deltas:
            ticks[_NO_OUTPUT].append(x)
    lanes = sorted(ticks)
    axes = charts.chart(
        "What each frame carried",
        x="Seconds since the request was sent" if timed else "Frame (no times were kept)",
        y="Part of the reply",
        height=1.7 + 0.35 * len(lanes),
        grid="x",
    )
    for row, lane in enumerate(lanes):
        colour = charts.COLOURS[styles[lane][1]]
        axes.vlines(ticks[lane], row - 0.3, row + 0.3, color=colour, lw=1.2)
    if whole:
        xs, ys = [x for x, _ in whole], [lanes.index(lane) for _, lane in whole]
        axes.plot(xs, ys, "D", color="black", ms=5, label="Arguments complete")
        axes.legend()
    axes.set_yticks(range(len(lanes)), [charts.label(styles[lane][0]) for lane in lanes])
    axes.set_ylim(max(len(lanes), 1) - 0.5, -0.5)
    axes.set_xlim(left=0 if timed else -0.5)
    charts.show(axes, f"Source: {page.call_name(call)} ({call.origin}).")
    return axes


def _title(delta: Delta) -> str:
    return f"call to {page.name(delta.name, 'tool')}" if delta.kind == "tool" else delta.kind


def player(calls: Mapping[str, Call] | controls.Choices) -> None:
    """Show controls that step through a stream, or play it at its recorded pace.

    `calls` is a menu from `call_menu`, or the result of `choose` with a control named `call`.
    Outside JupyterLab, it shows one frame.
    """
    pick = calls if isinstance(calls, controls.Choices) else controls.choose(call=calls)
    if pick["call"] is None:
        return
    if controls.is_live():
        shown = _Player(pick["call"])
        pick.follow(["call"], lambda: shown.load(pick["call"]))
    else:
        stream = list(frames(pick["call"]))
        output = [frame.index for frame in stream if frame.deltas] or [0]
        _draw(stream, output[len(output) * 3 // 4])


class _Player:
    """The buttons and the slider. Playback is timed in the kernel, so lag skips no step."""

    def __init__(self, call: Call) -> None:
        import ipywidgets

        self.stream, self.place = list(frames(call)), 0
        self.playing: asyncio.Task[None] | None = None
        self.play, back, step = (ipywidgets.Button(description=t) for t in ("Play", "Back", "Step"))
        self.slider = ipywidgets.IntSlider(
            max=self.last, description="frame", continuous_update=False, layout={"width": "50%"}
        )
        self.play.on_click(lambda _: self.stop() if self.playing else self.start())
        back.on_click(lambda _: self.jump(self.place - 1))
        step.on_click(lambda _: self.jump(self.place + 1))
        self.slider.observe(self.dragged, "value")
        controls.show_widgets([self.play, back, step, self.slider])
        self.redraw = controls.canvas(lambda: _draw(self.stream, self.place))

    @property
    def last(self) -> int:
        return max(0, len(self.stream) - 1)

    def load(self, call: Call) -> None:
        self.stream = list(frames(call))
        self.jump(0)
        self.slider.max = self.last

    def dragged(self, change: Any) -> None:
        if change.new != self.place:
            self.jump(change.new)

    def jump(self, place: int) -> None:
        self.stop()
        self.go(place)

    def go(self, place: int) -> None:
        self.place = self.slider.value = min(max(place, 0), self.last)
        self.redraw()

    def start(self) -> None:
        if self.place == self.last:
            self.go(0)
        self.playing, self.play.description = asyncio.ensure_future(self.run()), "Pause"

    def stop(self) -> None:
        if self.playing:
            self.playing.get_loop().call_soon_threadsafe(self.playing.cancel)
        self.playing, self.play.description = None, "Play"

    async def run(self) -> None:
        timed = all(frame.at is not None for frame in self.stream)
        due = [(f.at or 0) if timed else f.index * 2 * TICK for f in self.stream] or [0]
        zero = time.monotonic() - due[self.place]
        while self.place < self.last:
            await asyncio.sleep(TICK)
            if (reached := bisect_right(due, time.monotonic() - zero) - 1) > self.place:
                self.go(reached)
        self.playing, self.play.description = None, "Play"


def _draw(stream: Sequence[Frame], index: int) -> None:
    if not stream:
        page.say("This response has no frames.")
        return
    parts: dict[int, list[str]] = {}
    for delta in (delta for frame in stream[: index + 1] for delta in frame.deltas):
        parts.setdefault(delta.part, [f"[{_title(delta)}]\n"]).append(delta.text)
    frame = stream[index]
    when = "" if frame.at is None else f", at {frame.at:.3f} s"
    event = f"event: {frame.event}\n" if frame.event else ""
    message = "\n\n".join("".join(pieces) for pieces in parts.values())
    raw = event + frame.data.decode(errors="replace")
    title = f"Frame {index} of 0–{len(stream) - 1}{when}"
    so_far = _AT_THE_END.format(page.escape(message, tables.MAX_TEXT))
    panes = {title: page.escape(raw, tables.MAX_TEXT), "The message so far": so_far}
    twin = f"{title}\n{raw}\nThe message so far\n{message}"
    page.emit(tables.side_by_side(panes), printable(twin, 8000))
