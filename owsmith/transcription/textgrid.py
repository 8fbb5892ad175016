"""Format a transcript as a Praat TextGrid, in the long text format, with a tier of lines and a tier of words."""

from collections.abc import Iterable

from owsmith.language.words import join_texts
from owsmith.schemas.transcript import Segment, TimedWord, Transcript
from owsmith.schemas.units import Seconds


def _intervals(items: Iterable[Segment | TimedWord], duration: Seconds) -> list[TimedWord]:
    """Return intervals that cover the recording without gaps, overlaps or empty lengths, as Praat requires."""
    intervals: list[TimedWord] = []
    time, pending = 0.0, list[str]()  # a text that has no time of its own joins the next
    for item in items:
        start, end = max(item.start, time), min(item.end, duration)
        pending.append(item.text)
        if start < end:
            intervals += [TimedWord(time, start, "")] * (time < start) + [TimedWord(start, end, join_texts(pending))]
            time, pending = end, []
    if time < duration or not intervals:
        return [*intervals, TimedWord(time, duration, join_texts(pending))]
    return [*intervals[:-1], intervals[-1]._replace(text=join_texts([intervals[-1].text, *pending]))]


def format_textgrid(transcript: Transcript) -> str:
    """Return the contents of a TextGrid file."""
    duration = transcript.duration
    extent = ["xmin = 0", f"xmax = {duration}"]
    rows = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *extent, "tiers? <exists>", "size = 2"]
    rows.append("item []:")
    lines, words = _intervals(transcript.segments, duration), _intervals(transcript.words, duration)
    for number, name, intervals in ((1, "lines", lines), (2, "words", words)):
        tier = ['class = "IntervalTier"', f'name = "{name}"', *extent, f"intervals: size = {len(intervals)}"]
        for index, (start, end, text) in enumerate(intervals, 1):
            quoted = text.replace('"', '""')
            tier += [f"intervals [{index}]:", f"    xmin = {start}", f"    xmax = {end}", f'    text = "{quoted}"']
        rows += [f"    item [{number}]:", *(f"        {row}" for row in tier)]
    return "\n".join(rows) + "\n"
