"""Turn a recording's captions and one of its translations into a track, which the packer makes `st` windows of."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from owsmith.language.words import join_texts
from owsmith.pipeline.text.masked_words import has_masked_word
from owsmith.schemas.evidence import AlignedTranslation, Evidence, Line, Track
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Selection
from owsmith.schemas.thresholds import UNCHECKED_SCORE
from owsmith.schemas.units import Seconds


class TranslatedTrack(NamedTuple):
    """A track whose kept lines are translated passages: `text` is the translation, and `raw` the transcript."""

    track: Track
    reasons: list[Reason | None]
    scores: list[float]
    language: str
    from_track: bool  # the translation is another caption track, and not a manifest's


def _merged_passage(lines: list[Line], translation: AlignedTranslation, breaks: list[Seconds]) -> Line | None:
    """Return one line for a passage and its translation, or None if the passage cannot stand in one window."""
    if not lines:
        return None
    first, last = lines[0].alignment, lines[-1].alignment
    if not (first and last):
        return None
    span = Span(first.span.start, last.span.end)
    if bisect_left(breaks, span.start) != bisect_left(breaks, span.end):
        return None
    if any(line.language != lines[0].language or line.language == translation.language for line in lines):
        return None
    alignment = replace(first, span=span, words=first.words + last.words, clean_end=last.clean_end)
    return replace(lines[0], raw=join_texts(line.text for line in lines), text=translation.text, alignment=alignment)


def translated_track(selection: Selection, evidence: Evidence, language: str) -> TranslatedTrack:
    """Return the captions with each passage replaced by its translation into a language.

    A passage is kept only if all of its lines are. A line with no translation is dropped, so it closes a window.
    """
    captions = evidence.captions
    breaks = evidence.breaks(captions)
    translations = [translation for translation in evidence.translations if translation.language == language]
    by_first_line = {
        each.first: each for each in translations if (language, each.first) not in selection.rejected_translations
    }
    lines: list[Line] = []
    reasons: list[Reason | None] = []
    scores: list[float] = []
    index = 0
    while index < len(captions.lines):
        translation, passage = by_first_line.get(index), None
        if translation:
            members = [at for at in range(index, translation.end) if selection.reasons[at] != Reason.NO_WORDS]
            if not (has_masked_word(translation.text) or any(selection.reasons[at] for at in members)):
                passage = _merged_passage([captions.lines[at] for at in members], translation, breaks)
        if translation and passage:
            lines.append(passage)
            reasons.append(None)
            meaning = UNCHECKED_SCORE if translation.score is None else translation.score
            scores.append(round(meaning * min(selection.scores[at] for at in members), 4))
            index = translation.end
        else:
            lines.append(captions.lines[index])
            reasons.append(selection.reasons[index] or Reason.MISMATCH)
            scores.append(0.0)
            index += 1
    return TranslatedTrack(replace(captions, lines=tuple(lines)), reasons, scores, language, translations[0].from_track)
