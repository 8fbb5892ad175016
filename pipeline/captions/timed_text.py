"""Parse YouTube's timed text formats, json3 and srv1 to srv3, and tell TTML from them."""

import json
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from owsmith.pipeline.captions.ttml import local_name, read_ttml
from owsmith.schemas.recording import Cue, Span


def _span_from_milliseconds(start: str | float, duration: str | float) -> Span:
    return Span(float(start) / 1000, (float(start) + float(duration)) / 1000)


def read_json3(content: str) -> tuple[list[Cue], bool]:
    """Parse json3. Returns the cues, and whether their words carry a recogniser's confidences."""
    cues = []
    automatic = False
    for event in json.loads(content)["events"]:
        segments = event.get("segs")
        if not segments:
            continue
        text = "".join(segment.get("utf8", "") for segment in segments)
        cues.append(Cue(text, _span_from_milliseconds(event.get("tStartMs", 0), event.get("dDurationMs", 0))))
        automatic = automatic or any("acAsrConf" in segment for segment in segments)
    return cues, automatic


def _srv_text(element: Element) -> str:
    leading_text = "\n" if element.tag == "br" else element.text or ""
    return leading_text + "".join(_srv_text(child) + (child.tail or "") for child in element)


def read_xml(content: str) -> tuple[list[Cue], bool]:
    """Parse TTML or srv1 to srv3. Returns the cues, and whether their words carry a recogniser's confidences."""
    root = ElementTree.fromstring(content.lstrip())
    if local_name(root.tag) == "tt":
        return read_ttml(root), False
    if root.tag not in ("timedtext", "transcript"):
        raise ValueError(f"<{local_name(root.tag)}> is neither TTML nor YouTube's timed text")
    cues = []
    for element in root.iter():
        if element.tag not in ("p", "text"):
            continue
        if "start" in element.attrib:  # srv1 counts in seconds, and the others in milliseconds
            start = float(element.attrib["start"])
            span = Span(start, start + float(element.get("dur", 0)))
        else:
            span = _span_from_milliseconds(element.get("t", 0), element.get("d", 0))
        cues.append(Cue(_srv_text(element), span))
    return cues, any("ac" in word.attrib for word in root.iter("s"))
