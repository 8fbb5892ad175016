"""Prepare the report's examples: clips to listen to, and timelines that show what became of whole recordings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from owsmith.language.words import fold_word, split_words
from owsmith.pipeline.audit.summary import NO_LINE, Example, Summary
from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.pipeline.export.accounting import paint
from owsmith.pipeline.text.display_words import display_words
from owsmith.pipeline.text.spoken_form import spoken_words
from owsmith.schemas.corpus import Row
from owsmith.schemas.evidence import MAX_HYPOTHESIS_SECONDS
from owsmith.schemas.reasons import KEPT, MISLABELLED, Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.spans import round_span
from owsmith.schemas.units import Seconds
from owsmith.schemas.window_ids import window_id, window_span

_MAX_CLIP_SECONDS: Seconds = 20.0
_CONTEXT_SECONDS: Seconds = 1.5  # on each side of the gap where an unaligned line belongs
_MAX_TEXT_CHARACTERS = 600
_MAX_TIMELINES = 24
_MAX_TIMELINES_PER_FINDING = 3
_MAX_TIMELINE_SEGMENTS = 1000
_CLIP_RECORDING_COLUMNS = (
    "recording_id",
    "channel_id",
    "file",
    "duration",
    "license",
    "split",
    "audio_stream",
    "audio_channel",
)
_CLIP_LINE_COLUMNS = ("line", "utterance_id", "score", "witness_gain", "duplicate_of", "window_id", "language")

Highlighted = list[tuple[str, bool]]  # runs of a text, each with whether it differs from the other text


def _merge_runs(words: list[str], differs: list[bool]) -> Highlighted:
    """Join adjacent words that have the same flag."""
    runs: Highlighted = []
    for word, is_different in zip(words, differs, strict=True):
        if runs and runs[-1][1] == is_different:
            runs[-1] = (runs[-1][0] + word, is_different)
        else:
            runs.append((word, is_different))
    return runs


def word_diff(caption: str, hypothesis: str, language: str) -> tuple[Highlighted, Highlighted]:
    """Highlight the words in which a caption and the aligner's hypothesis differ.

    The caption is compared in its spoken form, so "Mr. Lee, 42" equals "mister lee forty two".
    """
    caption = unicodedata.normalize("NFKC", caption)  # `spoken_words` gives offsets into this form
    caption_words = list(spoken_words(caption, language))
    hypothesis_words = hypothesis.split()
    reference = []  # the caption's spoken words
    written_index = []  # for each of those, the caption word that it comes from
    for index, word in enumerate(caption_words):
        for spoken_word in split_words(next(iter(word.readings), word.text)):
            reference.append(spoken_word)
            written_index.append(index)
    caption_differs = [False] * max(len(caption_words), 1)  # a caption without words is still one run
    hypothesis_differs = [False] * len(hypothesis_words)
    for edit in Levenshtein.editops(reference, [fold_word(word) for word in hypothesis_words]):
        if edit.tag != "insert":
            caption_differs[written_index[edit.src_pos]] = True
        if edit.tag != "delete":
            hypothesis_differs[edit.dest_pos] = True
    offsets = [0, *(word.start for word in caption_words[1:]), len(caption)]
    return (
        _merge_runs([caption[start:end] for start, end in pairwise(offsets)], caption_differs),
        _merge_runs([f"{word} " for word in hypothesis_words], hypothesis_differs),
    )


def _differences(line: Row, caption: str, hypothesis: str) -> tuple[Highlighted, Highlighted] | None:
    """Return a line's caption and hypothesis with the words to mark, or None if there are none.

    Outside English the hypothesis is romanised and rough, so it differs from the caption in almost every word.
    """
    if line.get("disputed_words"):
        words = display_words(line | {"text": caption})
        return _merge_runs([word.text for word in words], [word.is_disputed for word in words]), [(hypothesis, False)]
    is_comparable = caption and hypothesis and line["reason"] in MISLABELLED and line["language"] == "eng"
    return word_diff(caption, hypothesis, "eng") if is_comparable else None


def _transcribed_head(start: Seconds, end: Seconds) -> Span:
    """Cut a span to the length for which the ledger keeps a hypothesis of uncaptioned speech."""
    return Span(start, min(end, start + MAX_HYPOTHESIS_SECONDS))


@dataclass(frozen=True)
class LedgerEntry:
    """A recording's row in the ledger, with the rows of its lines. A line without an `end` was not aligned."""

    row: Row
    lines: list[Row]

    @cached_property
    def segments(self) -> list[tuple[Span, str]]:
        """The whole recording, divided into consecutive spans that each have one outcome."""
        row = self.row
        background = row["reason"] if row["reason"] and not self.lines else Reason.NO_SPEECH
        layers: list[tuple[Span, str]] = [(Span(0.0, row["duration"]), background)]  # later layers cover earlier ones
        for region in row["uncaptioned"] or ():
            layers.append((Span(region["start"], region["end"]), region["reason"]))
        for line in self.lines:
            if line["reason"] and line["end"] and line["label_source"] != "model":
                layers.append((Span(line["start"], line["end"]), line["reason"]))
        for identifier in {line["window_id"] for line in self.lines} - {None}:
            layers.append((window_span(identifier), KEPT))
        for silence in row["silences"] or ():
            layers.append((Span(**silence), KEPT))
        return [(Span(start / 1000, end / 1000), outcome) for start, end, outcome in paint(layers, row["duration"])]

    def _uncaptioned_region(self, span: Span) -> Row | None:
        """Return the first region of uncaptioned speech whose midpoint is in `span`."""
        for region in self.row["uncaptioned"] or ():
            if span.start <= (region["start"] + region["end"]) / 2 <= span.end:
                return region
        return None

    def _line_clip(self, index: int) -> tuple[Span, Row]:
        """Return the audio to play for a line, and the columns to show with it.

        An unaligned line is played at its caption's times, or else in the gap between its aligned neighbours.
        """
        line = self.lines[index]
        if line["end"]:
            return Span(line["start"], line["end"]), line
        if line["caption_start"] is not None and line["caption_start"] < self.row["duration"]:
            return _transcribed_head(line["caption_start"], line["caption_end"]), line
        start = next((other["end"] for other in reversed(self.lines[:index]) if other["end"]), 0.0)
        later_starts = (other["start"] for other in self.lines[index:] if other["end"] and other["start"] >= start)
        end = next(later_starts, self.row["duration"])
        if region := self._uncaptioned_region(Span(start, end)):
            return _transcribed_head(region["start"], region["end"]), line | {"heard_text": region["text"]}
        return Span(max(start - _CONTEXT_SECONDS, 0.0), end + _CONTEXT_SECONDS), line

    def _uncovered_clip(self, group: str) -> tuple[Span, Row]:
        """Do as `_line_clip` for audio without a line: a no-speech window, or the longest span with the outcome."""
        if group == "nospeech":
            span = Span(**self.row["silences"][0])
            return span, {"window_id": window_id(self.row["recording_id"], span)}
        spans = [span for span, outcome in self.segments if outcome == group]
        longest = max(spans, key=lambda span: span.end - span.start, default=Span(0.0, 0.0))
        region = self._uncaptioned_region(longest)
        return _transcribed_head(*longest), {"heard_text": region["text"] if region else None}

    def clip(self, group: str, is_kept: bool, line_index: int) -> Row:
        """Return an entry of the report's `clips`. `group` is a drop reason, or a kind of kept example."""
        span, line = self._uncovered_clip(group) if line_index == NO_LINE else self._line_clip(line_index)
        end = min(span.end, span.start + _MAX_CLIP_SECONDS, self.row["duration"])
        caption = (line.get("text") or "")[:_MAX_TEXT_CHARACTERS]
        hypothesis = (line.get("heard_text") or "")[:_MAX_TEXT_CHARACTERS]
        return {
            "group": group,
            "kept": is_kept,
            **{name: self.row[name] for name in _CLIP_RECORDING_COLUMNS},
            **round_span(Span(span.start, end))._asdict(),
            **{name: line.get(name) for name in _CLIP_LINE_COLUMNS},
            "caption": caption,
            "heard": hypothesis,
            "difference": _differences(line, caption, hypothesis),
        }

    def timeline(self) -> Row:
        """Return an entry of the report's `timelines`. Too many segments for a screen are resampled at equal steps."""
        segments = self.segments
        if len(segments) > _MAX_TIMELINE_SEGMENTS:
            edges = np.linspace(0, self.row["duration"], _MAX_TIMELINE_SEGMENTS + 1).tolist()
            indices = np.searchsorted([span.end for span, _ in segments], edges[:-1], side="right").tolist()
            outcomes = [segments[index][1] for index in indices]
            segments = [(Span(*step), outcome) for step, outcome in zip(pairwise(edges), outcomes, strict=True)]
        columns = {name: self.row[name] for name in ("recording_id", "channel_id", "duration", "kept_seconds")}
        return columns | {"stretches": [[*round_span(span), outcome] for span, outcome in segments]}


