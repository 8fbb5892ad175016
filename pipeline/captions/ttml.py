"""Parse TTML, with the timing and the styling of the W3C's TTML2 as far as they decide what is said, and when."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from owsmith.pipeline.captions.webvtt import parse_timestamp
from owsmith.schemas.recording import Cue, Span

_UNSPOKEN_RUBY = ("text", "textContainer", "delimiter")
_TIMED_ELEMENTS = ("body", "div", "p", "span")
_MAX_STYLE_DEPTH = 8  # a style may refer to others, and a broken file's to itself


def local_name(name: str) -> str:
    """Return an XML tag or attribute name without its namespace."""
    return name.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {local_name(name): value for name, value in element.attrib.items()}


def _unit_seconds(root: Element) -> dict[str, float]:
    """Return the length in seconds of each time unit. With a frame rate and no tick rate, a tick is a sub-frame."""
    settings = _attributes(root)
    numerator, denominator = map(float, settings.get("frameRateMultiplier", "1 1").split())
    frame = denominator / numerator / float(settings.get("frameRate", 30))
    default_tick = frame / float(settings.get("subFrameRate", 1)) if "frameRate" in settings else 1.0
    tick = 1 / float(settings["tickRate"]) if "tickRate" in settings else default_tick
    return {"h": 3600, "m": 60, "s": 1, "": 1, "ms": 0.001, "f": frame, "t": tick}


class _Interval(NamedTuple):
    start: float
    end: float | None  # None if nothing ends it


class _Document:
    """A TTML document, with the interval in which each of its elements is active."""

    def __init__(self, root: Element) -> None:
        self._unit_seconds = _unit_seconds(root)
        by_id = {_attributes(element).get("id"): element for element in root.iter()}
        self._by_id = {name: element for name, element in by_id.items() if name}
        self.intervals: dict[Element, _Interval] = {}
        self._time_children(root, _Interval(0.0, None))

    def _seconds(self, time: str) -> float:
        """Convert a time such as `00:01:02.5`, `00:01:02:12` (with frames) or `2500ms` to seconds."""
        if time.count(":") == 3:
            timestamp, _, frames = time.rpartition(":")
            return parse_timestamp(timestamp) + float(frames) * self._unit_seconds["f"]
        number = time.rstrip("hmsft")
        return parse_timestamp(number) * self._unit_seconds[time[len(number) :]]

    def _time_children(self, parent: Element, interval: _Interval) -> float | None:
        """Find the intervals of an element's children, and return when the last of them ends, if they all do.

        Times count from the parent's start or, in a `seq` container, from the end of the child before.
        """
        origin, ends = interval.start, []
        for child in parent:
            if local_name(child.tag) not in _TIMED_ELEMENTS or self.is_unspoken(child):
                continue
            times = {
                name: self._seconds(child.attrib[name].strip())
                for name in ("begin", "end", "dur")
                if name in child.attrib
            }
            start = origin + times.get("begin", 0.0)
            limits = [base + times[name] for name, base in (("end", origin), ("dur", start)) if name in times]
            stated_end = min(limits, default=None)
            if stated_end is not None and interval.end is not None:
                stated_end = min(stated_end, max(interval.end, start))
            children_end = self._time_children(child, _Interval(start, stated_end or interval.end))
            end = stated_end or children_end or interval.end
            self.intervals[child] = _Interval(start, end)
            ends.append(end)
            if parent.get("timeContainer") == "seq":
                origin = end or start
        return max(filter(None, ends), default=None) if all(ends) else None

    def _style(self, element: Element, name: str, depth: int = 0) -> str | None:
        """Return a style property of an element, from its own attributes or else from the styles that it refers to."""
        attributes = _attributes(element)
        if name in attributes or depth == _MAX_STYLE_DEPTH:
            return attributes.get(name)
        styles = [self._by_id[style] for style in attributes.get("style", "").split() if style in self._by_id]
        return next(filter(None, (self._style(style, name, depth + 1) for style in reversed(styles))), None)

    def is_unspoken(self, element: Element) -> bool:
        """Return whether an element is metadata or a ruby annotation."""
        return local_name(element.tag) == "metadata" or self._style(element, "ruby") in _UNSPOKEN_RUBY

    def text(self, element: Element) -> str:
        """Return the text of an element and its children. A line break in the source is only a space."""
        if self.is_unspoken(element):
            return ""
        is_ruby_container = self._style(element, "ruby") == "container"  # white space between its parts is not text

        def collapsed(text: str | None) -> str:
            return "" if is_ruby_container and not (text or "").strip() else re.sub(r"\s+", " ", text or "")

        leading_text = "\n" if local_name(element.tag) == "br" else collapsed(element.text)
        return leading_text + "".join(self.text(child) + collapsed(child.tail) for child in element)

    def start(self, paragraph: Element) -> float | None:
        """Return when a paragraph's first text appears, or None if neither it nor anything around it has a time."""
        start, end = self.intervals[paragraph]
        has_own_text = (paragraph.text or "").strip() or any((child.tail or "").strip() for child in paragraph)
        span_starts = [self.intervals[child].start for child in paragraph if child in self.intervals]
        start = start if has_own_text else min(span_starts, default=start)
        return start if start or end is not None or "begin" in paragraph.attrib else None

    def speaker(self, paragraph: Element) -> str:
        """Return the name of the agent that a paragraph refers to, or ""."""
        agent = self._by_id.get(_attributes(paragraph).get("agent", ""))
        return "" if agent is None else next((name.text or "" for name in agent), "").strip()


def _paragraphs(element: Element) -> Iterator[Element]:
    for child in element:
        if local_name(child.tag) == "p":
            yield child
        elif local_name(child.tag) in _TIMED_ELEMENTS:
            yield from _paragraphs(child)


def read_ttml(root: Element) -> list[Cue]:
    """Return a cue for each paragraph. One that has a start and no end lasts until the next starts."""
    document = _Document(root)
    paragraphs = [paragraph for paragraph in _paragraphs(root) if paragraph in document.intervals]
    starts, cues = list(map(document.start, paragraphs)), []
    for paragraph, start, next_start in zip(paragraphs, starts, [*starts[1:], None], strict=False):
        span = None if start is None else Span(start, document.intervals[paragraph].end or next_start or start)
        cues.append(Cue(document.text(paragraph), span, speaker=document.speaker(paragraph)))
    return cues
