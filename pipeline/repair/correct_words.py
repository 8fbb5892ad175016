"""Correct a word or two of a machine-made caption, where the teacher and the aligner agree on the correction."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from owsmith.language.words import join_texts, word_weight
from owsmith.pipeline.measure.align_track import TrackMeasurer
from owsmith.pipeline.text.edit_words import replace_words, word_differences
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.pipeline.text.written_words import WrittenWord
from owsmith.schemas.evidence import Line, Track

_MAX_CORRECTED_WORDS = 2
_MIN_GAIN_NATS = 4.0  # by which a correction must lower the cost of the line's forced path


def _in_style(words: str, starts_sentence: bool, line: Line, track: Track) -> str:
    """Return the teacher's words in a track's case. A capital that only began the teacher's sentence is dropped."""
    if track.signs.one_case or line.text.isupper():
        return words.upper() if line.text.isupper() else words.lower()
    is_pronoun_i = line.language == "eng" and words[:2].rstrip("'’ ") == "I"
    return words[:1].lower() + words[1:] if starts_sentence and not is_pronoun_i else words


def correct_words(line: Line, track: Track, teacher_words: Sequence[WrittenWord], measurer: TrackMeasurer) -> Line:
    """Return a line with each of the teacher's differing words that the aligner prefers, or else as it is.

    `teacher_words` are those that the teacher wrote for the line's span.
    """
    assert line.alignment
    text = unicodedata.normalize("NFKC", line.text)
    teacher_text = unicodedata.normalize("NFKC", join_texts(word.text for word in teacher_words))
    words, proposed = spoken_form(text, line.language), spoken_form(teacher_text, line.language)
    differences = list(word_differences(words, [word.text for word in proposed]))
    sizes = [
        max(sum(word_weight(word.text) for word in side) for side in (words[old], proposed[new]))
        for old, new in differences
    ]
    best = measurer.force(text, line.alignment) if 0 < sum(sizes) <= _MAX_CORRECTED_WORDS else None
    if not (best and proposed):
        return line
    corrected = line
    for old, new in reversed(differences):  # from the end, so that the earlier words keep their places
        chosen = " ".join(teacher_text[word.start : word.end] for word in proposed[new])
        if new.start < new.stop:
            before = teacher_text[: proposed[new.start].start].rstrip()
            chosen = _in_style(chosen, not before or before[-1] in ".!?", line, track)
        candidate = replace_words(text, words, old, chosen)
        candidate = candidate.upper() if text.isupper() else candidate
        alignment = measurer.force(candidate, line.alignment)
        if alignment and alignment.total_cost <= best.total_cost - _MIN_GAIN_NATS:
            text, best = candidate, alignment
            corrected = replace(line, text=text, alignment=alignment, corrected=True, decoy=None)
    return corrected