def _choose_timelines(summary: Summary, finding_kinds: list[str]) -> list[tuple[Example, str]]:
    """Choose distinct recordings to draw, with their findings: each finding's worst case, then its next worst."""
    chosen: dict[str, tuple[Example, str]] = {}
    for position in range(_MAX_TIMELINES_PER_FINDING):
        for kind in finding_kinds:
            examples = summary.examples.get(("finding", kind), [])
            if position < len(examples):
                chosen.setdefault(examples[position].recording_id, (examples[position], kind))
    return list(chosen.values())[:_MAX_TIMELINES]


def _read_entries(examples: Iterable[Example]) -> dict[str, LedgerEntry]:
    """Read the examples' recordings from the ledger, and return them by id."""
    ids_by_part: dict[LedgerFiles, set[str]] = defaultdict(set)
    for example in examples:
        ids_by_part[example.part].add(example.recording_id)
    entries = {}
    for part, recording_ids in ids_by_part.items():
        for row in part.rows("recordings", sorted(recording_ids)):
            entries[row["recording_id"]] = LedgerEntry(row, [])
        for line in part.rows("lines", sorted(recording_ids)):
            entries[line["recording_id"]].lines.append(line)
    return entries


def make_examples(summary: Summary, finding_kinds: list[str]) -> dict[str, Any]:
    """Return the report's `clips` and `timelines`. `finding_kinds` are its findings, most important first."""
    clips = []
    for key, examples in sorted(summary.examples.items()):
        if key[0] in ("dropped", "kept"):
            clips += [(example, key) for example in examples]
    timelines = _choose_timelines(summary, finding_kinds)
    entries = _read_entries(example for example, _ in (*clips, *timelines))
    return {
        "clips": [
            entries[example.recording_id].clip(group, section == "kept", example.line)
            for example, (section, group) in clips
        ],
        "timelines": [
            entries[example.recording_id].timeline() | {"finding": kind}
            for example, kind in timelines
            if entries[example.recording_id].lines
        ],
    }
